//! Ends a node before it fills the disk, whatever the thread that measures it is waiting for.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use doppel_harness::Node;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use super::Bench;
use super::pass::Shape;
use crate::node::{MeasuredNode, on_cpus};

const CHECK_INTERVAL: Duration = Duration::from_millis(50);

impl Bench {
    /// Lends `work` a fresh node, and deletes its data afterwards. The node is killed as soon as
    /// the disk is down to its reserve, the benchmark is cancelled or this process ends.
    pub(super) fn with_node<T>(
        &self,
        shape: &Shape,
        work: impl FnOnce(&mut MeasuredNode) -> Result<T>,
    ) -> Result<T> {
        self.check()?;
        let builder = Node::builder(&self.options.binary, self.folder.path().join("node"))
            .set("shards", shape.shards)
            .set("mirror.num.replica.fetchers", shape.fetchers);
        let mut node = MeasuredNode::start(on_cpus(builder, &shape.cpus))?;
        let tether = Tether::to(node.node.pid())?;
        let pid = Pid::from_raw(node.node.pid().try_into()?).context("the node has no ID")?;
        let process = pidfd_open(pid, PidfdFlags::empty()).context("cannot watch the node")?;
        let (working, done) = mpsc::channel::<()>();
        let outcome = thread::scope(|scope| {
            let guarding = scope.spawn(move || {
                while done.recv_timeout(CHECK_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                    // It fails only if the node is gone already.
                    let kill = |_: &_| _ = pidfd_send_signal(&process, Signal::KILL);
                    self.check().inspect_err(kill)?;
                }
                Ok(())
            });
            let outcome = work(&mut node);
            drop(working);
            // If the guard struck, its reason is the cause of whatever else went wrong.
            let guarded: Result<()> = guarding.join().expect("the guard does not panic");
            guarded.and(outcome)
        });
        drop((tether, node));
        self.folder.clear().and(outcome)
    }

    pub(super) fn check(&self) -> Result<()> {
        self.options.check_not_cancelled()?;
        self.folder.check_reserve()
    }
}

/// Kills a process if this one ends without dropping it, as after SIGKILL. A node that was left
/// behind would mirror the user's cluster until the disk is full.
struct Tether(Child);

impl Tether {
    fn to(pid: u32) -> Result<Self> {
        let waiting = Command::new("sh")
            .args(["-c", r#"read -r _; kill -KILL "$0""#, &pid.to_string()])
            // Out of reach of the terminal's signals.
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
        Ok(Self(waiting.context("cannot run sh")?))
    }
}

impl Drop for Tether {
    fn drop(&mut self) {
        // These can fail only if it is gone already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
