//! One node with its clock and its power. Faults may overlap, so it counts what holds it down.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use doppel_harness::{Node, NodeBuilder};
use fastrand::Rng;

use crate::power::{cut_power, note_kill};
use crate::switchboard::{Party, Switchboard};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Blow {
    Kill,
    PowerCut,
    ShutDown,
}

pub(crate) struct Machine {
    pub node: Node,
    party: Party,
    folder: PathBuf,
    downs: usize,
    freezes: usize,
    /// How often it had been ready before this run.
    readies: usize,
    /// That power cuts have taken back.
    pub lost_sectors: usize,
}

impl Machine {
    pub fn launch(
        party: Party,
        folder: &Path,
        node: NodeBuilder,
        board: &Switchboard,
    ) -> Result<Self> {
        fs::create_dir_all(folder)?;
        fs::write(folder.join("clock"), "+0")?;
        let node = (node.env("DOPPEL_UNDO_LOG", folder.join("undo").display()))
            .env("LD_PRELOAD", libfaketime()?.display())
            .env("FAKETIME_TIMESTAMP_FILE", folder.join("clock").display())
            .env("FAKETIME_CACHE_DURATION", 1)
            .env("FAKETIME_DONT_FAKE_MONOTONIC", 1)
            .env("FAKETIME_DISABLE_SHM", 1)
            .env("NO_FAKE_STAT", 1)
            .launch()?;
        board.register(party, node.pid());
        Ok(Self {
            node,
            party,
            folder: folder.to_owned(),
            downs: 0,
            freezes: 0,
            readies: 0,
            lost_sectors: 0,
        })
    }

    /// Fails if the node has ended by itself, or does not shut down cleanly.
    pub fn take_down(&mut self, blow: Blow, rng: &mut Rng) -> Result<()> {
        self.downs += 1;
        let undo_log = self.folder.join("undo");
        if self.downs == 1 {
            match blow == Blow::ShutDown && self.freezes == 0 && self.readies()? > self.readies {
                true => self.node.terminate()?,
                false => self.node.kill()?,
            }
            note_kill(&undo_log)?;
            self.remove_shared_clock();
        }
        if blow == Blow::PowerCut {
            self.lost_sectors += cut_power(self.node.data_dir(), &undo_log, rng)?;
        }
        Ok(())
    }

    pub fn bring_up(&mut self, board: &Switchboard) -> Result<()> {
        self.downs -= 1;
        if self.downs == 0 {
            self.readies = self.readies()?;
            self.node.launch()?;
            board.register(self.party, self.node.pid());
        }
        Ok(())
    }

    pub fn freeze(&mut self) -> Result<()> {
        self.freezes += 1;
        match self.downs {
            0 => self.node.freeze(),
            _ => Ok(()),
        }
    }

    pub fn thaw(&mut self) -> Result<()> {
        self.freezes -= 1;
        match self.downs + self.freezes {
            0 => self.node.thaw(),
            _ => Ok(()),
        }
    }

    /// Puts the wall clock that far from the host's, within a second.
    pub fn set_clock(&self, seconds: i64) -> Result<()> {
        let draft = self.folder.join("clock.new");
        fs::write(&draft, format!("{seconds:+}"))?;
        Ok(fs::rename(draft, self.folder.join("clock"))?)
    }

    /// Fails if it should be running and is not.
    pub fn check_running(&mut self) -> Result<()> {
        match self.downs {
            0 => self.node.check_running(),
            _ => Ok(()),
        }
    }

    fn readies(&self) -> Result<usize> {
        let ready = format!("ready on {}", self.node.address());
        Ok(self.node.log()?.matches(&ready).count())
    }

    /// libfaketime makes these whatever it is told, and a killed process leaves them behind.
    fn remove_shared_clock(&self) {
        for name in ["faketime_shm", "sem.faketime_sem"] {
            let _ = fs::remove_file(format!("/dev/shm/{name}_{}", self.node.pid()));
        }
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if self.downs == 0 {
            self.remove_shared_clock();
        }
    }
}

fn libfaketime() -> Result<PathBuf> {
    let by_architecture = format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
    [
        by_architecture.as_str(),
        "/usr/lib64",
        "/usr/lib",
        "/usr/local/lib",
    ]
    .map(|folder| Path::new(folder).join("faketime/libfaketimeMT.so.1"))
    .into_iter()
    .find(|it| it.exists())
    .context(
        "the nodes' clocks need libfaketime; install Debian's package of that name, or its like",
    )
}
