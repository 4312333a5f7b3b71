//! The same seeded requests, right and wrong, go to Kafka and to doppel, and the whole answers must
//! agree. `moves` makes them up, `symbols` maps what each side invents, and `allowed` has the
//! exceptions.
//!
//! `DOPPEL_SEEDS` sets the number of sequences, and `DOPPEL_SEED` replays one.

pub mod allowed;
mod batches;
pub mod codec;
pub mod compare;
mod moves;
mod report;
pub mod schema;
mod sequence;
pub mod side;
mod symbols;

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Instant;

use doppel_harness::kafka::{Kafka, Release};
use kafka_protocol::messages::ApiKey::{DescribeQuorum, UnregisterBroker, UpdateFeatures};
use serde_json::json;

use self::report::Report;
use self::schema::Schema;
use self::sequence::{Advertised, Sequence, Step};
use self::side::{Side, entries};
use crate::rig::{Doppel, count};

/// doppel's own calls start here.
pub const FIRST_PRIVATE_KEY: i64 = 32_000;
const SHORT_SEEDS: usize = 10;
/// From so many on, a run must have tried everything.
const COVERING_SEEDS: usize = 15;
const FULL_SEEDS: usize = 200;
const SELF_CHECK_SEEDS: usize = 40;
const SPARE_SEEDS: u64 = 25;

/// No timer may fire during a sequence.
pub const SETTINGS: &[(&str, &str)] = &[
    ("auto.create.topics.enable", "true"),
    ("group.consumer.max.session.timeout.ms", "900000"),
    ("group.consumer.session.timeout.ms", "900000"),
    ("group.initial.rebalance.delay.ms", "0"),
    ("group.share.max.session.timeout.ms", "900000"),
    ("group.share.session.timeout.ms", "900000"),
    ("log.cleaner.backoff.ms", "86400000"),
    ("log.retention.check.interval.ms", "86400000"),
    ("node.id", "1"),
    ("offsets.topic.num.partitions", "3"),
    ("transaction.state.log.num.partitions", "3"),
];

/// Not the shared broker: that has other settings, and other tests' topics in its lists.
fn start_kafka() -> Kafka {
    let builder = Kafka::builder(Release::MAIN)
        .share_groups()
        .set("controller.quorum.append.linger.ms", 0)
        .set("group.coordinator.append.linger.ms", 0)
        .set("log.initial.task.delay.ms", 86_400_000);
    let settings = SETTINGS.iter();
    let builder = settings.fold(builder, |it, (key, value)| it.set(key, value));
    builder.start().unwrap()
}

fn start_doppel(more: &[(&str, &str)]) -> Doppel {
    let settings = SETTINGS.iter().chain(more);
    Doppel::start_with(|builder| settings.fold(builder, |it, (key, value)| it.set(key, value)))
}

/// Kafka, and the broker that is compared with it.
struct Pair<'a> {
    schema: &'a Schema,
    addresses: [String; 2],
    /// By the second.
    advertised: Advertised,
    without_moves: Vec<i64>,
}

impl<'a> Pair<'a> {
    fn new(schema: &'a Schema, kafka: &Kafka, other: &str) -> Self {
        let (mut advertised, mut without_moves) = (Advertised::new(), Vec::new());
        let answer = Side::new(schema, other, "").ask("ApiVersions", 0, json!({}));
        for api in entries(&answer["ApiKeys"]) {
            let [key, min, max] =
                ["ApiKey", "MinVersion", "MaxVersion"].map(|it| api[it].as_i64().unwrap());
            match schema.name_of(key) {
                Some(name) => drop(advertised.insert(name, schema.versions(name, min, max))),
                None if key < FIRST_PRIVATE_KEY => without_moves.push(key),
                None => {}
            }
        }
        let addresses = [kafka.bootstrap(), other.to_owned()];
        for address in &addresses {
            Side::new(schema, address, "").warm_up(|api| advertised.contains_key(api));
        }
        Self {
            schema,
            addresses,
            advertised,
            without_moves,
        }
    }

    fn play(&self, seed: u64) -> Vec<Step> {
        let prefix = format!("seed{seed}-");
        let addresses = self.addresses.each_ref();
        let sides = addresses.map(|address| Side::new(self.schema, address, &prefix));
        let sequence = Sequence::new(self.schema, &self.advertised, sides);
        moves::play(seed, prefix, sequence)
    }

    /// A long run goes on for some more seeds if it has left something untried.
    fn assert_agrees(&self, seeds: Range<u64>) {
        let mut report = Report::default();
        let must_cover = seeds.clone().count() >= COVERING_SEEDS;
        for seed in seeds.start..seeds.end + SPARE_SEEDS {
            if seed >= seeds.end && (!must_cover || report.gaps(&self.advertised).is_empty()) {
                break;
            }
            let (started, steps) = (Instant::now(), self.play(seed));
            println!(
                "seed {seed}: {} steps in {:.1?}",
                steps.len(),
                started.elapsed()
            );
            report.add(seed, &steps);
        }
        report.assert_no_faults();
        if must_cover {
            assert_eq!(report.gaps(&self.advertised), [""; 0]);
        }
    }
}

fn seeds(full: usize) -> Range<u64> {
    let number = |name| Some(std::env::var(name).ok()?.parse::<u64>().expect(name));
    match (number("DOPPEL_SEED"), number("DOPPEL_SEEDS")) {
        (Some(first), seeds) => first..first + seeds.unwrap_or(1),
        (None, seeds) => 0..seeds.unwrap_or(count(SHORT_SEEDS, full) as u64),
    }
}

fn schema_of(kafka: &Kafka) -> Schema {
    Schema::of(kafka, moves::APIS.iter().map(|api| api.0))
}

#[test]
fn doppel_answers_as_kafka_does_and_a_changed_setting_is_noticed() {
    let (kafka, doppel) = (start_kafka(), start_doppel(&[]));
    let schema = schema_of(&kafka);
    let pair = Pair::new(&schema, &kafka, doppel.address());
    let seeds = seeds(FULL_SEEDS);
    pair.assert_agrees(seeds.clone());
    // Their answers are about each side's own metadata log. tests/protocol sends them to both.
    let left_out = [DescribeQuorum, UpdateFeatures, UnregisterBroker].map(|it| it as i64);
    let without_moves = BTreeSet::from_iter(pair.without_moves);
    assert_eq!(
        without_moves,
        left_out.into(),
        "no move sends these API keys"
    );

    // The comparison can fail. This node refuses the larger batches, and Kafka takes them.
    let strict = start_doppel(&[("message.max.bytes", "100")]);
    let pair = Pair::new(&schema, &kafka, strict.address());
    let first = (seeds.end + SPARE_SEEDS).next_multiple_of(5);
    let mut steps = (first..first + 10).flat_map(|seed| pair.play(seed));
    let too_large = |it: &compare::Difference| it.is_of_codes() && it.doppel == Some(json!(10));
    assert!(steps.any(|step| step.api == "Produce" && step.faults.iter().any(too_large)));
}

#[test]
#[ignore = "it tests the test: nothing in a sequence may depend on timing or on chance"]
fn kafka_answers_as_another_kafka_does() {
    let (kafka, other) = (start_kafka(), start_kafka());
    let schema = schema_of(&kafka);
    Pair::new(&schema, &kafka, &other.bootstrap()).assert_agrees(seeds(SELF_CHECK_SEEDS));
}
