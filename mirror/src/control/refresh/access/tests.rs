//! Plans, applied to an image.

use std::collections::BTreeSet;

use doppel_cluster::{
    Acl, CreateTopic, Desired, Feature, Operation, PatternType, Permission, ResourceType,
    TopicMirror,
};
use doppel_runtime::NodeId;
use futures::executor::block_on;

use super::*;

/// As in `Allow alice Read Topic pay*`, where the star makes a prefix.
fn acl(text: &str) -> Acl {
    let words = Vec::from_iter(text.split(' '));
    let prefix = words[4].strip_suffix('*').filter(|it| !it.is_empty());
    Acl {
        permission: Permission::named(words[0]).unwrap(),
        principal: format!("User:{}", words[1]).into(),
        operation: Operation::named(words[2]).unwrap(),
        resource: ResourceType::named(words[3]).unwrap(),
        pattern: prefix.map_or(PatternType::Literal, |_| PatternType::Prefixed),
        name: prefix.unwrap_or(words[4]).into(),
        host: "*".into(),
    }
}

/// Mirror `dr` has the topics `pay-a` and `pay-b`.
fn image_at(level: i16) -> Image {
    let mut image = Image::default();
    let mirror = Record::CreateMirror {
        name: "dr".into(),
        config: [("bootstrap.servers".into(), "a:1".into())].into(),
        source_cluster_id: "source".into(),
    };
    let topics = ["pay-a", "pay-b"].map(|name| {
        Record::CreateTopic(CreateTopic {
            mirror: Some(TopicMirror {
                name: "dr".into(),
                desired: Desired::Mirroring,
                source_topic_id: None,
            }),
            ..CreateTopic::on(NodeId(1), name, 1)
        })
    });
    for record in [mirror].iter().chain(&topics) {
        image.apply(record).unwrap();
    }
    // A cluster at level 0 takes no raise, and registering a node takes more than these tests need.
    let mut stored = serde_json::to_value(&image).unwrap();
    stored["levels"]["finalized"][Feature::Cluster.name()] = level.into();
    serde_json::from_value(stored).unwrap()
}

/// The steps to the source's `theirs`, and the notes.
fn plan(image: &Image, config: &[(&str, &str)], theirs: &[Acl]) -> (Vec<Record>, Vec<String>) {
    let config = config.iter().chain(&[("bootstrap.servers", "a:1")]);
    let config = config.map(|&(key, value)| (key.into(), value.into()));
    let settings = MirrorSettings::stored(&config.collect()).unwrap();
    let (mut bindings, mut notes) = (Bindings::default(), Notes::default());
    bindings.routes = theirs.iter().map(|it| (it.clone(), Route::new())).collect();
    let selection = Selection::new(image, "dr", &settings);
    let steps = block_on(acls::plan(image, "dr", &selection, &bindings, &mut notes));
    let records = steps.into_iter().map(|step| {
        let (mirror, basis) = ("dr".into(), image.sync_basis("dr"));
        Record::SyncAccess(SyncAccess {
            mirror,
            basis,
            ..step
        })
    });
    (records.collect(), notes.about(|_| true))
}

fn sync(image: &mut Image, config: &[(&str, &str)], theirs: &[Acl]) -> Vec<String> {
    let (steps, notes) = plan(image, config, theirs);
    steps.iter().for_each(|it| _ = image.apply(it).unwrap());
    assert_eq!(
        plan(image, config, theirs).0,
        [],
        "an idle sync writes nothing"
    );
    notes
}

fn held(image: &Image) -> BTreeSet<Acl> {
    image.acls().map(|it| it.0.clone()).collect()
}

fn stop(image: &mut Image, topic: &str, whole_mirror: bool) {
    let (mirror, topics) = ("dr".into(), vec![image.topic(topic).unwrap().id]);
    image
        .apply(&Record::StopTopics {
            mirror,
            topics,
            whole_mirror,
        })
        .unwrap();
}

#[test]
fn the_default_takes_what_covers_a_mirrored_topic_and_the_denials_that_limit_it() {
    let copied = [
        "Allow ann Read Topic pay-a",
        "Allow ann Write Topic pay*",
        "Allow bob Read Topic *",
        "Deny eve All Topic pay-b*",
        "Deny ann Describe Topic pay-secret",
        "Deny * Write Topic pay-x*",
        "Deny bob Read Topic other",
        "Allow ann Read Group any",
        "Allow ann Write TransactionalId tx*",
        "Allow ann IdempotentWrite Cluster kafka-cluster",
    ];
    let left = [
        "Allow ann Read Topic pay",
        "Allow ann Read Topic pay-c*",
        "Deny ann Write Topic other",
        "Deny ann Read Topic pay-secret",
        "Deny eve Write Topic pay-secret",
        "Allow root All Cluster kafka-cluster",
        "Allow ann CreateTokens User bob",
    ];
    let (mut image, all) = (image_at(2), copied.iter().chain(&left));
    let notes = sync(&mut image, &[], &Vec::from_iter(all.map(|it| acl(it))));
    assert_eq!((held(&image), notes), (copied.map(acl).into(), vec![]));
}

#[test]
fn rules_that_leave_out_a_denial_are_followed_with_a_warning() {
    let theirs = [
        "Allow * Read Topic pay-a",
        "Deny eve Read Topic pa*",
        "Deny eve Read Topic other",
    ];
    for rules in [("acls.include", "TOPIC;pay-a"), ("acls.exclude", ";;;DENY")] {
        let mut image = image_at(2);
        let notes = sync(&mut image, &[rules], &theirs.map(acl));
        assert_eq!(held(&image), [acl(theirs[0])].into());
        let lost = "`Deny User:eve from * to Read Topic prefix 'pa'` is not synced";
        assert!(
            matches!(&notes[..], [only] if only.contains(lost)),
            "{notes:?}"
        );
    }
}

#[test]
fn no_step_of_a_large_change_allows_more_than_its_start_or_its_end() {
    let groups = 4000;
    // Each side allows its user and denies it too, so nobody may ever read.
    let side = |user: &str| {
        let pair = |n| ["Allow", "Deny"].map(|it| acl(&format!("{it} {user} Read Group {n:0>99}")));
        Vec::from_iter((0..groups).flat_map(pair))
    };
    let mut image = image_at(2);
    sync(&mut image, &[], &side("ann"));
    let (steps, _) = plan(&image, &[], &side("bob"));
    assert!(steps.len() > 3, "{}", steps.len());
    for step in steps {
        assert!(serde_json::to_vec(&step).unwrap().len() < 2 * ACCESS_STEP_BYTES);
        image.apply(&step).unwrap();
        let held = held(&image);
        for acl in &held {
            let permission = Permission::Deny;
            assert!(
                held.contains(&Acl {
                    permission,
                    ..acl.clone()
                }),
                "{acl:?}"
            );
        }
        assert_eq!(
            BTreeSet::from_iter(held.iter().map(|it| &it.name)).len(),
            groups
        );
    }
    assert_eq!(held(&image), BTreeSet::from_iter(side("bob")));
}

#[test]
fn a_step_is_refused_after_a_stop_and_below_level_two() {
    let theirs = [acl("Deny * Write Topic pay-a")];
    for whole_mirror in [false, true] {
        let mut image = image_at(2);
        let (steps, _) = plan(&image, &[], &theirs);
        stop(&mut image, "pay-a", whole_mirror);
        assert_eq!(
            image.apply(&steps[0]),
            Err(Refusal::MirrorChanged("dr".into()))
        );
    }
    let mut image = image_at(1);
    let refusal = image.apply(&plan(&image, &[], &theirs).0[0]).unwrap_err();
    assert!(
        refusal.to_string().contains("cluster.version=2"),
        "{refusal}"
    );
}

#[test]
fn a_topic_that_is_stopped_alone_keeps_its_bindings_whatever_the_rules() {
    for config in [&[][..], &[("acls.include", ".*")]] {
        let mut image = image_at(2);
        let before = ["Allow ann Write Topic pay-a", "Allow ann Read Topic pay*"];
        sync(&mut image, config, &before.map(acl));
        stop(&mut image, "pay-a", false);
        let after = ["Deny * Write Topic pay-a", "Allow bob Write Topic *"];
        let notes = sync(&mut image, config, &after.map(acl));
        assert_eq!(held(&image), [before[0], after[1]].map(acl).into());
        assert!(
            matches!(&notes[..], [only] if only.contains("paused or stopped")),
            "{notes:?}"
        );
        assert!(image.acl_routes()(&acl(before[0])).is_empty());
        assert_eq!(image.acl_routes()(&acl(after[1])), ["source"]);
        stop(&mut image, "pay-b", false);
        assert!(image.acl_routes()(&acl(after[1])).is_empty());
    }
}

#[test]
fn blank_rules_are_unset_and_unreadable_ones_are_a_problem() {
    let (mut image, theirs) = (image_at(2), [acl("Allow ann Read Group g")]);
    sync(&mut image, &[("acls.include", " ")], &theirs);
    assert_eq!(held(&image), theirs.into());
    for key in ["acls.include", "acls.exclude"] {
        let config = [("bootstrap.servers", "a:1"), (key, "TOPICS")];
        let config = BTreeMap::from(config.map(|(k, v)| (k.to_owned(), v.to_owned())));
        let problem = MirrorSettings::stored(&config).unwrap().acls_problem;
        assert!(problem.unwrap().contains(key));
    }
}

#[test]
fn a_new_mirror_cannot_remove_what_a_deleted_one_of_its_name_copied() {
    let (mut image, theirs) = (image_at(2), [acl("Allow ann Read Group g")]);
    sync(&mut image, &[], &theirs);
    stop(&mut image, "pay-a", true);
    image.apply(&Record::DeleteMirror("dr".into())).unwrap();
    let again = Record::CreateMirror {
        name: "dr".into(),
        config: Default::default(),
        source_cluster_id: "other".into(),
    };
    image.apply(&again).unwrap();
    sync(&mut image, &[], &[]);
    assert_eq!(held(&image), theirs.into());
}

#[test]
fn a_step_takes_changes_up_to_its_size() {
    let half = ACCESS_STEP_BYTES / 2 - CHANGE_BYTES;
    let steps = |more| in_steps(vec![half, half + more], |&bytes| bytes).len();
    assert_eq!([steps(0), steps(1)], [1, 2]);
}
