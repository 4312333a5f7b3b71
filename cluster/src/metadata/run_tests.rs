//! Pauses, runs, cuts and hand-overs.

use std::collections::BTreeMap;

use doppel_runtime::limits::REMEMBERED_CUTS;
use doppel_runtime::{LeaderEpoch, NodeId, Offset};

use super::tests::{id, image_of, mirror, mirrored, raise, refusal, select, stop, topic};
use super::*;

fn running() -> Image {
    image_of([
        mirror("m"),
        mirrored("a", 1, "m", None),
        mirrored("b", 2, "m", None),
    ])
}

fn after(image: &Image, records: impl IntoIterator<Item = Record>) -> Image {
    let mut image = image.clone();
    for record in records {
        image.apply(&record).unwrap();
    }
    image
}

fn desired(image: &Image) -> Vec<Desired> {
    let of_topic = |topic: &std::sync::Arc<Topic>| topic.mirror.as_ref().unwrap().desired;
    image.topics().map(of_topic).collect()
}

fn pause_all(paused: bool) -> Record {
    Record::PauseTopics {
        mirror: "m".to_owned(),
        topics: Vec::new(),
        whole_mirror: true,
        paused,
    }
}

fn resync(number: u32) -> (i32, Cut) {
    let (offset, cause) = (None, CutCause::Resync);
    let cut = Cut {
        number,
        offset,
        cause,
    };
    (0, cut)
}

fn cut(run: u32, cuts: &[(i32, Cut)]) -> Record {
    let (topic, cuts) = (id(1), cuts.to_vec());
    Record::CutPartitions { topic, run, cuts }
}

fn again(after_run: u32, epochs: &[i32]) -> Record {
    let partition = |&epoch| Partition::on(NodeId(1), LeaderEpoch(epoch));
    Record::MirrorAgain(MirrorAgain {
        topic: id(1),
        after_run,
        at_ms: 77,
        mirror: TopicMirror {
            name: "m".to_owned(),
            desired: Desired::Mirroring,
            source_topic_id: Some(id(1)),
        },
        partitions: epochs.iter().map(partition).collect(),
        cuts: vec![resync(1)],
    })
}

fn sync_settings(run: u32) -> Record {
    Record::SyncSettings {
        topic: id(1),
        run,
        changes: BTreeMap::from([("retention.ms".to_owned(), Some("5".to_owned()))]),
    }
}

fn hand_over() -> Record {
    Record::HandOverTopics {
        topics: vec![id(1)],
        to: Some("other".to_owned()),
    }
}

#[test]
fn neither_a_pause_nor_a_resume_revives_a_stopped_topic() {
    let paused = after(&running(), [stop("m", &[1], false), pause_all(true)]);
    assert_eq!(desired(&paused), [Desired::Stopped, Desired::Paused]);
    assert!(paused.mirror("m").unwrap().paused);
    assert_eq!(
        paused.clone().apply(&pause_all(true)),
        Ok(Applied::Unchanged)
    );

    let resumed = after(&paused, [pause_all(false)]);
    assert_eq!(desired(&resumed), [Desired::Stopped, Desired::Mirroring]);
    let stopped = after(&paused, [stop("m", &[], true)]);
    assert_eq!(desired(&stopped), [Desired::Stopped; 2]);
    assert!(!stopped.mirror("m").unwrap().paused);
}

#[test]
fn a_mirror_is_deleted_only_once_stopped_and_its_topics_stay() {
    let delete = || Record::DeleteMirror("m".to_owned());
    let paused = after(&running(), [stop("m", &[1], false), pause_all(true)]);
    assert!(matches!(
        refusal(&paused, delete()),
        Refusal::TopicMirrored { topic, .. } if topic == "b"
    ));
    let deleted = after(&paused, [stop("m", &[2], false), delete()]);
    assert_eq!((deleted.mirror("m"), deleted.partition_count()), (None, 4));
    assert!(deleted.topics().all(|topic| topic.mirror.is_none()));
}

#[test]
fn the_next_run_adds_partitions_and_cuts_and_never_lowers_an_epoch() {
    let before = [raise(&[(1, 0, 1000)]), stop("m", &[1], false), hand_over()];
    let image = after(&after(&running(), before), [again(0, &[5, 6, 7])]);
    let topic = image.topic("a").unwrap();
    let epochs = topic.partitions.iter().map(|it| it.leader_epoch.0);
    assert_eq!(Vec::from_iter(epochs), [1000, 6, 7]);
    assert_eq!(topic.partitions[0].cuts, [resync(1).1]);
    assert_eq!((topic.run.number, topic.run.began_at_ms), (1, 77));
    assert!(topic.is_syncing() && topic.handed_to.is_none());
    assert_eq!(image.partition_count(), 5);
}

#[test]
fn a_run_begins_only_for_a_free_topic_of_a_mirror_that_is_not_stopped() {
    assert!(matches!(
        refusal(&running(), again(0, &[0])),
        Refusal::TopicMirrored { .. }
    ));
    assert!(matches!(
        refusal(&running(), hand_over()),
        Refusal::TopicMirrored { .. }
    ));
    let stopped = after(&running(), [stop("m", &[], true)]);
    assert!(matches!(
        refusal(&stopped, again(0, &[0])),
        Refusal::MirrorStopped(_)
    ));
    let plain = image_of([mirror("m"), topic("a", 1, 1), select("m", "a", "")]);
    assert_eq!(
        desired(&after(&plain, [again(0, &[0])])),
        [Desired::Mirroring]
    );
}

#[test]
fn what_was_decided_in_one_run_is_refused_after_it() {
    let skip = Record::SkipPartitions {
        topic: id(1),
        run: 0,
        offsets: vec![(1, Offset(9))],
    };
    let skipped = after(&running(), [skip.clone()]);
    let partition = &skipped.topic("a").unwrap().partitions[1];
    assert_eq!(partition.mirror_from, Some(Offset(9)));

    let stopped = after(&skipped, [stop("m", &[1], false)]);
    let next = after(&stopped, [again(0, &[0, 0])]);
    assert_eq!(next.topic("a").unwrap().partitions[1].mirror_from, None);
    for (image, number) in [(&stopped, 1), (&next, 2)] {
        for record in [skip.clone(), cut(0, &[resync(number)]), sync_settings(0)] {
            assert_eq!(refusal(image, record), Refusal::Outdated("a".to_owned()));
        }
    }
    let stopped_again = after(&next, [stop("m", &[1], false)]);
    assert!(matches!(
        refusal(&stopped_again, again(0, &[0])),
        Refusal::Outdated(_)
    ));
}

#[test]
fn cuts_are_numbered_without_gaps_and_only_the_latest_are_kept() {
    let last = REMEMBERED_CUTS as u32 + 2;
    for (count, oldest) in [(last - 2, 1), (last - 1, 2)] {
        let image = after(&running(), (1..=count).map(|it| cut(0, &[resync(it)])));
        assert_eq!(
            image.topic("a").unwrap().partitions[0].cuts[0].number,
            oldest
        );
    }
    let image = after(&running(), (1..=last).map(|it| cut(0, &[resync(it)])));
    let cuts = &image.topic("a").unwrap().partitions[0].cuts;
    assert_eq!((cuts.len(), cuts[0].number), (REMEMBERED_CUTS, 3));
    for wrong in [last, last + 2] {
        let record = cut(0, &[(1, resync(1).1), resync(wrong)]);
        assert!(matches!(refusal(&image, record), Refusal::Outdated(_)));
    }
}

#[test]
fn a_sync_leaves_a_paused_topic_alone() {
    let configs = |image: Image| image.topic("a").unwrap().configs.len();
    assert_eq!(configs(after(&running(), [sync_settings(0)])), 1);
    assert_eq!(
        configs(after(&running(), [pause_all(true), sync_settings(0)])),
        0
    );
}
