//! Messages, and a network that loses, delays and repeats them.

use std::collections::BTreeMap;

use doppel_cluster::{Heartbeat, Record, Verdict};
use doppel_runtime::NodeId;
use fastrand::Rng;

use super::driver::Batches;
use super::replica::{Answer, Fetch};
use super::states::{StateAnswer, StateCall};

#[derive(Clone, Debug)]
pub(super) enum Message {
    /// The version of an image.
    Metadata(usize),
    Proposal(Record),
    /// This and the next three carry the number of the process that asks, as a connection would.
    Heartbeat(u64, Heartbeat),
    Verdict(u64, Verdict),
    Fetch(u64, Fetch),
    Answer(u64, Answer),
    State(StateCall),
    /// With the number of its call.
    StateAnswer(u64, StateAnswer),
    /// From the source, though it travels as a node's letter to itself.
    Batches(Batches),
}

#[derive(Clone, Debug)]
pub(super) struct Letter {
    pub(super) from: NodeId,
    pub(super) to: NodeId,
    pub(super) message: Message,
}

#[derive(Default)]
pub(super) struct Network {
    /// By the time of arrival, and the order of sending.
    letters: BTreeMap<(u64, u64), Letter>,
    sent: u64,
    /// Of a hundred messages, so many are lost, as many are late, and as many come twice.
    pub(super) faults: u32,
}

impl Network {
    pub(super) fn send(&mut self, letter: Letter, now_ms: u64, rng: &mut Rng) {
        let delays: &[u64] = match rng.u32(..100).checked_div(self.faults) {
            Some(0) => &[],
            Some(1) => &[5000],
            Some(2) => &[40, 8000],
            _ => &[40],
        };
        for &most in delays {
            self.hold(letter.clone(), now_ms + rng.u64(1..=most));
        }
    }

    pub(super) fn hold(&mut self, letter: Letter, until_ms: u64) {
        self.sent += 1;
        self.letters.insert((until_ms, self.sent), letter);
    }

    pub(super) fn due(&mut self, now_ms: u64) -> Option<Letter> {
        let first = self.letters.first_entry()?;
        (first.key().0 <= now_ms).then(|| first.remove())
    }
}
