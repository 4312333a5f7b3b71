use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopics;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};

use super::*;
use crate::Entry;

const BRIEF: [&str; 2] = [
    "offsets.retention.minutes=1",
    "offsets.retention.check.interval.ms=1000",
];

impl World {
    pub(super) fn commit_for(
        &mut self,
        producer: i64,
        member: (&str, i32),
        offset: i64,
    ) -> Option<ResponseError> {
        let partition = TxnOffsetCommitRequestPartition::default().with_committed_offset(offset);
        let topic = TxnOffsetCommitRequestTopic::default()
            .with_name(TopicName(text("t")))
            .with_partitions(vec![partition]);
        let request = TxnOffsetCommitRequest::default()
            .with_group_id(group_id())
            .with_producer_id(producer.into())
            .with_member_id(text(member.0))
            .with_generation_id(member.1)
            .with_topics(vec![topic]);
        let response = self.step(|groups, now_ms| groups.commit_in_transaction(&request, now_ms));
        code(response.topics[0].partitions[0].error_code)
    }

    fn stable_offset(&mut self) -> Result<i64, ResponseError> {
        let topic = OffsetFetchRequestTopics::default()
            .with_name(TopicName(text("t")))
            .with_partition_indexes(vec![0]);
        let request = OffsetFetchRequestGroup::default()
            .with_group_id(group_id())
            .with_topics(Some(vec![topic]));
        let topics = self
            .groups
            .fetch_offsets(&request, true, &mut Allowance::default());
        let partition = &topics?[0].partitions[0];
        code(partition.error_code).map_or(Ok(partition.committed_offset), Err)
    }
}

const NOBODY: (&str, i32) = ("", -1);

#[test]
fn of_the_commits_that_count_the_last_in_the_log_wins() {
    for seed in 0..50 {
        let (mut world, mut rng) = (World::new(&[]), fastrand::Rng::with_seed(seed));
        // Offsets rise with the log, so the last is the greatest.
        let (mut pending, mut expected) = (HashMap::new(), -1);
        for offset in 0..40 {
            let producer = rng.i64(0..3);
            match rng.u8(..10) {
                0..4 => {
                    assert_eq!(world.commit_for(producer, NOBODY, offset), None);
                    pending.insert(producer, offset);
                }
                4..7 => {
                    let committed = rng.bool();
                    world.end_transaction(producer, committed);
                    let ended = pending.remove(&producer).filter(|_| committed);
                    expected = expected.max(ended.unwrap_or(-1));
                }
                7 => {
                    assert_eq!(world.commit(&commit_request("t", offset)), None);
                    expected = offset;
                }
                8 => {
                    _ = world.step(|groups, _| groups.delete(GROUP));
                    (pending, expected) = (HashMap::new(), -1);
                }
                _ => world.reload(),
            }
            let stable = pending.is_empty().then_some(expected);
            assert_eq!(
                world.stable_offset(),
                stable.ok_or(UnstableOffsetCommit),
                "seed {seed}"
            );
            let shown = (expected >= 0).then(|| format!("t={expected}"));
            assert_eq!(world.offsets(), shown.unwrap_or_default(), "seed {seed}");
        }
    }
}

#[test]
fn a_transaction_commits_only_for_a_current_member_or_for_nobody() {
    let mut classic = World::new(&[]);
    let [id] = classic.settle();
    let mut consumer = World::new(&[]);
    assert_eq!(consumer.commit_for(1, (&id, 1), 5), Some(IllegalGeneration));
    consumer.beat(&heartbeat_request(&id, &["t"]));
    for world in [&mut classic, &mut consumer] {
        assert_eq!(world.commit_for(1, NOBODY, 5), None);
        assert_eq!(world.commit_for(1, (&id, 1), 6), None);
        assert_eq!(world.commit_for(1, (&id, 2), 7), Some(IllegalGeneration));
        assert_eq!(
            world.commit_for(1, ("stranger", 1), 8),
            Some(UnknownMemberId)
        );
        world.end_transaction(1, true);
        assert_eq!(world.offsets(), "t=6");
    }
}

#[test]
fn a_classic_group_keeps_what_it_reads_until_it_has_been_empty_for_the_retention_time() {
    let mut world = World::new(&BRIEF);
    world.commit(&commit_request("t", 1));
    world.commit(&commit_request("u", 2));
    let [id] = world.settle();
    for second in 0..200 {
        assert_eq!(world.offsets(), if second < 60 { "t=1 u=2" } else { "t=1" });
        world.heartbeat(&id, 1);
        world.pass(1000);
    }
    world.pass(SESSION_MS + 30_000);
    world.reload();
    world.pass(28_000);
    assert_eq!(
        (&*world.standing(), &*world.offsets()),
        ("classic Empty", "t=1")
    );
    world.pass(2000);
    world.reload();
    assert_eq!((&*world.standing(), &*world.offsets()), ("", ""));
}

#[test]
fn an_offset_does_not_expire_while_a_consumer_reads_it_or_a_transaction_is_open_on_it() {
    let mut world = World::new(&BRIEF);
    world.commit(&commit_request("t", 1));
    let member = heartbeat_request("m", &["t"]);
    world.beat(&member);
    for _ in 0..10 {
        world.pass(30_000);
        world.beat(&member.clone().with_member_epoch(1));
    }
    world.commit_for(1, NOBODY, 2);
    world.pass(300_000);
    assert_eq!(
        (&*world.standing(), &*world.offsets()),
        ("consumer Empty", "t=1")
    );
    world.end_transaction(1, false);
    world.pass(1000);
    assert_eq!((&*world.standing(), &*world.offsets()), ("", ""));
}

#[test]
fn a_topic_never_meets_the_offsets_of_its_namesake() {
    for crashes in [false, true] {
        let mut world = World::new(&[]);
        world.commit(&commit_request("t", 1));
        world.commit(&commit_request("u", 2).with_retention_time_ms(1 << 40));
        world.commit_for(1, NOBODY, 3);
        world.delete_topic("t");
        world.create_topic("t", 1);
        if crashes {
            world.reload();
        }
        world.end_transaction(1, true);
        assert_eq!(world.offsets(), "u=2");
        world.commit(&commit_request("t", 4));
        world.reload();
        assert_eq!(world.offsets(), "t=4 u=2");
    }
}

#[test]
fn a_damaged_record_is_refused_or_read_but_never_panics() {
    let mut world = World::new(&[]);
    world.commit(&commit_request("t", 1));
    world.settle::<2>();
    world.beat(&heartbeat_request("m", &["t"]).with_subscribed_topic_regex(Some(text("u"))));
    world.pass(10);
    let mut refusals = 0;
    for stored in world.log.clone() {
        let Stored::Entry { entry, transaction } = stored else {
            continue;
        };
        let whole = entry.value.unwrap_or_default();
        for place in 0..whole.len() {
            let mut changed = whole.to_vec();
            changed[place] ^= 0x81;
            for value in [whole.slice(..place), changed.into()] {
                let (key, value) = (entry.key.clone(), Some(value));
                let entry = Entry { key, value };
                let replayed = world.groups.replay(Stored::Entry { entry, transaction });
                refusals += usize::from(replayed.is_err());
            }
        }
    }
    assert!(refusals > 1000, "{refusals}");
}
