//! The decisions of mirror commands, when they come late.

use doppel_net::admin::{AdminError, ReverseMirror};
use doppel_runtime::{LeaderEpoch, NodeId, TopicId};

use super::*;

const MIRROR: &str = "dr";

/// Three nodes and a mirror, with topic `t` on all of them.
fn cluster(is_mirrored: bool) -> (Image, TopicId) {
    let mut image = Image::default();
    let nodes = [1, 2, 3].map(NodeId);
    nodes.iter().for_each(|&id| _ = image.admit(id));
    let mirror = Record::CreateMirror {
        name: MIRROR.into(),
        config: Default::default(),
        source_cluster_id: "source".into(),
    };
    image.apply(&mirror).unwrap();
    let topic = CreateTopic {
        partitions: vec![Partition::with_replicas(nodes.into(), LeaderEpoch(0))],
        mirror: is_mirrored.then(|| TopicMirror {
            name: MIRROR.into(),
            desired: Desired::Mirroring,
            source_topic_id: None,
        }),
        ..CreateTopic::on(NodeId(1), "t", 1)
    };
    let id = topic.id;
    image.apply(&Record::CreateTopic(topic)).unwrap();
    (image, id)
}

fn fence(image: &Image, node: i32) -> Record {
    let member = image.member(NodeId(node)).unwrap();
    member.becomes(MemberState::Fenced)
}

fn stop(topic: TopicId) -> Record {
    Record::StopTopics {
        mirror: MIRROR.into(),
        topics: vec![topic],
        whole_mirror: false,
    }
}

/// What `record` comes to after `meanwhile`. A refusal must leave the image alone.
fn after(image: &Image, meanwhile: &[Record], record: &Record) -> Result<Applied, Refusal> {
    let mut image = image.clone();
    meanwhile.iter().for_each(|it| _ = image.apply(it).unwrap());
    let before = image.clone();
    let outcome = image.apply(record);
    match outcome {
        Ok(Applied::Changed) => assert_eq!(image.version(), before.version() + 1),
        _ => assert_eq!(image, before),
    }
    outcome
}

#[test]
fn a_closed_topic_is_replaced_only_if_it_has_stayed_closed_under_the_same_leader() {
    let (mut image, id) = cluster(false);
    let (closure, other) = (Closure::by(NodeId(2)), Closure::by(NodeId(2)));
    let mark = |kind: fn(_, _) -> Mark, closure| Record::Mark(kind(closure, vec![id]));
    image.apply(&mark(Mark::Close, closure)).unwrap();
    let closed = Condition::Closed {
        topic: id,
        closure,
        partitions: 1,
    };
    let replace = Record::CreateTopic(CreateTopic {
        replaces: Some(id),
        ..CreateTopic::on(NodeId(1), "t", 1)
    });
    let replace = replace.provided([closed, Condition::led(image.topic("t").unwrap())]);
    let grow = Record::AddPartitions {
        topic: id,
        count: 2,
        partition: Partition::on(NodeId(1), LeaderEpoch(0)),
    };
    for meanwhile in [mark(Mark::Reopen, closure), mark(Mark::Close, other), grow] {
        let outcome = after(&image, &[meanwhile], &replace);
        assert_eq!(outcome, Err(Refusal::Outdated("t".into())));
    }
    let outcome = after(&image, &[fence(&image, 1)], &replace);
    assert!(matches!(outcome, Err(Refusal::LeaderChanged { .. })));
    let harmless = [mark(Mark::Reopen, other), fence(&image, 3)];
    assert_eq!(after(&image, &harmless, &replace), Ok(Applied::Changed));
}

#[test]
fn a_late_reopening_does_not_undo_a_later_hand_over() {
    let (mut image, topic) = cluster(false);
    let (topics, to) = (vec![topic], "other".to_owned());
    let close = Record::Mark(Mark::HandOver { topics, to });
    image.apply(&close).unwrap();
    let reopen = |version| {
        let (topics, to) = (vec![topic], None);
        Record::HandOverTopics { topics, to }.provided([Condition::HandedBy { topic, version }])
    };
    let seen = image.version();
    assert!(after(&image, &[close], &reopen(seen)).is_err());
    assert!(after(&image, &[], &reopen(seen + 1)).is_err());
    let unrelated = [fence(&image, 1)];
    assert_eq!(
        after(&image, &unrelated, &reopen(seen)),
        Ok(Applied::Changed)
    );
}

#[test]
fn a_reverse_stops_nothing_once_it_is_cancelled_and_goes_on_if_it_has_stopped() {
    let (mut image, topic) = cluster(true);
    let request = ReverseMirror {
        name: MIRROR.into(),
        topics: None,
        address: None,
        opposite: None,
        dry_run: false,
        follow: false,
    };
    let mirror = || MIRROR.to_owned();
    let begin = || {
        let (mirror, reversal) = (mirror(), Reversal::new(&request, ReversalStage::Draining));
        (
            reversal.ticket,
            Record::Mark(Mark::Reverse { mirror, reversal }),
        )
    };
    let (ticket, first) = begin();
    let advance = Record::Mark(Mark::Advance {
        mirror: mirror(),
        ticket,
        closed: vec![topic],
        stage: ReversalStage::Draining,
    });
    let error = AdminError {
        code: 42,
        message: "cancelled".into(),
    };
    let cancel = Record::Mark(Mark::Cancel {
        mirror: mirror(),
        error,
    });
    image.apply(&first).unwrap();
    image.apply(&advance).unwrap();
    let draining = Condition::Draining {
        mirror: mirror(),
        ticket,
    };
    let its_stop = stop(topic).provided([draining.clone()]);
    for meanwhile in [cancel.clone(), begin().1] {
        for late in [&its_stop, &advance] {
            let outcome = after(&image, std::slice::from_ref(&meanwhile), late);
            assert_eq!(outcome, Err(Refusal::MirrorChanged(mirror())));
        }
    }
    for record in [&its_stop, &cancel, &advance] {
        image.apply(record).unwrap();
    }
    let reversal = image.mirror(MIRROR).unwrap().reversal.as_ref().unwrap();
    assert_eq!(reversal.stage, ReversalStage::Turning);
    assert!(image.check(&draining).is_err());
}

#[test]
fn what_was_decided_on_another_state_of_the_mirror_is_refused() {
    let (image, topic) = cluster(true);
    let alter = Record::AlterSettings {
        of: SettingsOf::Mirror(MIRROR.into()),
        changes: [("fetch.wait.max.ms".into(), Some("5".into()))].into(),
    };
    let refreshes = Condition::Refreshes {
        mirror: MIRROR.into(),
        node: NodeId(1),
    };
    let grow = Record::GrowMirroredTopic {
        topic,
        partitions: vec![Partition::on(NodeId(1), LeaderEpoch(0)); 2],
    };
    for (condition, meanwhile) in [
        (Condition::configured(image.mirror(MIRROR).unwrap()), alter),
        (refreshes, fence(&image, 1)),
        (Condition::holds(&image, MIRROR), grow),
    ] {
        let record = stop(topic).provided([condition]);
        assert_eq!(after(&image, &[], &record), Ok(Applied::Changed));
        let outcome = after(&image, &[meanwhile], &record);
        assert_eq!(outcome, Err(Refusal::MirrorChanged(MIRROR.into())));
    }
}
