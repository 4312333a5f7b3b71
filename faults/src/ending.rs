//! After the last fault: requires that all converges, and reads what the clusters hold.

use std::collections::{BTreeMap, HashMap};
use std::fs;

use anyhow::{Result, ensure};
use doppel_harness::files_in;

use crate::check::{Outcome, Replica};
use crate::clients::{GROUPS, Role};
use crate::history::{Event, Partition, Side};
use crate::logs::{Log, split_batches};
use crate::operator::Operator;
use crate::stage::{EVENTS, PARTITIONS, Stage, TOPICS};
use crate::wire;

type Logs = BTreeMap<Partition, Log>;

impl Operator<'_> {
    pub fn converge(&mut self) -> Result<()> {
        let (stage, primary) = (self.stage, self.primary);
        let is_mirrored = stage.site(primary.other()).kafka.is_none();
        for side in Side::BOTH {
            stage.until("all replicas are in sync", || stage.check_whole(side))?;
        }
        self.await_progress()?;
        for side in Side::BOTH {
            self.clients
                .close(side, &[Role::Writer, Role::Transactor])?;
        }
        stage.until("all has settled", || {
            let logs = stage.logs(primary, 0)?;
            stage.check_groups(primary, &logs)?;
            stage.check_watchers(&logs)?;
            if is_mirrored {
                stage.check_mirror(primary.other(), &logs)?;
            }
            let ends = |logs: &Logs| Vec::from_iter(logs.values().map(|it| it.end));
            for side in Side::BOTH
                .into_iter()
                .filter(|&it| it == primary || is_mirrored)
            {
                for node in (0..stage.site(side).addresses.len()).rev() {
                    let (theirs, ours) = (ends(&stage.logs(side, node)?), ends(&logs));
                    ensure!(
                        theirs == ours,
                        "the logs of {side:?}{} end at {theirs:?}, not {ours:?}",
                        node + 1
                    );
                }
            }
            Ok(())
        })
    }
}

impl Stage {
    fn logs(&self, side: Side, node: usize) -> Result<Logs> {
        let mut logs = Logs::new();
        for topic in TOPICS {
            for index in 0..PARTITIONS {
                let log = wire::read_replica(&self.site(side).addresses[node], topic, index)?;
                logs.insert(format!("{topic}-{index}"), log);
            }
        }
        Ok(logs)
    }

    fn check_groups(&self, side: Side, logs: &Logs) -> Result<()> {
        for (name, log) in logs {
            let open = log.first_open();
            ensure!(
                open.is_none(),
                "a transaction is open in {name} since {open:?}"
            );
        }
        for group in GROUPS {
            let positions = wire::positions(&self.site(side).addresses[0], group)?;
            for (name, log) in logs.iter().filter(|(name, _)| name.starts_with(EVENTS)) {
                let (position, last) = (positions.get(name).copied(), log.last_shown(true));
                ensure!(
                    position > last,
                    "{group} is at {position:?} in {name}, which has {last:?}"
                );
            }
        }
        Ok(())
    }

    fn check_watchers(&self, logs: &Logs) -> Result<()> {
        let entries = self.history.entries();
        let (mut watchers, mut reached) = (BTreeMap::new(), HashMap::new());
        for entry in entries.iter() {
            match &entry.event {
                Event::Started(it) if it.group.is_none() && !it.reads.is_empty() => {
                    watchers.insert(&entry.client, it.is_read_committed);
                }
                Event::Dismissed => _ = watchers.remove(&entry.client),
                Event::Polled { partition, records } => {
                    reached.insert((&entry.client, partition), records.last().map(|it| it.0));
                }
                _ => {}
            }
        }
        for (watcher, is_read_committed) in watchers {
            for (name, log) in logs {
                let (read, last) = (
                    reached.get(&(watcher, name)).copied().flatten(),
                    log.last_shown(is_read_committed),
                );
                ensure!(
                    read >= last,
                    "{watcher} has read {name} to {read:?}, and not to {last:?}"
                );
            }
        }
        Ok(())
    }

    fn check_mirror(&self, side: Side, logs: &Logs) -> Result<()> {
        for (name, status) in self.describe(side)? {
            let end = logs.get(&name).map(|it| it.end);
            let is_level = status.source_offset == end && status.destination_offset == end;
            ensure!(
                status.state == "MIRRORING" && is_level,
                "{name} should be at {end:?}: {status:?}"
            );
        }
        for group in GROUPS {
            let [here, there] =
                [side, side.other()].map(|it| wire::positions(&self.site(it).addresses[0], group));
            let (here, there) = (here?, there?);
            ensure!(
                here == there,
                "{group} is at {there:?}, and on the mirror at {here:?}"
            );
        }
        Ok(())
    }

    pub fn outcome(&self, primary: Side) -> Result<Outcome> {
        let mut outcome = Outcome::new(primary, self.logs(primary, 0)?);
        for side in Side::BOTH {
            let site = self.site(side);
            for node in 0..site.addresses.len() {
                for (partition, log) in self.logs(side, node)? {
                    // Kafka cannot fail back, so what was left behind stays in its log.
                    if site.kafka.is_some() {
                        outcome.set_aside(side, &partition, &log);
                    }
                    let (node, batches) = (node + 1, log.batches);
                    outcome.replicas.push(Replica {
                        side,
                        node,
                        partition,
                        batches,
                    });
                }
            }
            for machine in site.machines() {
                let diverged = machine.node.data_dir().join("diverged");
                for path in files_in(&diverged)?
                    .iter()
                    .filter(|it| it.extension().is_some_and(|it| it == "log"))
                {
                    let mut log = Log::default();
                    split_batches(fs::read(path)?.into())
                        .into_iter()
                        .try_for_each(|it| log.append(it))?;
                    let partition = path
                        .strip_prefix(&diverged)?
                        .iter()
                        .next()
                        .unwrap_or_default();
                    outcome.set_aside(side, &partition.to_string_lossy(), &log);
                }
            }
        }
        Ok(outcome)
    }
}
