//! A leader on a simulated disk, whose followers the tests play.

use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use doppel_cluster::{Assigned, CreateTopic, Image, MemberState, Record};
use doppel_net::{DivergingEpoch, Isolation, PartitionReply};
use doppel_runtime::{
    LeaderEpoch, NodeId, Offset, PartitionId, Pool, ProducerId, ShardId, ShardOptions, SimDisk,
    run_shard,
};
use doppel_storage::batch::{Builder, Codec, HEADER_BYTES, Header};
use doppel_storage::{Guard, Log, LogConfig, Past, Store, StoreOptions, replay_journals};
use futures::{FutureExt, poll};
use kafka_protocol::ResponseError::{self, *};

use crate::{
    Agenda, Asker, Consumer, Gate, Heard, OffsetQuery, Partition, Produced, ReadRequest, Refused,
    Watcher,
};

const EPOCH: LeaderEpoch = LeaderEpoch(5);

/// Node 1 leads nodes 2 and 3, with `min.insync.replicas` 2.
pub(crate) struct Bench {
    disk: SimDisk,
    store: Rc<Store>,
    image: Image,
    agenda: Rc<Agenda>,
    pub(crate) partition: Rc<Partition>,
    pub(crate) log: Rc<Log>,
}

pub(crate) fn on_bench(test: impl AsyncFnOnce(Bench)) {
    let run = async {
        let (mut image, nodes) = (Image::default(), [1, 2, 3].map(NodeId));
        for node in nodes {
            image.admit(node);
        }
        let partition = doppel_cluster::Partition::with_replicas(nodes.into(), EPOCH);
        let topic = CreateTopic {
            partitions: vec![partition],
            ..CreateTopic::on(nodes[0], "t", 1)
        };
        let id = PartitionId {
            topic: topic.id,
            index: 0,
        };
        image.apply(&Record::CreateTopic(topic)).unwrap();
        let disk = SimDisk::new(1);
        let store = Store::start(StoreOptions {
            disk: Rc::new(disk.clone()),
            root: "/".into(),
            synced_points: replay_journals(&disk, "/".as_ref()).await.unwrap().into(),
            shard: ShardId(0),
            pool: Pool::new(1 << 20),
            descriptors: 8,
            write_queue_bytes: 1 << 17,
            live_writes: Default::default(),
        });
        let log = Log::open(&store, "t", 0, LogConfig::default(), Past::Fileless).await;
        let bench = Bench {
            disk,
            store,
            image,
            agenda: Rc::default(),
            partition: Partition::new(id, "t".into(), log.clone(), Gate::Open),
            log: log.unwrap(),
        };
        bench.lead();
        test(bench).await;
    };
    run_shard(ShardOptions::default(), run).unwrap();
}

fn at(offset: i64) -> ReadRequest {
    ReadRequest {
        offset: Offset(offset),
        max_bytes: 1 << 20,
        leader_epoch: EPOCH,
        last_fetched_epoch: if offset > 0 { EPOCH } else { LeaderEpoch::NONE },
        durable: Offset(offset),
        log_start: Offset(0),
    }
}

fn code<T: std::fmt::Debug>(result: Result<T, Refused>) -> ResponseError {
    result.unwrap_err().code
}

impl Bench {
    fn lead(&self) {
        self.lead_as(self.image.partition(self.partition.id).unwrap());
    }

    fn lead_as(&self, metadata: &doppel_cluster::Partition) {
        let assigned = Assigned {
            id: self.partition.id,
            metadata,
            image: &self.image,
            min_insync_replicas: 2,
            max_lag: Duration::from_secs(3600),
        };
        self.partition.lead(assigned, &self.agenda);
    }

    fn lead_after_election(&self) {
        let mut metadata = self.image.partition(self.partition.id).unwrap().clone();
        metadata.elected_in = EPOCH;
        self.partition.resign();
        self.lead_as(&metadata);
    }

    fn set_state(&mut self, node: i32, state: MemberState) {
        let record = self.image.member(NodeId(node)).unwrap().becomes(state);
        self.image.apply(&record).unwrap();
        self.lead();
    }

    async fn offer(&self, sequence: i32, needs_all: bool) -> Result<Produced, Refused> {
        let mut builder = Builder::new(Codec::None).producer(ProducerId(1), 0, sequence);
        builder.push(0, None, Some(b"value"));
        let batch = builder.finish();
        let (header, body) = (Header::parse(&batch).unwrap(), &batch[HEADER_BYTES..]);
        let produced = self.partition.produce(header, body, Guard::NONE, needs_all);
        let produced = produced.await?;
        self.log.written().await?;
        Ok(produced)
    }

    pub(crate) async fn produce(&self, sequence: i32) -> Produced {
        let produced = self.offer(sequence, true).await.unwrap();
        self.log.sync().await.unwrap();
        produced
    }

    fn hear_with(
        &self,
        node: i32,
        request: ReadRequest,
        watcher: &Arc<Watcher>,
    ) -> Result<Heard, Refused> {
        let epoch = self.image.member(NodeId(node)).unwrap().epoch;
        (self.partition).hear_follower((NodeId(node), epoch), request, &self.image, watcher)
    }

    fn hear(&self, node: i32, request: ReadRequest) -> Result<Heard, Refused> {
        self.hear_with(node, request, &Arc::default())
    }

    fn acknowledge(&self, offset: i64) {
        (2..=3).for_each(|node| drop(self.hear(node, at(offset)).unwrap()));
    }

    async fn consume(&self, watcher: &Arc<Watcher>) -> PartitionReply {
        let consumer = Consumer {
            isolation: Isolation::ReadUncommitted,
            may_use_follower: true,
            nearer: Vec::new(),
        };
        let read = self.partition.read(at(0), &consumer, true, watcher);
        read.await.unwrap().0
    }

    async fn latest(&self) -> Result<i64, Refused> {
        let asker = Asker::Client(Isolation::ReadUncommitted);
        let found = (self.partition).list_offset(OffsetQuery::Latest, asker, EPOCH);
        Ok(found.await?.unwrap().offset.0)
    }
}

#[test]
fn followers_are_woken_by_the_log_and_consumers_by_the_high_watermark() {
    on_bench(async |bench| {
        let [consumer, two, three] = [(); 3].map(|()| Arc::<Watcher>::default());
        let woken = || [&consumer, &two, &three].map(|it| it.wait().now_or_never());
        bench.consume(&consumer).await;
        bench.hear_with(2, at(0), &two).unwrap();
        bench.produce(0).await;
        assert_eq!(woken(), [None, Some(true), None]);
        assert!(bench.consume(&consumer).await.records.is_empty());
        let read = bench.partition.read_for_follower(at(0), true).await;
        assert!(!read.unwrap().0.records.is_empty());

        two.take();
        bench.hear_with(2, at(1), &two).unwrap();
        bench.hear_with(3, at(1), &three).unwrap();
        assert_eq!(woken(), [Some(true), Some(false), None]);
        assert!(!bench.consume(&consumer).await.records.is_empty());
        assert!(bench.agenda.poll(Instant::now()).is_empty() && bench.agenda.is_empty());
    });
}

#[test]
fn a_record_that_nobody_syncs_is_committed_without_the_shards_tick() {
    on_bench(async |bench| {
        let produced = bench.offer(0, false).await.unwrap();
        bench.acknowledge(1);
        assert_eq!(bench.partition.high_watermark(), Offset(0));
        let replicated = bench.partition.replicated(produced.term, Offset(1));
        replicated.await.unwrap();
        assert!(bench.partition.is_committed());
    });
}

#[test]
fn a_duplicate_waits_like_its_first_copy_and_both_fail_with_the_isr() {
    on_bench(async |mut bench| {
        let (partition, first) = (bench.partition.clone(), bench.produce(0).await);
        let again = bench.produce(0).await;
        assert_eq!(again.base_offset, first.base_offset);
        let mut waiting = pin!(partition.replicated(again.term, again.log_end_offset));
        let mut patient = pin!(partition.committed(first.log_end_offset));
        bench.set_state(2, MemberState::Fenced);
        assert!(poll!(&mut waiting).is_pending() && poll!(&mut patient).is_pending());
        bench.set_state(3, MemberState::Fenced);
        assert_eq!(code(waiting.await), NotEnoughReplicasAfterAppend);
        let refused = bench.offer(0, true).await.unwrap_err();
        assert!(refused.code == NotEnoughReplicas && !refused.is_unverified());
        bench.offer(1, false).await.unwrap();

        bench.set_state(3, MemberState::Active);
        bench.hear(3, at(1)).unwrap();
        assert!(poll!(&mut patient).is_pending());
        let wishes = bench.agenda.poll(Instant::now());
        assert_eq!(bench.agenda.poll(Instant::now()), wishes);
        bench.image.apply(&Record::ChangeIsrs(wishes)).unwrap();
        bench.lead();
        patient.await.unwrap();
    });
}

#[test]
fn nothing_is_appended_or_acknowledged_for_a_lead_that_was_lost() {
    on_bench(async |bench| {
        let (partition, old) = (&bench.partition, bench.produce(0).await);
        let mut waiting = pin!(partition.committed(old.log_end_offset));
        let turn = partition.append_turn().await;
        let mut queued = pin!(bench.offer(1, true));
        assert!(poll!(&mut waiting).is_pending() && poll!(&mut queued).is_pending());
        partition.resign();
        drop(turn);
        assert_eq!(code(queued.await), NotLeaderOrFollower);
        assert_eq!(code(partition.append_own(&[]).await), NotLeaderOrFollower);

        bench.lead_after_election();
        assert_eq!(code(bench.latest().await), OffsetNotAvailable);
        bench.acknowledge(1);
        assert_eq!(bench.latest().await, Ok(1));
        assert_eq!(code(waiting.await), NotLeaderOrFollower);
    });
}

#[test]
fn a_fetch_that_is_out_of_place_acknowledges_nothing() {
    on_bench(async |mut bench| {
        bench.produce(0).await;
        bench.image.admit(NodeId(4));
        let with_epoch = |leader_epoch| ReadRequest {
            leader_epoch: LeaderEpoch(leader_epoch),
            ..at(1)
        };
        for (node, epoch, expected) in [
            (4, 5, UnknownLeaderEpoch),
            (4, -1, NotLeaderOrFollower),
            (2, -1, NotLeaderOrFollower),
            (2, 4, FencedLeaderEpoch),
        ] {
            assert_eq!(code(bench.hear(node, with_epoch(epoch))), expected);
        }
        for (offset, last, expected) in [
            (2, 5, (5, 1)),
            (1, 4, (4, 0)),
            (1, -1, (-1, 0)),
            (2, -1, (-1, 0)),
        ] {
            let request = ReadRequest {
                last_fetched_epoch: LeaderEpoch(last),
                ..at(offset)
            };
            let Ok(Heard::Misplaced(reply)) = bench.hear(2, request) else {
                panic!("{request:?} agrees");
            };
            let DivergingEpoch { epoch, end_offset } = reply.diverging_epoch.unwrap();
            assert_eq!((epoch.0, end_offset.0), expected);
        }
        assert_eq!(bench.partition.unheard_replicas(), [2, 3].map(NodeId));
    });
}

#[test]
fn a_hole_at_the_end_is_committed_and_leaves_nothing_to_read() {
    on_bench(async |bench| {
        bench.produce(0).await;
        bench.log.advance_to(Offset(50)).await.unwrap();
        bench.acknowledge(1);
        assert_eq!(bench.partition.high_watermark(), Offset(50));
        let (reply, more) = (bench.partition.read_for_follower(at(1), true).await).unwrap();
        assert!(reply.records.is_empty() && !more);
    });
}

#[test]
fn records_are_deleted_below_the_high_watermark_and_on_every_live_replica() {
    on_bench(async |mut bench| {
        let (partition, term) = (bench.partition.clone(), bench.produce(0).await.term);
        bench.produce(1).await;
        bench.acknowledge(1);
        let past = partition.delete_records(Some(Offset(2))).await;
        assert_eq!(code(past), OffsetOutOfRange);
        assert_eq!(partition.delete_records(None).await, Ok(Offset(1)));
        let mut everywhere = pin!(partition.deleted_everywhere(term, Offset(1)));
        let log_start = Offset(1);
        bench.hear(2, ReadRequest { log_start, ..at(2) }).unwrap();
        assert!(poll!(&mut everywhere).is_pending());
        let Ok(Heard::Misplaced(reply)) = bench.hear(3, at(0)) else {
            panic!("offset 0 is gone");
        };
        let expected = (OffsetOutOfRange.code(), log_start);
        assert_eq!((reply.error_code, reply.log_start_offset), expected);
        bench.set_state(3, MemberState::Fenced);
        assert_eq!(everywhere.await, Ok(log_start));
    });
}

#[test]
fn an_isr_change_that_is_under_way_counts_after_a_move() {
    on_bench(async |mut bench| {
        bench.set_state(3, MemberState::Fenced);
        bench.set_state(3, MemberState::Active);
        bench.acknowledge(0);
        let luggage = bench.partition.hand_over();
        let log = Log::open(&bench.store, "u", 0, LogConfig::default(), Past::Fileless);
        bench.log = log.await.unwrap();
        let id = bench.partition.id;
        bench.partition = Partition::new(id, "t".into(), Ok(bench.log.clone()), Gate::Open);
        bench.partition.take_over(luggage);
        bench.lead();
        bench.produce(0).await;
        bench.hear(2, at(1)).unwrap();
        assert_eq!(bench.partition.high_watermark(), Offset(0));
        assert_eq!(bench.agenda.poll(Instant::now()).len(), 1);
    });
}

#[test]
fn a_leader_whose_disk_fails_asks_to_be_replaced() {
    on_bench(async |bench| {
        bench.produce(0).await;
        bench.acknowledge(1);
        bench.disk.fail_next_sync();
        bench.offer(1, true).await.unwrap();
        let committed = bench.partition.committed(Offset(2)).await;
        assert_eq!(code(committed), KafkaStorageError);
        bench.partition.steer_by_log();
        assert_eq!(bench.agenda.poll(Instant::now())[0].removing, [NodeId(1)]);
    });
}

#[test]
fn a_follower_shows_what_it_has_heard_is_committed_until_its_leader_changes() {
    on_bench(async |bench| {
        let (partition, watcher) = (&bench.partition, Arc::default());
        bench.produce(0).await;
        partition.follow(NodeId(2), EPOCH);
        assert!(bench.consume(&watcher).await.records.is_empty());
        partition.hear_high_watermark(Offset(9));
        assert_eq!(watcher.wait().now_or_never(), Some(true));
        assert_eq!(bench.consume(&watcher).await.high_watermark, Offset(1));
        assert_eq!(code(bench.latest().await), NotLeaderOrFollower);

        bench.lead_after_election();
        bench.produce(1).await;
        assert_eq!(bench.latest().await, Ok(1));
    });
}

#[test]
fn a_follower_takes_the_high_watermark_only_as_far_as_it_has_synced() {
    on_bench(async |bench| {
        let partition = &bench.partition;
        bench.offer(0, false).await.unwrap();
        partition.follow(NodeId(2), EPOCH);
        partition.hear_high_watermark(Offset(9));
        assert_eq!(partition.high_watermark(), Offset(0));
        bench.log.sync().await.unwrap();
        assert_eq!(partition.high_watermark(), Offset(1));
    });
}

#[test]
fn a_leader_that_was_out_of_sync_shows_nothing_that_a_power_loss_could_take() {
    on_bench(async |bench| {
        bench.produce(0).await;
        bench.offer(1, false).await.unwrap();
        bench.partition.follow(NodeId(2), EPOCH);
        bench.partition.hear_high_watermark(Offset(9));
        bench.lead_after_election();
        assert_eq!(
            bench.consume(&Arc::default()).await.high_watermark,
            Offset(1)
        );
        assert_eq!(code(bench.latest().await), OffsetNotAvailable);

        // What its old leader said does not commit its own records.
        bench.produce(2).await;
        assert_eq!(bench.partition.high_watermark(), Offset(1));
        bench.acknowledge(3);
        assert_eq!(bench.latest().await, Ok(3));
    });
}
