use std::sync::Arc;
use std::time::{Duration, Instant};

use doppel_runtime::{NodeId, PartitionId};

use super::*;
use crate::MIRROR_STATE_TOPIC;
use crate::MemberState::{Active, Fenced};
use crate::metadata::member_tests::{FIRST, change_isr, cluster, create, lead, nodes, set};
use crate::{Registration, SettingsOf, TRANSACTIONS_TOPIC};

const SESSION_MS: u64 = 6000;

struct World {
    image: Image,
    duties: Duties,
    term: Option<u64>,
    now: Instant,
}

fn settings(overrides: &[&str]) -> NodeSettings {
    let overrides = Vec::from_iter(overrides.iter().map(|&it| it.to_owned()));
    NodeSettings::load(None, &overrides).unwrap().0
}

fn configure(image: &mut Image, of: SettingsOf, key: &str, value: &str) {
    let changes = [(key.to_owned(), Some(value.to_owned()))].into();
    image.apply(&Record::AlterSettings { of, changes }).unwrap();
}

impl World {
    fn new(image: Image, overrides: &[&str]) -> Self {
        let mut world = Self {
            image,
            duties: Duties::new(Arc::new(settings(overrides))),
            term: Some(1),
            now: Instant::now(),
        };
        world.tick();
        world
    }

    fn beat(&self, node: i32) -> Heartbeat {
        Heartbeat {
            node: NodeId(node),
            epoch: self.image.member(NodeId(node)).unwrap().epoch,
            received: self.image.version(),
            phase: Phase::Running(self.image.version()),
        }
    }

    fn hear(&mut self, beat: Heartbeat) -> Verdict {
        self.duties.hear(&self.image, self.term, &beat)
    }

    fn tick(&mut self) {
        for record in self.duties.tick(&self.image, self.term, self.now) {
            self.image.apply(&record).unwrap();
        }
    }

    /// Lets time pass, in which only `alive` are heard.
    fn pass(&mut self, ms: u64, alive: &[i32]) {
        let end = self.now + Duration::from_millis(ms);
        while self.now < end {
            alive.iter().for_each(|&it| _ = self.hear(self.beat(it)));
            self.now += self.duties.pace();
            self.tick();
        }
    }

    fn active(&self) -> Vec<i32> {
        let ids = self.image.members().map(|it| it.id());
        ids.filter(|&it| self.image.is_active(it))
            .map(|it| it.0)
            .collect()
    }
}

fn three() -> World {
    World::new(cluster(3, &[1, 2, 3]), &[])
}

#[test]
fn a_silent_node_is_fenced_when_its_session_ends_and_not_before() {
    let mut world = three();
    world.pass(SESSION_MS - 250, &[2, 3]);
    assert_eq!(world.active(), [1, 2, 3]);
    world.pass(250, &[2, 3]);
    assert_eq!((world.active(), lead(&world.image).0), (vec![2, 3], 2));
}

#[test]
fn a_new_controller_gives_everyone_a_fresh_session() {
    let mut world = three();
    world.pass(SESSION_MS - 500, &[2]);
    world.term = Some(3);
    world.tick();
    world.pass(SESSION_MS - 500, &[2]);
    assert_eq!(world.active(), [1, 2, 3]);
    world.pass(500, &[2, 3]);
    assert_eq!(world.active(), [2, 3]);
}

#[test]
fn a_controller_that_was_frozen_or_cut_off_fences_nobody_for_that_time() {
    let mut world = three();
    world.now += Duration::from_secs(3600);
    world.pass(1000, &[]);
    world.term = None;
    assert_eq!(world.hear(world.beat(1)), Verdict::NotController);
    world.pass(10 * SESSION_MS, &[]);
    world.term = Some(1);
    world.pass(1000, &[]);
    assert_eq!(world.active(), [1, 2, 3]);
    world.pass(SESSION_MS, &[1, 2]);
    assert_eq!(world.active(), [1, 2]);
}

#[test]
fn a_suspect_whose_process_is_gone_is_fenced_at_once() {
    let mut world = three();
    world.pass(250, &[1, 2, 3]);
    assert_eq!(world.duties.suspects(), []);
    world.pass(1000, &[2, 3]);
    let (node, epoch) = (NodeId(1), world.beat(1).epoch);
    assert_eq!(world.duties.suspects(), [(node, epoch)]);
    world.duties.found_dead(node, epoch);
    world.tick();
    assert_eq!(world.active(), [2, 3]);

    world.image.admit(node);
    world.tick();
    world.duties.found_dead(node, epoch);
    world.tick();
    assert_eq!(world.active(), [1, 2, 3]);
}

#[test]
fn a_fenced_node_is_active_again_once_its_shards_have_caught_up() {
    let mut world = three();
    let late = world.beat(1);
    world.pass(SESSION_MS, &[2, 3]);
    let (owed, current) = (world.image.version(), world.beat(1));
    let with = |phase| Heartbeat { phase, ..current };
    for beat in [late, with(Phase::Running(owed - 1)), with(Phase::Leaving)] {
        world.hear(beat);
        world.tick();
        assert_eq!(world.active(), [2, 3]);
    }
    // It need not overtake a log that keeps growing.
    world.image.apply(&create("u", 2, &[&[2]])).unwrap();
    world.hear(current);
    world.tick();
    assert_eq!(world.active(), [1, 2, 3]);
}

#[test]
fn a_node_that_is_heard_but_gets_no_metadata_is_fenced_and_stays_so() {
    let mut world = three();
    let deaf = world.beat(1);
    world.image.apply(&create("u", 2, &[&[2]])).unwrap();
    for _ in 0..30 {
        world.hear(deaf);
        world.pass(500, &[2, 3]);
    }
    assert_eq!(world.active(), [2, 3]);
}

#[test]
fn after_a_power_cut_the_partitions_go_to_the_nodes_that_are_back() {
    let mut world = three();
    let mut waiting = vec![1, 2];
    for _ in 0..30 {
        waiting.retain(|&node| {
            let phase = Phase::Restarting;
            let waits = world.hear(Heartbeat {
                phase,
                ..world.beat(node)
            }) == Verdict::Wait;
            if !waits {
                world.image.admit(NodeId(node));
            }
            waits
        });
        world.pass(250, &[]);
    }
    assert_eq!((waiting, lead(&world.image)), (vec![], (2, vec![2])));
}

#[test]
fn any_node_dismisses_a_process_that_has_lost_its_place() {
    let mut world = World::new(cluster(3, &[1]), &[]);
    let (older, beats) = (world.image.clone(), [2, 3].map(|it| world.beat(it)));
    let again = Record::register(&world.image, Registration::local(NodeId(2)));
    world.image.apply(&again).unwrap();
    set(&mut world.image, 3, Fenced);
    world
        .image
        .apply(&Record::UnregisterNode(NodeId(3)))
        .unwrap();
    world.term = None;
    let verdicts = beats.map(|it| world.hear(it));
    assert!(matches!(
        verdicts,
        [
            Verdict::Dismissed(Dismissal::Superseded { .. }),
            Verdict::Dismissed(Dismissal::Unregistered(_))
        ]
    ));
    // An image that is behind dismisses nobody.
    world.image.admit(NodeId(4));
    for beat in [world.beat(2), world.beat(4)] {
        assert_eq!(
            world.duties.hear(&older, Some(1), &beat),
            Verdict::NotController
        );
    }
}

#[test]
fn preferred_leaders_return_at_the_interval_unless_that_is_turned_off() {
    for (enabled, leader) in [(true, 1), (false, 2)] {
        let mut image = cluster(2, &[1, 2]);
        image.admit(NodeId(1));
        change_isr(&mut image, &[1], &[]);
        let switch = format!("auto.leader.rebalance.enable={enabled}");
        let mut world = World::new(
            image,
            &[&switch, "leader.imbalance.check.interval.seconds=9"],
        );
        world.pass(8750, &[1, 2]);
        assert_eq!(lead(&world.image).0, 2);
        world.pass(250, &[1, 2]);
        assert_eq!(lead(&world.image).0, leader);
    }
}

#[test]
fn many_partitions_are_rebalanced_in_several_records() {
    let mut image = cluster(2, &[2]);
    let count = 2 * PARTITIONS_A_DUTY + 1;
    image
        .apply(&create("u", 2, &vec![&[1, 2][..]; count]))
        .unwrap();
    let ids = Vec::from_iter(image.topic("u").unwrap().partition_ids());
    let turned = ids.into_iter().map(|id| (id, Some(nodes(&[2, 1]))));
    image.apply(&Record::Reassign(turned.collect())).unwrap();
    let mut world = World::new(image, &["leader.imbalance.check.interval.seconds=9"]);
    world.pass(9000, &[1, 2]);
    assert_eq!(upkeep::misled(&world.image).len(), PARTITIONS_A_DUTY);
    world.pass(500, &[1, 2]);
    assert_eq!(upkeep::misled(&world.image), []);
}

#[test]
fn an_unclean_election_comes_only_where_a_setting_enables_it() {
    const KEY: &str = "unclean.leader.election.enable";
    for (default, own, leader) in [
        (None, None, -1),
        (None, Some("true"), 2),
        (Some("true"), None, 2),
        (Some("true"), Some("false"), -1),
    ] {
        let mut world = World::new(cluster(2, &[1, 2]), &[]);
        change_isr(&mut world.image, &[], &[2]);
        world.pass(2 * SESSION_MS, &[2]);
        for (of, value) in [
            (SettingsOf::Node(None), default),
            (SettingsOf::Topic(FIRST.topic), own),
        ] {
            value.inspect(|value| configure(&mut world.image, of, KEY, value));
        }
        // A record that is lost comes again.
        world.duties.tick(&world.image, world.term, world.now);
        world.tick();
        assert_eq!(lead(&world.image).0, leader);
    }
}

#[test]
fn the_mirrors_states_get_no_unclean_election_from_a_default() {
    let mut image = Image::default();
    (1..=2).for_each(|id| _ = image.admit(NodeId(id)));
    image
        .apply(&create(MIRROR_STATE_TOPIC, 1, &[&[1, 2]]))
        .unwrap();
    change_isr(&mut image, &[], &[2]);
    configure(
        &mut image,
        SettingsOf::Node(None),
        "unclean.leader.election.enable",
        "true",
    );
    let mut world = World::new(image, &[]);
    world.pass(2 * SESSION_MS, &[2]);
    assert_eq!(lead(&world.image).0, -1);
}

#[test]
fn an_internal_topic_grows_with_the_cluster_except_where_an_operator_has_chosen() {
    let mut image = Image::default();
    image.admit(NodeId(1));
    image
        .apply(&create(TRANSACTIONS_TOPIC, 1, &[&[1], &[1]]))
        .unwrap();
    image.apply(&create("plain", 2, &[&[1]])).unwrap();
    let mut world = World::new(image, &[]);
    let replicas = |world: &World, name: &str| {
        let all = world.image.topic(name).unwrap().partitions.iter();
        Vec::from_iter(all.map(|it| Vec::from_iter(it.replicas.iter().map(|it| it.0))))
    };
    world.image.admit(NodeId(2));
    world.tick();
    assert_eq!(replicas(&world, TRANSACTIONS_TOPIC), [[1, 2], [1, 2]]);
    let topic = world.image.topic(TRANSACTIONS_TOPIC).unwrap();
    assert_eq!(topic.configs["min.insync.replicas"], "2");

    let second = PartitionId { index: 1, ..FIRST };
    let late = Record::AddReplicas(vec![(second, nodes(&[1, 2]))]);
    world
        .image
        .apply(&Record::Reassign(vec![(second, None)]))
        .unwrap();
    world.image.apply(&late).unwrap();
    (3..=4).for_each(|node| _ = world.image.admit(NodeId(node)));
    set(&mut world.image, 3, Fenced);
    change_isr(&mut world.image, &[2], &[]);
    world.tick();
    change_isr(&mut world.image, &[4], &[]);
    set(&mut world.image, 3, Active);
    world.tick();
    assert_eq!(
        replicas(&world, TRANSACTIONS_TOPIC),
        [vec![1, 2, 4], vec![1]]
    );
    assert_eq!(replicas(&world, "plain"), [[1]]);
}

#[test]
fn a_drained_node_gets_nothing_back_and_its_replacement_does() {
    let mut world = World::new(cluster(3, &[1]), &[]);
    let record = create(crate::OFFSETS_TOPIC, 2, &[&[1, 2, 3]]);
    world.image.apply(&record).unwrap();
    let id = world
        .image
        .topic(crate::OFFSETS_TOPIC)
        .unwrap()
        .partition_ids()
        .next()
        .unwrap();
    world
        .image
        .apply(&Record::Reassign(vec![(id, Some(nodes(&[1, 2])))]))
        .unwrap();
    world.tick();
    set(&mut world.image, 3, Fenced);
    world
        .image
        .apply(&Record::UnregisterNode(NodeId(3)))
        .unwrap();
    world.image.admit(NodeId(4));
    world.tick();
    assert_eq!(
        world.image.partition(id).unwrap().replicas,
        nodes(&[1, 2, 4])
    );
}

#[test]
fn a_leaver_waits_for_a_live_replica_that_the_isr_needs() {
    let (mut image, settings) = (cluster(3, &[1, 2, 3]), settings(&[]));
    let waits = |image: &Image, node| awaited_by_leaver(image, &settings, NodeId(node)).is_some();
    image.admit(NodeId(3));
    assert!(!waits(&image, 2));
    configure(
        &mut image,
        SettingsOf::Topic(FIRST.topic),
        "min.insync.replicas",
        "2",
    );
    assert!(waits(&image, 1) && waits(&image, 2) && !waits(&image, 3));
    set(&mut image, 3, Fenced);
    assert!(!waits(&image, 2));
}

#[test]
fn a_session_must_outlast_two_heartbeats() {
    let overrides = ["broker.heartbeat.interval.ms=4000".to_owned()];
    let error = NodeSettings::load(None, &overrides)
        .unwrap_err()
        .to_string();
    assert!(error.contains("at least twice"), "{error}");
}
