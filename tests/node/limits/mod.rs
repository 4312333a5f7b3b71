//! Each limit of the manual, at its value and just past it, on nodes with a cap on their memory. The
//! cap on time is the rig's patience. `rows.rs` names the test of each row.

mod admin;
mod cluster;
mod groups;
mod http;
mod listening;
mod logs;
mod manual;
mod mirrors;
mod peers;
mod requests;
mod rows;
mod security;
mod settings;
mod waits;
mod wide;

use std::fmt::Debug;
use std::ops::{Deref, DerefMut};

use doppel_harness::NodeBuilder;
use doppel_net::admin::AdminRequest;
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use serde_json::Value;

use crate::rig::doppel::lean;
use crate::rig::wire::{framed, header};
use crate::rig::{Doppel, Outcome, Wire, assert_names};

const MIB: usize = 1 << 20;

/// A node that is refused memory past its cap, and then ends.
struct Capped {
    node: Doppel,
    mebibytes: usize,
}

impl Capped {
    /// With one shard, and one partition in each internal topic.
    fn at(mebibytes: usize) -> Self {
        Self::with(mebibytes, |node| node)
    }

    fn with(mebibytes: usize, adjust: impl FnOnce(NodeBuilder) -> NodeBuilder) -> Self {
        let node = Doppel::start_with(|node| adjust(small(node)));
        cap(&node, mebibytes);
        Self { node, mebibytes }
    }

    /// With `kill -9`. The cap is set while the new process is still loading.
    fn crash_and_restart(&mut self) {
        self.node.kill().unwrap();
        self.node.launch().unwrap();
        cap(&self.node, self.mebibytes);
        self.node.wait_until_ready().unwrap();
    }
}

fn small(node: NodeBuilder) -> NodeBuilder {
    (lean(node).set("shards", 1)).set("shard.memory.bytes", 8 * MIB)
}

/// The kernel counts all private memory that can be written, touched or not.
fn cap(node: &Doppel, mebibytes: usize) {
    let bytes = Some((mebibytes * MIB) as u64);
    let (current, maximum) = (bytes, bytes);
    let pid = Pid::from_raw(node.pid() as i32);
    prlimit(pid, Resource::Data, Rlimit { current, maximum }).unwrap();
}

impl Deref for Capped {
    type Target = Doppel;

    fn deref(&self) -> &Doppel {
        &self.node
    }
}

impl DerefMut for Capped {
    fn deref_mut(&mut self) -> &mut Doppel {
        &mut self.node
    }
}

/// A closed connection passes for a refusal only if the node has outlived it.
impl Drop for Capped {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid()));
            let peak = status.iter().flat_map(|it| it.lines());
            (peak.filter(|it| it.starts_with("VmHWM"))).for_each(|it| println!("{it}"));
            self.node.check_running().unwrap();
        }
    }
}

/// Tries `limit`, and then one more.
#[track_caller]
fn assert_edge<T: PartialEq + Debug>(
    limit: usize,
    expected: [T; 2],
    attempt: impl FnMut(usize) -> T,
) {
    let found = [limit, limit + 1].map(attempt);
    assert_eq!(found, expected, "at {limit}, and past it");
}

/// The same for a command, whose refusal must name the limit.
#[track_caller]
fn assert_command_edge(limit: usize, mut attempt: impl FnMut(usize) -> Outcome) {
    attempt(limit).succeeds();
    attempt(limit + 1).refuses(&[&limit.to_string()]);
}

/// The same for an admin call.
#[track_caller]
fn assert_admin_edge(limit: usize, mut attempt: impl FnMut(usize) -> Result<Value, String>) {
    attempt(limit).unwrap();
    let refusal = attempt(limit + 1).map(drop).unwrap_err();
    assert_names(&refusal, &[&limit.to_string()]);
}

/// The one code that all of `count` answers have.
#[track_caller]
fn sole_code(count: usize, codes: impl IntoIterator<Item = i16>) -> i16 {
    let mut codes = Vec::from_iter(codes);
    assert_eq!(codes.len(), count);
    codes.dedup();
    assert_eq!(codes.len(), 1, "{codes:?}");
    codes[0]
}

impl Wire {
    /// An admin call of any size. The error is the refusal's message.
    #[track_caller]
    fn admin<R: AdminRequest>(&mut self, body: impl ToString) -> Result<Value, String> {
        let body = body.to_string().into_bytes();
        self.send_bytes(&framed(&[header(R::KEY, 0, 1), body].concat()));
        let frame = self.receive_frame().unwrap();
        let mut outcome: Value = serde_json::from_slice(&frame[8..]).unwrap();
        match outcome.get("error") {
            Some(error) => Err(error["message"].to_string()),
            None => Ok(outcome["ok"].take()),
        }
    }
}

#[test]
fn a_node_ends_at_its_cap() {
    let mut node = Doppel::start_with(small);
    cap(&node, 64);
    let large = crate::rig::calls::produce_request("t", [(0, vec![0; 64 * MIB])]);
    assert!(node.wire().try_call(8, &large).is_err());
    crate::rig::eventually("the node has ended", || {
        anyhow::ensure!(node.check_running().is_err());
        Ok(())
    });
    assert_names(&node.log().unwrap(), &["memory allocation"]);
}
