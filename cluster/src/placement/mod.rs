//! Which shard and which data folder each of a node's partitions has.
//!
//! This is the node's own affair, so it is no part of the metadata log. A partition's folder is
//! wherever its files are. Its shard is kept in a file that can be lost without harm.

mod balance;

use std::collections::BTreeMap;
use std::sync::Arc;

use doppel_runtime::{PartitionId, ShardId, TopicId};
use serde::{Deserialize, Serialize};

pub use self::balance::{Move, ShardRates, Weighed, rebalance};
use crate::Topic;

const VERSION: u32 = 1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Place {
    pub shard: ShardId,
    /// An index into `log.dirs`.
    pub folder: usize,
}

/// A clone shares its structure with the original.
#[derive(Clone, Debug)]
pub struct Placement {
    /// By index, with `None` for a partition that the node does not hold.
    topics: imbl::HashMap<TopicId, Arc<[Option<Place>]>>,
    /// Partition counts.
    on_shard: Vec<usize>,
    in_folder: Vec<usize>,
}

/// The shards that partitions had when the node last ran.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct SavedPlacement {
    version: u32,
    shards: usize,
    topics: BTreeMap<TopicId, Vec<Option<ShardId>>>,
}

impl SavedPlacement {
    /// The error says why the file is of no use to a node of `shards`.
    pub fn parse(file: &[u8], shards: usize) -> Result<Self, String> {
        let saved: Self =
            serde_json::from_slice(file).map_err(|error| format!("it cannot be read ({error})"))?;
        if saved.version != VERSION {
            Err(format!("it has format version {}", saved.version))
        } else if saved.shards != shards {
            Err(format!("`shards` was {} and is now {shards}", saved.shards))
        } else if saved
            .topics
            .values()
            .flatten()
            .flatten()
            .any(|it| it.0 >= shards)
        {
            Err("it names a shard that does not exist".to_owned())
        } else {
            Ok(saved)
        }
    }

    pub fn shard_of(&self, partition: PartitionId) -> Option<ShardId> {
        let shards = self.topics.get(&partition.topic)?;
        *shards.get(partition.index as usize)?
    }
}

impl Placement {
    pub fn new(shards: usize, folders: usize) -> Self {
        Self {
            topics: imbl::HashMap::new(),
            on_shard: vec![0; shards],
            in_folder: vec![0; folders],
        }
    }

    pub fn of(&self, partition: PartitionId) -> Option<Place> {
        let places = self.topics.get(&partition.topic)?;
        *places.get(partition.index as usize)?
    }

    /// Where a call for a partition goes. One without a place counts as shard 0's, which answers
    /// that it is not open.
    pub fn route(&self, partition: PartitionId) -> Place {
        self.of(partition).unwrap_or_default()
    }

    /// Takes away the places of the topic's partitions that are not `held`, and gives the held ones that
    /// have none. Also says whether it has taken any.
    pub fn keep_only(&mut self, topic: &Topic, held: impl Fn(i32) -> bool) -> (Vec<i32>, bool) {
        let (mut unplaced, mut has_taken) = (Vec::new(), false);
        for id in topic.partition_ids() {
            match (self.of(id), held(id.index)) {
                (None, true) => unplaced.push(id.index),
                (Some(place), false) => {
                    *self.place_mut(id) = None;
                    self.uncount(place);
                    has_taken = true;
                }
                _ => {}
            }
        }
        (unplaced, has_taken)
    }

    /// Places the partitions with these indexes, which have no place. `known` gives the shard and the
    /// folder of one that has had either. The others go to the least loaded shard, and to the folder with
    /// the fewest partitions.
    pub fn extend(
        &mut self,
        unplaced: &[(&Topic, Vec<i32>)],
        rates: &mut ShardRates,
        known: impl Fn(&Topic, i32) -> (Option<ShardId>, Option<usize>),
    ) {
        let of_topic = |(topic, indexes): &(&Topic, Vec<i32>)| {
            Vec::from_iter(indexes.iter().map(|&index| known(topic, index)))
        };
        let known = Vec::from_iter(unplaced.iter().map(of_topic));
        // The known ones are counted first, so that the new ones fill the gaps between them.
        for &(shard, folder) in known.iter().flatten() {
            shard.inspect(|shard| self.on_shard[shard.0] += 1);
            folder.inspect(|&folder| self.in_folder[folder] += 1);
        }
        for ((topic, indexes), known) in unplaced.iter().zip(known) {
            let mut places = self.placed_of(topic.id).to_vec();
            places.resize(topic.partitions.len(), None);
            for (&index, (shard, folder)) in indexes.iter().zip(known) {
                places[index as usize] = Some(Place {
                    shard: shard.unwrap_or_else(|| rates.take_one_more(&mut self.on_shard)),
                    folder: folder.unwrap_or_else(|| {
                        let emptiest = self.in_folder.iter_mut().enumerate();
                        let (folder, count) =
                            emptiest.min_by_key(|it| *it.1).expect("there is one");
                        *count += 1;
                        folder
                    }),
                });
            }
            self.topics.insert(topic.id, places.into());
        }
    }

    pub fn remove(&mut self, topic: TopicId) {
        for &place in self
            .topics
            .remove(&topic)
            .unwrap_or_default()
            .iter()
            .flatten()
        {
            self.uncount(place);
        }
    }

    fn uncount(&mut self, place: Place) {
        self.on_shard[place.shard.0] -= 1;
        self.in_folder[place.folder] -= 1;
    }

    fn place_mut(&mut self, partition: PartitionId) -> &mut Option<Place> {
        let places = self.topics.get_mut(&partition.topic).expect("it is placed");
        &mut Arc::make_mut(places)[partition.index as usize]
    }

    /// The partitions must have places.
    pub fn move_to(&mut self, partitions: &[PartitionId], shard: ShardId) {
        for &partition in partitions {
            let place = self.place_mut(partition).as_mut().expect("it is placed");
            let from = std::mem::replace(&mut place.shard, shard);
            self.on_shard[from.0] -= 1;
            self.on_shard[shard.0] += 1;
        }
    }

    /// What [`SavedPlacement::parse`] reads.
    pub fn save(&self) -> Vec<u8> {
        let shards =
            |places: &[Option<Place>]| places.iter().map(|it| Some((*it)?.shard)).collect();
        let topics = self.topics.iter().map(|(&id, places)| (id, shards(places)));
        let saved = SavedPlacement {
            version: VERSION,
            shards: self.on_shard.len(),
            topics: topics.collect(),
        };
        serde_json::to_vec(&saved).expect("it is plain data")
    }

    fn placed_of(&self, topic: TopicId) -> &[Option<Place>] {
        self.topics.get(&topic).map_or(&[], |places| places)
    }
}

#[cfg(test)]
mod tests;
