//! Runs the mirror's commands while the faults go on, and moves the applications as the runbooks say.

use std::collections::BTreeMap;
use std::thread::sleep;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use serde::Deserialize;

use crate::clients::{Clients, GROUPS, Role};
use crate::history::{Event, Partition, Side, Switch, Time, now};
use crate::machine::Blow;
use crate::plan::{Fault, Options, Step, Strike, millis, nodes_of};
use crate::stage::{MIRROR, PARTITIONS, Stage, TOPICS};

const APPLICATIONS: [Role; 2] = [Role::Member, Role::Copier];

pub(crate) struct Operator<'a> {
    pub stage: &'a Stage,
    pub options: &'a Options,
    pub clients: Clients<'a>,
    pub rng: Rng,
    /// The side that takes writes.
    pub primary: Side,
}

/// One partition of `mirror describe`.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Status {
    pub state: String,
    pub source_offset: Option<i64>,
    pub destination_offset: Option<i64>,
    pub failover_offset: Option<i64>,
    #[serde(flatten)]
    rest: serde_json::Map<String, serde_json::Value>,
}

impl Stage {
    pub fn describe(&self, side: Side) -> Result<BTreeMap<Partition, Status>> {
        let all: Vec<Status> = serde_json::from_value(
            self.site(side)
                .command(&format!("mirror describe {MIRROR}"))?,
        )?;
        ensure!(
            all.len() == TOPICS.len() * PARTITIONS as usize,
            "{side:?} describes {all:?}"
        );
        let name = |it: &Status| {
            format!(
                "{}-{}",
                it.rest["topic"].as_str().unwrap_or("?"),
                it.rest["partition"]
            )
        };
        Ok(all.into_iter().map(|it| (name(&it), it)).collect())
    }
}

impl Operator<'_> {
    pub fn start_clients(&mut self) -> Result<()> {
        for side in Side::BOTH {
            self.clients
                .start(side, &[Role::Writer, Role::Transactor, Role::Watcher])?;
        }
        self.clients.start(self.primary, &APPLICATIONS)?;
        self.await_progress()
    }

    pub fn take(&mut self, step: Step) -> Result<()> {
        self.stage.history.note(format!("step: {step:?}"));
        self.linger();
        match step {
            Step::Pause => {
                self.mirror("pause")?;
                self.linger();
                self.mirror("resume")?;
            }
            Step::Resync => {
                self.clients.close(self.primary.other(), &[Role::Watcher])?;
                self.mirror("resync")?;
                self.await_catch_up()?;
                self.clients.start(self.primary.other(), &[Role::Watcher])?;
            }
            Step::Reverse => self.reverse()?,
            Step::Failover => self.fail_over_and_back()?,
        }
        self.await_progress()
    }

    fn linger(&mut self) {
        sleep(millis(&mut self.rng, 0..3000));
    }

    /// Up to two faults for the moment in which a command does its work, which a storm seldom hits.
    fn ambush(&mut self) -> Vec<Strike> {
        (0..self.rng.usize(..3))
            .map(|_| self.options.strike(&mut self.rng, 250))
            .collect()
    }

    fn mirror(&mut self, command: &str) -> Result<()> {
        let line = format!("mirror {command} {MIRROR} --timeout 30");
        let (stage, side) = (self.stage, self.primary.other());
        stage.amid(&self.ambush(), || stage.insist(side, &line).map(drop))
    }

    /// The copiers run on, since `reverse` promises them exactly-once.
    fn reverse(&mut self) -> Result<()> {
        let (old, new) = (self.primary, self.primary.other());
        self.clients.close(old, &[Role::Member])?;
        self.await_empty_groups(new)?;
        let began = now();
        if self.rng.bool() {
            // It may be too late to cancel, or too early.
            let _ = self
                .stage
                .attempt(new, &format!("mirror reverse {MIRROR} --no-wait"));
            let _ = self
                .stage
                .attempt(new, &format!("mirror reverse {MIRROR} --cancel"));
            self.linger();
        }
        self.mirror("reverse")?;
        self.record_switch(began, false)?;
        self.clients.close(old, &[Role::Copier])?;
        self.clients.start(new, &APPLICATIONS)?;
        self.await_catch_up()
    }

    fn fail_over_and_back(&mut self) -> Result<()> {
        let (stage, old) = (self.stage, self.primary);
        let is_kafka = stage.site(old).kafka.is_some();
        // The groups' positions then arrive before their records.
        let lags = self.rng.bool();
        if lags {
            stage.insist(
                old.other(),
                &format!("mirror alter {MIRROR} --config throttled.rate=5000"),
            )?;
            self.await_progress()?;
            self.linger();
        }
        let disaster = match self.rng.usize(..4) {
            0 => None,
            1 => self.mirror("pause").map(|()| None)?,
            _ if is_kafka => None,
            2 => Some(Fault::between_the_sides()),
            _ => Some(Fault::Down(nodes_of(old), Blow::PowerCut)),
        };
        match disaster {
            Some(fault) => stage.during(&fault, &mut self.rng.fork(), || self.fail_over())?,
            None => self.fail_over()?,
        }
        self.clients
            .close(old, &[Role::Member, Role::Copier, Role::Watcher])?;
        if lags {
            stage.insist(
                old.other(),
                &format!("mirror alter {MIRROR} --delete-config throttled.rate"),
            )?;
        }
        if is_kafka {
            return Ok(());
        }
        self.linger();
        let fail_back = || {
            stage
                .start_mirroring(old)
                .map(|()| stage.history.record("", Event::FailedBack))
        };
        stage.amid(&self.ambush(), fail_back)?;
        self.clients.start(old, &[Role::Watcher])?;
        self.await_catch_up()
    }

    /// The applications at the old source do not know of it, and go on if they can.
    fn fail_over(&mut self) -> Result<()> {
        self.linger();
        let began = now();
        self.mirror("stop")?;
        self.record_switch(began, true)?;
        self.clients.start(self.primary, &APPLICATIONS)
    }

    fn record_switch(&mut self, began: Time, is_failover: bool) -> Result<()> {
        let from = self.primary;
        self.primary = from.other();
        let offsets = self.stage.until("the failover offsets are known", || {
            let offset = |(name, status): (Partition, Status)| {
                let offset = status.failover_offset.filter(|_| status.state == "STOPPED");
                Ok((name, offset.with_context(|| format!("{status:?}"))?))
            };
            self.stage
                .describe(self.primary)?
                .into_iter()
                .map(offset)
                .collect()
        })?;
        let switch = Switch {
            from,
            began,
            is_failover,
            offsets,
        };
        self.stage.history.record("", Event::Switched(switch));
        Ok(())
    }

    /// Until the mirror has what its source had at some time since this began. Another failover before that
    /// would be one on both sides, which `start` refuses to undo.
    fn await_catch_up(&self) -> Result<()> {
        let mut goals = BTreeMap::new();
        self.stage.until("the mirror has caught up", || {
            let mut behind = Vec::new();
            for (name, status) in self.stage.describe(self.primary.other())? {
                let known = status.source_offset.filter(|_| status.state == "MIRRORING");
                // Past the failover's own records, which a new leader at the source may not show yet.
                let goal = goals.entry(name.clone()).or_insert(None);
                *goal = goal.or(known.map(|it| it + 1));
                if goal.is_none() || status.destination_offset < *goal {
                    behind.push(status);
                }
            }
            ensure!(behind.is_empty(), "{behind:?}");
            Ok(())
        })
    }

    /// The sync leaves a group alone that has members, even dead ones.
    fn await_empty_groups(&self, side: Side) -> Result<()> {
        self.stage
            .until("the groups on the mirror have no members", || {
                let groups = self.stage.site(side).command("group list")?;
                let is_used = |it: &serde_json::Value| {
                    GROUPS.iter().any(|name| it["name"] == *name) && it["members"] != 0
                };
                ensure!(
                    !groups.as_array().into_iter().flatten().any(is_used),
                    "{groups}"
                );
                Ok(())
            })
    }

    /// Until a transaction that has copied records is committed, so that no step finds the clusters idle.
    pub fn await_progress(&self) -> Result<()> {
        let (since, prefix) = (now(), format!("{:?}-copier", self.primary));
        self.stage.until("a copier commits", || {
            let entries = self.stage.history.entries();
            let recent = || {
                entries
                    .iter()
                    .rev()
                    .take_while(|it| it.at > since - 1_000_000)
            };
            let mut copiers = recent().filter(|it| it.at > since && it.client.starts_with(&prefix));
            let setback = recent().find(|it| {
                matches!(it.event, Event::Setback { .. }) && it.client.starts_with(&prefix)
            });
            ensure!(
                copiers.any(|it| matches!(it.event, Event::Committed { .. })),
                "the last setback: {setback:?}"
            );
            Ok(())
        })
    }
}
