//! The producers as version 1 of a snapshot holds them.

use std::collections::{BTreeMap, VecDeque};

use doppel_runtime::{Offset, ProducerId};
use serde::{Deserialize, Serialize};

use super::{Appended, Producer, Producers};

#[derive(Serialize, Deserialize)]
pub struct ProducersV1 {
    known: BTreeMap<ProducerId, ProducerV1>,
    open: BTreeMap<Offset, ProducerId>,
    last_reset: Option<Offset>,
}

#[derive(Serialize, Deserialize)]
struct ProducerV1 {
    epoch: i16,
    recent: VecDeque<Appended>,
    last_offset: Offset,
    open_since: Option<Offset>,
}

impl From<ProducersV1> for Producers {
    fn from(old: ProducersV1) -> Self {
        let upgrade = |old: ProducerV1| Producer {
            last_timestamp: old.recent.back().map_or(-1, |last| last.max_timestamp),
            epoch: old.epoch,
            recent: old.recent,
            last_offset: old.last_offset,
            open_since: old.open_since,
            ..Producer::UNKNOWN
        };
        let known = old.known.into_iter().map(|(id, it)| (id, upgrade(it)));
        Self {
            known: known.collect(),
            open: old.open,
            last_reset: old.last_reset,
            verifications: BTreeMap::new(),
        }
    }
}
