//! Making up requests. A move looks at what Kafka has answered so far, so most of what it sends is
//! real, and each value is wrong now and then. Only the seed and those answers decide.

mod classic;
mod cluster;
pub mod configs;
mod consumer;
mod dice;
mod offsets;
mod produce;
mod reads;
mod share;
mod stories;
mod topics;
mod transactions;

use std::collections::HashMap;

use serde_json::Value;

use self::dice::Dice;
use super::sequence::{Sequence, Step, Stop};

const STEPS: usize = 250;
/// They come last, since a share group keeps its ID from the other kinds for good.
const SHARE_MOVES: usize = 40;

/// What an API may change.
#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    Nothing,
    State,
    /// Kafka applies these two a moment after it has answered.
    Metadata,
    Markers,
}

/// What a run must meet of an API, on one broker without an authorizer.
#[derive(Clone, Copy, PartialEq)]
pub enum Meets {
    Both,
    Success,
    Refusal,
}

pub const APIS: &[(&str, Effect, Meets)] = {
    use {Effect::*, Meets::*};
    &[
        ("AddOffsetsToTxn", State, Both),
        ("AddPartitionsToTxn", State, Both),
        ("AlterClientQuotas", Metadata, Both),
        ("AlterConfigs", Metadata, Both),
        ("AlterPartitionReassignments", Metadata, Both),
        ("AlterReplicaLogDirs", Nothing, Both),
        ("AlterShareGroupOffsets", State, Both),
        ("AlterUserScramCredentials", Metadata, Both),
        ("ApiVersions", Nothing, Both),
        ("ConsumerGroupDescribe", Nothing, Both),
        ("ConsumerGroupHeartbeat", State, Both),
        ("CreateAcls", Nothing, Refusal),
        ("CreatePartitions", Metadata, Both),
        ("CreateTopics", Metadata, Both),
        ("DeleteAcls", Nothing, Refusal),
        ("DeleteGroups", State, Both),
        ("DeleteRecords", State, Both),
        ("DeleteShareGroupOffsets", State, Both),
        ("DeleteTopics", Metadata, Both),
        ("DescribeAcls", Nothing, Refusal),
        ("DescribeClientQuotas", Nothing, Both),
        ("DescribeCluster", Nothing, Both),
        ("DescribeConfigs", Nothing, Both),
        ("DescribeGroups", Nothing, Both),
        ("DescribeLogDirs", Nothing, Success),
        ("DescribeProducers", Nothing, Both),
        ("DescribeShareGroupOffsets", Nothing, Success),
        ("DescribeTopicPartitions", Nothing, Both),
        ("DescribeTransactions", Nothing, Both),
        ("DescribeUserScramCredentials", Nothing, Both),
        ("ElectLeaders", Nothing, Both),
        ("EndTxn", Markers, Both),
        ("Fetch", Nothing, Both),
        ("FindCoordinator", Nothing, Both),
        ("Heartbeat", Nothing, Both),
        ("IncrementalAlterConfigs", Metadata, Both),
        ("InitProducerId", Markers, Both),
        ("JoinGroup", State, Both),
        ("LeaveGroup", State, Both),
        ("ListConfigResources", Nothing, Both),
        ("ListGroups", Nothing, Success),
        ("ListOffsets", Nothing, Both),
        ("ListPartitionReassignments", Nothing, Success),
        ("ListTransactions", Nothing, Both),
        ("Metadata", Metadata, Both),
        ("OffsetCommit", State, Both),
        ("OffsetDelete", State, Both),
        ("OffsetFetch", Nothing, Both),
        ("OffsetForLeaderEpoch", Nothing, Both),
        ("Produce", State, Both),
        ("SaslAuthenticate", Nothing, Refusal),
        ("SaslHandshake", Nothing, Refusal),
        ("ShareAcknowledge", State, Both),
        ("ShareFetch", State, Both),
        ("ShareGroupDescribe", Nothing, Both),
        ("ShareGroupHeartbeat", State, Both),
        ("SyncGroup", State, Both),
        ("TxnOffsetCommit", State, Both),
        ("WriteTxnMarkers", State, Both),
    ]
};

pub fn effect(api: &str) -> Effect {
    APIS.iter().find(|it| it.0 == api).unwrap().1
}

type Done = Result<(), Stop>;
/// A move with its weight.
type Move = (usize, fn(&mut Player) -> Done);

/// A seed dwells on one of these, and visits the others.
const THEMES: &[&[&[Move]]] = &[
    &[produce::MOVES, reads::MOVES],
    &[classic::MOVES, offsets::MOVES],
    &[consumer::MOVES, offsets::MOVES, stories::MOVES],
    &[transactions::MOVES],
    &[topics::MOVES, configs::MOVES, cluster::MOVES],
];

struct Player<'a> {
    sequence: Sequence<'a>,
    dice: Dice,
    prefix: String,
    /// Each API's versions that are still to come before any comes again.
    decks: HashMap<&'static str, Vec<i16>>,
    topics: Vec<topics::Topic>,
    deleted_topic_ids: Vec<Value>,
    session: Option<reads::Session>,
    producers: Vec<produce::Producer>,
    groups: Vec<offsets::Group>,
    sharers: [share::Member; 2],
}

pub fn play(seed: u64, prefix: String, sequence: Sequence) -> Vec<Step> {
    let mut player = Player {
        sequence,
        dice: Dice::new(seed),
        decks: HashMap::new(),
        topics: Vec::new(),
        deleted_topic_ids: Vec::new(),
        session: None,
        producers: Vec::new(),
        groups: offsets::Group::all(&prefix),
        sharers: Default::default(),
        prefix,
    };
    let mut outcome = player.create_first_topics();
    while !matches!(outcome, Err(Stop::Parted)) && player.sequence.steps.len() < STEPS {
        let theme = match player.dice.one_in(4) {
            true => player.dice.pick(THEMES),
            false => THEMES[seed as usize % THEMES.len()],
        };
        outcome = player.make_one_of(&theme.concat());
    }
    for _ in 0..SHARE_MOVES {
        if !matches!(outcome, Err(Stop::Parted)) {
            outcome = player.make_one_of(share::MOVES);
        }
    }
    player.sequence.finish()
}

impl Player<'_> {
    fn make_one_of(&mut self, moves: &[Move]) -> Done {
        let tickets = moves.iter().flat_map(|&(weight, it)| vec![it; weight]);
        self.dice.pick(&Vec::from_iter(tickets))(self)
    }

    fn version(&mut self, api: &'static str) -> Result<i16, Stop> {
        let versions = self.sequence.advertised.get(api).ok_or(Stop::Unserved)?;
        let deck = self.decks.entry(api).or_default();
        if deck.is_empty() {
            deck.extend(versions.clone());
        }
        Ok(deck.swap_remove(self.dice.below(deck.len())))
    }

    /// Calls at the API's next version.
    fn call(&mut self, api: &'static str, request: Value) -> Result<Value, Stop> {
        let version = self.version(api)?;
        self.sequence.call(api, version, request)
    }

    /// A call whose answer teaches nothing about the state.
    fn tell(&mut self, api: &'static str, request: Value) -> Done {
        self.call(api, request).map(drop)
    }

    fn named(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }
}

fn number(value: &Value) -> i64 {
    value.as_i64().unwrap_or(-1)
}
