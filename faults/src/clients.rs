//! The JVM with the clients (`harness/java/doppel/faults`), and which of them run where.

use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use anyhow::{Result, ensure};
use doppel_harness::Application;
use fastrand::Rng;
use serde_json::json;

use crate::history::{Entry, Event, Profile, Side};
use crate::plan::pick;
use crate::stage::{COPIES, EVENTS, PARTITIONS, Stage, TOPICS};
use crate::switchboard::Party;

pub(crate) const GROUPS: [&str; 2] = ["readers", "copiers"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// These two run on both sides throughout, so a side that wrongly takes writes gets some.
    Writer,
    Transactor,
    /// Reads all topics by itself, on each side and at each isolation level.
    Watcher,
    /// These two are in groups, on the writable side.
    Member,
    Copier,
}

pub(crate) struct Clients<'a> {
    stage: &'a Stage,
    application: Application,
    /// Puts its events in the history.
    scribe: JoinHandle<()>,
    rng: Rng,
    /// The protocol of each of [`GROUPS`].
    protocols: [&'static str; 2],
    running: Vec<(Side, Role, String)>,
    started: usize,
}

impl<'a> Clients<'a> {
    pub fn launch(stage: &'a Stage, mut rng: Rng) -> Result<Self> {
        let (sender, entries) = mpsc::channel::<Entry>();
        let (application, history) = (Application::for_faults(sender)?, stage.history.clone());
        stage.board.register(Party::Clients, application.pid());
        let scribe = thread::spawn(move || {
            entries
                .into_iter()
                .for_each(|it| history.entries().push(it))
        });
        Ok(Self {
            stage,
            application,
            scribe,
            protocols: GROUPS.map(|_| pick(&mut rng, &["classic", "consumer"])),
            rng,
            running: Vec::new(),
            started: 0,
        })
    }

    /// Starts two of each role, or one transactor.
    pub fn start(&mut self, side: Side, roles: &[Role]) -> Result<()> {
        for &role in roles {
            let count = if role == Role::Transactor { 1 } else { 2 };
            (0..count).try_for_each(|number| self.start_one(side, role, number))?;
        }
        Ok(())
    }

    fn start_one(&mut self, side: Side, role: Role, number: usize) -> Result<()> {
        self.started += 1;
        let word = format!("{role:?}").to_lowercase();
        let name = format!("{side:?}-{word}{}", self.started);
        let (reads, group) = match role {
            Role::Writer | Role::Transactor => (&[][..], None),
            Role::Watcher => (&TOPICS[..], None),
            Role::Member => (&[EVENTS][..], Some(0)),
            Role::Copier => (&[EVENTS][..], Some(1)),
        };
        let profile = Profile {
            side,
            reads: reads.iter().map(|&it| it.to_owned()).collect(),
            is_read_committed: role != Role::Watcher || number == 0,
            group: group.map(|it| GROUPS[it].to_owned()),
        };
        let is_transactional = matches!(role, Role::Transactor | Role::Copier);
        let order = json!({
            "role": word,
            "client": name,
            "seed": self.rng.i64(..),
            "servers": self.stage.site(side).servers(),
            "partitions": PARTITIONS,
            "reads": reads.join(","),
            "writes": if role == Role::Copier { COPIES } else { EVENTS },
            "committed": profile.is_read_committed,
            "group": profile.group,
            "protocol": group.map(|it| self.protocols[it]),
            "transactionalId": is_transactional.then(|| format!("{word}-{number}")),
        });
        self.stage.history.record(&name, Event::Started(profile));
        self.running.push((side, role, name));
        self.application.send(&order)
    }

    /// The history then has all that they did.
    pub fn kill(self) {
        drop(self.application);
        self.scribe
            .join()
            .expect("the history's thread has panicked");
    }

    /// Waits until they have closed. What they had sent may still be on its way.
    pub fn close(&mut self, side: Side, roles: &[Role]) -> Result<()> {
        let leaving = self
            .running
            .extract_if(.., |it| it.0 == side && roles.contains(&it.1));
        let mut names = Vec::from_iter(leaving.map(|it| it.2));
        for name in &names {
            self.stage.history.record(name, Event::Dismissed);
            self.application
                .send(&json!({"role": "close", "client": name}))?;
        }
        self.stage.until("the clients have closed", || {
            let entries = self.stage.history.entries();
            let has_ended = |it: &&Entry| matches!(it.event, Event::Closed | Event::Broken { .. });
            for entry in entries.iter().filter(has_ended) {
                names.retain(|it| *it != entry.client);
            }
            ensure!(
                names.is_empty(),
                "{names:?} have not. Their log ends:\n{}",
                self.application.tail()
            );
            Ok(())
        })
    }
}
