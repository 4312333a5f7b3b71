//! What is stored of a share partition. As in Kafka a delivery counts once it has ended, so a record that is
//! held when its leader dies comes again with the same count.

use bytes::Bytes;
use doppel_runtime::Offset;
use serde::{Deserialize, Serialize};

use super::{FRESH, SharePartition, State};
use crate::Unreadable;
use crate::fields::{Reader, Writer};

/// In the place of a count of deliveries.
const DONE: u8 = u8::MAX;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub start: Offset,
    pub(crate) runs: Runs,
}

/// The offsets from the start on: how many are alike, and how often those have been delivered.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Runs(Vec<(u16, u8)>);

impl Progress {
    pub fn at(start: Offset) -> Self {
        let runs = Runs::default();
        Self { start, runs }
    }

    /// No record from here on has been delivered.
    pub fn end(&self) -> Offset {
        self.start + self.runs.0.iter().map(|run| i64::from(run.0)).sum::<i64>()
    }

    #[cfg(test)]
    pub(crate) fn of(start: Offset, runs: &[(u16, u8)]) -> Self {
        let runs = Runs(runs.into());
        Self { start, runs }
    }
}

impl Runs {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn done(&self) -> i64 {
        let done = self.0.iter().filter(|run| run.1 == DONE);
        done.map(|run| i64::from(run.0)).sum()
    }

    /// Keeps so many offsets.
    pub fn truncate(&mut self, mut left: i64) {
        self.0.retain_mut(|(length, _)| {
            *length = left.clamp(0, (*length).into()) as u16;
            left -= i64::from(*length);
            *length > 0
        });
        self.0.pop_if(|run| run.1 == 0);
    }

    pub fn encode(&self, content: &mut Writer) -> Bytes {
        content.array(&self.0, |it, (length, deliveries)| {
            it.fixed(length.to_be_bytes()).fixed([*deliveries]);
        });
        content.finish()
    }

    pub fn decode(content: &mut Reader) -> Result<Self, Unreadable> {
        (content.array(|it| Ok((it.i16()? as u16, it.i8()? as u8)))).map(Self)
    }
}

impl SharePartition {
    pub fn restore(progress: &Progress) -> Self {
        let mut restored = Self::at(progress.start);
        for &(length, deliveries) in progress.runs.0.iter().filter(|run| run.0 > 0) {
            let state = match deliveries {
                DONE => State::Done,
                _ => State::Available { deliveries },
            };
            restored.push(restored.end() + i64::from(length), state);
        }
        restored.spans.pop_if(|span| span.state == FRESH);
        restored
    }

    pub fn progress(&self) -> Progress {
        let mut runs = Vec::<(u16, u8)>::new();
        for (offsets, state) in self.parts(self.start..self.end()) {
            let deliveries = match state {
                State::Available { deliveries } => *deliveries,
                State::Acquired(lock) => lock.deliveries - 1,
                State::Done => DONE,
            };
            let length = u16::try_from(offsets.end - offsets.start).expect("it is in the window");
            match runs.last_mut() {
                Some(last) if last.1 == deliveries => last.0 += length,
                _ => runs.push((length, deliveries)),
            }
        }
        runs.pop_if(|run| run.1 == 0);
        let (start, runs) = (self.start, Runs(runs));
        Progress { start, runs }
    }
}
