use std::net::IpAddr;

use doppel_runtime::NodeId;
use doppel_security::Principal;
use doppel_security::scram::{Credential, Hash};

use super::tests::{mirror, refusal};
use super::*;
use crate::NodeSettings;

const AUTHORIZER: &str = "authorizer.class.name=kafka.security.authorizer.AclAuthorizer";

fn image() -> Image {
    let mut image = Image::default();
    image.admit(NodeId(1));
    image
}

fn alter(mirror: Option<&str>, add: &[Acl], remove: &[Acl]) -> Record {
    Record::AlterAcls(AlterAcls {
        mirror: mirror.map(str::to_owned),
        add: add.to_vec(),
        remove: remove.to_vec(),
    })
}

fn rights(user: &str, host: &str, settings: &[&str]) -> Rights {
    let overrides = Vec::from_iter(settings.iter().map(|it| it.to_string()));
    let (node, _) = NodeSettings::load(None, &overrides).unwrap();
    Rights::of(
        node.authorizer.as_ref(),
        &Principal::user(user),
        host.parse::<IpAddr>().unwrap(),
    )
}

fn name(rng: &mut fastrand::Rng) -> String {
    (0..rng.usize(1..4))
        .map(|_| rng.choice(['a', 'b', 'é', 'è', '*']).unwrap())
        .collect()
}

fn random_acl(rng: &mut fastrand::Rng) -> Acl {
    use Operation::*;
    Acl {
        resource: rng
            .choice([ResourceType::Topic, ResourceType::Group])
            .unwrap(),
        pattern: *rng.choice(PatternType::VALUES).unwrap(),
        name: name(rng).into(),
        principal: rng
            .choice(["User:a", "User:ab", "User:*", "Group:a"])
            .unwrap()
            .into(),
        host: rng
            .choice(["*", "*", "10.0.0.1", "10.0.0.2"])
            .unwrap()
            .into(),
        operation: rng.choice([All, Read, Write, Describe]).unwrap(),
        permission: *rng.choice(Permission::VALUES).unwrap(),
    }
}

/// For `User:a` at 10.0.0.1, by a look at every binding. `None` if none covers the topic.
fn by_scan(image: &Image, asked: Operation, topic: &str) -> Option<bool> {
    let filter = AclFilter {
        resource: Some(ResourceType::Topic),
        pattern: PatternFilter::Match,
        name: Some(topic),
        ..AclFilter::default()
    };
    let mut covering = image
        .acls_near(&filter)
        .filter(|it| filter.matches(it))
        .peekable();
    covering.peek()?;
    let own = covering
        .filter(|it| ["User:a", "User:*"].contains(&&*it.principal) && &*it.host != "10.0.0.2");
    let (denies, allows): (Vec<_>, Vec<_>) = own.partition(|it| it.permission == Permission::Deny);
    let names_it = |it: &&Acl| [Operation::All, asked].contains(&it.operation);
    Some(
        !denies.iter().any(names_it)
            && allows
                .iter()
                .any(|it| names_it(it) || asked == Operation::Describe),
    )
}

#[test]
fn the_index_decides_as_a_scan_does_while_bindings_come_and_go() {
    let closed = rights("a", "::ffff:10.0.0.1", &[AUTHORIZER]);
    let open = rights(
        "a",
        "10.0.0.1",
        &[AUTHORIZER, "allow.everyone.if.no.acl.found=true"],
    );
    for seed in 0..60 {
        let (mut rng, mut image) = (fastrand::Rng::with_seed(seed), image());
        for _ in 0..6 {
            let add = Vec::from_iter((0..rng.u64(..=seed)).map(|_| random_acl(&mut rng)));
            let remove = Vec::from_iter(image.acls().map(|it| it.0.clone()).filter(|_| rng.bool()));
            image.apply(&alter(None, &add, &remove)).unwrap();
            for _ in 0..30 {
                let (topic, asked) = (
                    name(&mut rng),
                    rng.choice([Operation::Read, Operation::Describe]).unwrap(),
                );
                let expected = by_scan(&image, asked, &topic);
                let found =
                    [&closed, &open].map(|it| it.allow(&image, asked, ResourceType::Topic, &topic));
                assert_eq!(
                    found,
                    [expected == Some(true), expected != Some(false)],
                    "seed {seed}: {topic}"
                );
            }
            // If any topic can be written, so can one that a binding names, or one just under its prefix.
            let mut candidates = image
                .acls()
                .flat_map(|it| [it.0.name.to_string(), format!("{}z", it.0.name)])
                .chain(["z".into()]);
            let writes = candidates.any(|it| by_scan(&image, Operation::Write, &it) == Some(true));
            assert_eq!(closed.allow_some_write(&image), writes, "seed {seed}");
        }
        let stored = serde_json::to_string(&image).unwrap();
        assert_eq!(serde_json::from_str::<Image>(&stored).unwrap(), image);
    }
}

#[test]
fn a_host_matches_only_as_java_spells_it_and_a_super_user_needs_no_binding() {
    let acl = |host: &str| Acl {
        resource: ResourceType::Group,
        pattern: PatternType::Literal,
        name: host.into(),
        principal: "User:a".into(),
        host: host.into(),
        operation: Operation::Read,
        permission: Permission::Allow,
    };
    let (mut image, hosts) = (image(), ["0:0:0:0:0:0:0:1", "::1", "localhost"]);
    image.apply(&alter(None, &hosts.map(acl), &[])).unwrap();
    let reads = |rights: Rights| {
        hosts.map(|it| rights.allow(&image, Operation::Read, ResourceType::Group, it))
    };
    assert_eq!(
        reads(rights("a", "::1", &[AUTHORIZER])),
        [true, false, false]
    );
    assert_eq!(
        reads(rights(
            "CN=b,O=c",
            "::1",
            &[AUTHORIZER, "super.users=User:x; User:CN=b,O=c"]
        )),
        [true; 3]
    );
    assert_eq!(reads(rights("b", "::1", &[])), [true; 3]);
}

#[test]
fn a_deleted_mirrors_bindings_stay_as_local_ones() {
    let (mut image, acls) = (image(), [random_acl(&mut fastrand::Rng::with_seed(1))]);
    let deletion = Record::DeleteMirror("m".into());
    for record in [
        mirror("m"),
        alter(Some("m"), &acls, &[]),
        deletion,
        mirror("m"),
        alter(Some("m"), &[], &acls),
    ] {
        image.apply(&record).unwrap();
    }
    assert_eq!(
        Vec::from_iter(image.acls().map(|(acl, owners)| (acl, owners.local))),
        [(&acls[0], true)]
    );
}

#[test]
fn a_cluster_at_level_1_refuses_acls_and_users_with_the_remedy() {
    let (mut image, mut older) = (Image::default(), Registration::local(NodeId(1)));
    older.features.insert("cluster.version".into(), (1, 1));
    image.apply(&Record::register(&image, older)).unwrap();
    let credential = Credential::from_salted_password(Hash::Sha256, b"", Vec::new(), 4096);
    for record in [
        alter(None, &[], &[]),
        Record::AlterUser {
            name: "a".into(),
            changes: [(Hash::Sha256, Some(credential))].into(),
        },
        Record::SeedUsers(Default::default()),
    ] {
        let refused = refusal(&image, record).to_string();
        assert!(refused.contains("--feature cluster.version=2"), "{refused}");
    }
}
