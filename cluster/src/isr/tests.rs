use std::time::{Duration, Instant};

use doppel_runtime::{LeaderEpoch, NodeId, Offset, PartitionId};

use super::*;
use crate::{CreateTopic, MemberState, Record};

const MAX_LAG_MS: u64 = 1000;

/// Node 1 leads nodes 2 and 3, and all three are in sync.
struct World {
    image: Image,
    id: PartitionId,
    min_insync_replicas: usize,
    leader: Leadership,
    now: Instant,
}

fn assigned(image: &Image, id: PartitionId, min_insync_replicas: usize) -> Assigned<'_> {
    Assigned {
        id,
        metadata: image.partition(id).unwrap(),
        image,
        min_insync_replicas,
        max_lag: Duration::from_millis(MAX_LAG_MS),
    }
}

impl World {
    fn new(min_insync_replicas: usize) -> Self {
        Self::elected_with(min_insync_replicas, 0, 0)
    }

    fn elected_with(min_insync_replicas: usize, high_watermark: i64, end: i64) -> Self {
        let (mut image, nodes) = (Image::default(), [1, 2, 3].map(NodeId));
        for node in nodes {
            image.admit(node);
        }
        let topic = CreateTopic {
            partitions: vec![Partition::with_replicas(nodes.into(), LeaderEpoch(0))],
            ..CreateTopic::on(nodes[0], "t", 1)
        };
        let id = PartitionId {
            topic: topic.id,
            index: 0,
        };
        image.apply(&Record::CreateTopic(topic)).unwrap();
        let (now, first) = (Instant::now(), assigned(&image, id, min_insync_replicas));
        let mut leader = Leadership::new(first, Offset(high_watermark), Offset(end), now);
        leader.synced(Offset(end));
        Self {
            image,
            id,
            min_insync_replicas,
            leader,
            now,
        }
    }

    fn apply(&mut self, record: Record) {
        self.image.apply(&record).unwrap();
        self.show();
    }

    fn show(&mut self) {
        let assigned = assigned(&self.image, self.id, self.min_insync_replicas);
        self.leader.update(assigned, self.now);
    }

    fn grant(&mut self) {
        let wish = self.leader.wish().expect("there is a wish").clone();
        self.apply(Record::ChangeIsrs(vec![wish]));
    }

    fn set_state(&mut self, node: i32, state: MemberState) {
        self.apply(self.image.member(NodeId(node)).unwrap().becomes(state));
    }

    /// Leaves the node active, and out of the ISR.
    fn oust(&mut self, node: i32) {
        self.set_state(node, MemberState::Fenced);
        self.set_state(node, MemberState::Active);
    }

    fn append(&mut self, end: i64) {
        self.leader.appended(Offset(end), self.now);
        self.leader.synced(Offset(end));
    }

    fn request(&self, node: i32, offset: i64, durable: i64) -> FollowerFetch {
        FollowerFetch {
            node: NodeId(node),
            node_epoch: self.image.member(NodeId(node)).unwrap().epoch,
            offset: Offset(offset),
            durable: Offset(durable),
            log_start: Offset(0),
        }
    }

    fn hear(&mut self, fetch: FollowerFetch) -> Result<(), Stranger> {
        self.leader.fetched(fetch, &self.image, self.now)
    }

    fn fetch(&mut self, node: i32, offset: i64) {
        self.hear(self.request(node, offset, offset)).unwrap();
    }

    fn pass(&mut self, ms: u64) {
        self.now += Duration::from_millis(ms);
        self.leader.poll(self.now);
    }

    fn high_watermark(&self) -> i64 {
        self.leader.high_watermark().0
    }

    fn isr(&self) -> Vec<i32> {
        let partition = self.image.partition(self.id).unwrap();
        partition.isr().map(|it| it.0).collect()
    }
}

#[test]
fn the_high_watermark_is_what_is_durable_on_every_in_sync_replica() {
    let mut world = World::new(1);
    world.leader.appended(Offset(10), world.now);
    world.fetch(2, 10);
    assert!(!world.leader.awaits_own_sync(), "node 3 is unheard");
    world.hear(world.request(3, 10, 6)).unwrap();
    assert!(world.leader.awaits_own_sync() && world.high_watermark() == 0);
    world.leader.synced(Offset(10));
    assert!(!world.leader.awaits_own_sync() && world.high_watermark() == 6);
    world.fetch(3, 10);
    world.fetch(3, 2);
    assert_eq!(
        world.high_watermark(),
        10,
        "a late fetch takes nothing back"
    );
}

#[test]
fn a_followers_lag_begins_with_the_first_record_that_it_lacks() {
    let mut world = World::new(1);
    (2..=3).for_each(|node| world.fetch(node, 0));
    assert!(!world.leader.needs_polls());
    world.pass(100 * MAX_LAG_MS);
    world.append(1);
    world.fetch(2, 1);
    world.pass(MAX_LAG_MS);
    assert!(world.leader.needs_polls() && world.leader.wish().is_none());
    world.pass(1);
    assert_eq!(world.high_watermark(), 0, "it counts until it has left");
    world.grant();
    assert_eq!((world.isr(), world.high_watermark()), (vec![1, 2], 1));
    assert!(!world.leader.needs_polls());
}

#[test]
fn under_load_a_follower_stays_if_it_keeps_up_and_goes_if_it_only_moves() {
    let mut world = World::new(1);
    for step in 1..=200 {
        world.append(10 * step);
        world.fetch(2, (10 * step - 30).max(0));
        world.fetch(3, 5 * step);
        world.pass(100);
        if world.leader.wish().is_some() {
            world.grant();
        }
    }
    assert_eq!((world.isr(), world.high_watermark()), (vec![1, 2], 1970));
}

#[test]
fn a_follower_counts_from_the_wish_until_its_refusal() {
    let mut world = World::new(1);
    world.oust(3);
    (2..=3).for_each(|node| world.fetch(node, 0));
    world.append(5);
    world.fetch(2, 5);
    world.pass(10 * MAX_LAG_MS);
    assert_eq!(world.high_watermark(), 0);
    world.set_state(3, MemberState::Fenced);
    assert_eq!(world.high_watermark(), 0, "it may be active again first");
    world.grant();
    assert_eq!((world.isr(), world.high_watermark()), (vec![1, 2], 5));
}

#[test]
fn a_follower_that_is_always_a_sync_behind_gets_in() {
    let mut world = World::new(1);
    (2..=3).for_each(|node| world.oust(node));
    for step in 1..=5 {
        world.append(10 * step);
        let fetch = world.request(2, 10 * step - 10, (10 * step - 20).max(0));
        world.hear(fetch).unwrap();
    }
    world.grant();
    assert_eq!(world.isr(), [1, 2]);
}

#[test]
fn one_whose_syncs_are_stuck_holds_the_others_up_only_once() {
    let mut world = World::new(1);
    (2..=3).for_each(|node| world.oust(node));
    world.append(10);
    world.fetch(2, 0);
    for step in 1..=30 {
        world.hear(world.request(2, 10 * step, 5)).unwrap();
        world.append(10 * step + 10);
        world.pass(100);
        let is_held = world.high_watermark() == 10;
        assert_eq!(is_held, step <= 10, "step {step}");
    }
    assert!(!world.leader.needs_polls());
}

#[test]
fn the_high_watermark_stands_while_the_isr_is_too_small() {
    let mut world = World::new(2);
    (2..=3).for_each(|node| world.oust(node));
    world.append(5);
    world.fetch(2, 5);
    assert_eq!(world.leader.shortage(), Some((1, 2)));
    assert_eq!(world.high_watermark(), 0);
    world.grant();
    assert_eq!((world.leader.shortage(), world.high_watermark()), (None, 5));
    assert_eq!(
        World::new(7).leader.shortage(),
        None,
        "it has all there are"
    );
}

#[test]
fn a_new_leader_admits_nobody_who_lacks_what_the_last_may_have_committed() {
    let mut world = World::elected_with(1, 3, 10);
    world.oust(3);
    world.fetch(3, 9);
    assert!(world.leader.wish().is_none() && !world.leader.is_high_watermark_current());
    (2..=3).for_each(|node| world.fetch(node, 10));
    assert!(world.leader.wish().is_some() && world.leader.is_high_watermark_current());
}

#[test]
fn only_a_replicas_present_registration_is_heard() {
    let mut world = World::new(1);
    world.append(5);
    world.image.admit(NodeId(4));
    for node in [1, 4] {
        let fetch = world.request(node, 5, 5);
        assert_eq!(world.hear(fetch), Err(Stranger::NoReplica));
    }
    let old = world.request(3, 5, 5);
    world.hear(old).unwrap();
    let node_epoch = NodeEpoch(world.image.admit(NodeId(3)).0 + 1);
    world.show();
    assert_eq!(Vec::from_iter(world.leader.unheard()), [2, 3].map(NodeId));
    assert_eq!(world.hear(old), Err(Stranger::Outdated));
    let early = FollowerFetch { node_epoch, ..old };
    assert_eq!(world.hear(early), Err(Stranger::Early));
    assert!(world.leader.wish().is_none());
}

#[test]
fn after_a_cut_no_earlier_acknowledgement_counts() {
    let mut world = World::new(1);
    world.append(10);
    (2..=3).for_each(|node| world.fetch(node, 10));
    world.pass(10 * MAX_LAG_MS);
    world.apply(Record::RaiseLeaderEpochs(vec![(world.id, LeaderEpoch(9))]));
    assert_eq!(world.leader.unheard().count(), 2);
    world.leader.cut(Offset(4), world.now);
    world.append(8);
    world.pass(MAX_LAG_MS);
    assert_eq!((world.high_watermark(), world.leader.wish()), (4, None));
    (2..=3).for_each(|node| world.fetch(node, 8));
    assert_eq!(world.high_watermark(), 8);
}

#[test]
fn an_offline_leader_gives_way_only_to_a_replica_that_is_in_sync() {
    let mut alone = World::new(1);
    (2..=3).for_each(|node| alone.oust(node));
    alone.leader.go_offline();
    alone.pass(1);
    assert!(!alone.leader.needs_polls());

    let mut world = World::new(1);
    world.leader.go_offline();
    world.pass(1);
    let wish = world.leader.wish().unwrap().clone();
    world.image.apply(&Record::ChangeIsrs(vec![wish])).unwrap();
    let leader = world.image.partition(world.id).unwrap().leader;
    assert_eq!((leader, world.isr()), (NodeId(2), vec![2, 3]));
}

#[test]
fn the_low_watermark_waits_for_live_followers_and_a_reader_goes_to_one_that_has_its_offset() {
    let mut world = World::new(1);
    world.append(10);
    let trimmed = FollowerFetch {
        log_start: Offset(4),
        ..world.request(2, 8, 8)
    };
    world.hear(trimmed).unwrap();
    assert_eq!(world.leader.low_watermark(Offset(5)), None);
    world.fetch(3, 6);
    assert_eq!(world.leader.low_watermark(Offset(5)), Some(Offset(0)));
    let best = |world: &World| {
        [2, 5, 9].map(|at| {
            let best = (world.leader).best_to_read(&[2, 3].map(NodeId), Offset(at));
            best.map(|it| it.0)
        })
    };
    assert_eq!(best(&world), [Some(3), Some(2), None]);
    world.set_state(3, MemberState::Fenced);
    assert_eq!(world.leader.low_watermark(Offset(5)), Some(Offset(4)));
    assert_eq!(best(&world), [None, Some(2), None]);
}

#[test]
fn an_idle_follower_that_reconnects_has_the_whole_lag_time_to_acknowledge_again() {
    let mut world = World::new(1);
    world.append(10);
    (2..=3).for_each(|node| world.fetch(node, 10));
    world.pass(10 * MAX_LAG_MS);
    world.hear(world.request(3, 10, 0)).unwrap();
    world.pass(MAX_LAG_MS);
    assert_eq!(world.leader.wish(), None);
    world.hear(world.request(3, 10, 0)).unwrap();
    world.pass(1);
    world.grant();
    assert_eq!(world.isr(), [1, 2]);
}

#[test]
fn followers_that_first_fetch_below_the_high_watermark_leave_the_isr_at_the_next_poll() {
    let mut world = World::elected_with(1, 100, 100);
    world.fetch(3, 0);
    world.pass(0);
    // The other's removal is under way.
    world.fetch(2, 0);
    world.fetch(2, 10);
    world.grant();
    assert_eq!(world.isr(), [1, 2]);
    world.pass(0);
    world.grant();
    assert_eq!(world.isr(), [1]);

    let mut world = World::elected_with(1, 100, 100);
    world.hear(world.request(2, 100, 0)).unwrap();
    world.pass(0);
    assert_eq!(world.leader.wish(), None);
}
