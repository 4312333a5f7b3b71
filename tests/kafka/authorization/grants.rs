//! The sets of ACLs, each for a user of its own. Only the wildcard covers what is named `closed`.

use serde_json::{Value, json};

use super::rows::{GROUPS, ILLEGAL, TOPICS};
use crate::rig::count;

pub const TOPIC: i8 = 2;
const GROUP: i8 = 3;
pub const CLUSTER: i8 = 4;
const TRANSACTION: i8 = 5;
pub const LITERAL: i8 = 3;
const PREFIXED: i8 = 4;
const DENY: i8 = 2;
const ALLOW: i8 = 3;
const ALL: i8 = 2;
const OPERATIONS: [&str; 11] = [
    "all",
    "read",
    "write",
    "create",
    "delete",
    "alter",
    "describe",
    "cluster-action",
    "describe-configs",
    "alter-configs",
    "idempotent-write",
];

type Pattern = (i8, i8, &'static str);

pub struct Grants {
    pub user: String,
    pub creations: Vec<Value>,
}

pub fn creation(
    principal: &str,
    (kind, pattern, name): Pattern,
    host: &str,
    operation: i8,
    permission: i8,
) -> Value {
    json!({ "ResourceType": kind, "ResourcePatternType": pattern, "ResourceName": name, "Principal": principal,
        "Host": host, "Operation": operation, "PermissionType": permission })
}

impl Grants {
    fn of(user: &str) -> Self {
        Self {
            user: user.to_owned(),
            creations: Vec::new(),
        }
    }

    fn with(mut self, patterns: &[Pattern], host: &str, operation: i8, permission: i8) -> Self {
        let principal = format!("User:{}", self.user);
        (self.creations).extend(
            patterns
                .iter()
                .map(|&it| creation(&principal, it, host, operation, permission)),
        );
        self
    }

    fn all_on(user: &str, patterns: &[Pattern]) -> Self {
        Self::of(user).with(patterns, "*", ALL, ALLOW)
    }
}

pub fn all() -> Vec<Grants> {
    let cluster = (CLUSTER, LITERAL, "kafka-cluster");
    let topics = TOPICS
        .into_iter()
        .chain(["orders-doomed", ILLEGAL])
        .map(|it| (TOPIC, LITERAL, it));
    let groups = GROUPS.map(|it| (GROUP, LITERAL, it));
    let named = topics.chain(groups).filter(|it| it.2 != "closed");
    let exact = Vec::from_iter(named.chain([(TRANSACTION, LITERAL, "ledger"), cluster]));
    let prefixes = [
        (TOPIC, PREFIXED, "ord"),
        (GROUP, PREFIXED, "billing"),
        (TRANSACTION, PREFIXED, "l"),
        cluster,
    ];
    let wildcards = [TOPIC, GROUP, TRANSACTION].map(|kind| (kind, LITERAL, "*"));
    let near_misses = [
        (TOPIC, LITERAL, "ord"),
        (TOPIC, PREFIXED, "*"),
        (GROUP, PREFIXED, "orders"),
        (GROUP, LITERAL, "Billing"),
    ];

    let mut sets = vec![
        Grants::of("none"),
        Grants::all_on("prefixed", &prefixes),
        Grants::all_on("wildcard", &wildcards),
        Grants::all_on("near-misses", &near_misses),
        Grants::of("own-host")
            .with(&prefixes, "127.0.0.1", ALL, ALLOW)
            .with(&exact, "127.0.0.2", ALL, DENY),
        Grants::of("other-host").with(&prefixes, "127.0.0.2", ALL, ALLOW),
        Grants::all_on("denied-prefix", &exact).with(&prefixes, "*", ALL, DENY),
        Grants::all_on("denied-wildcard", &prefixes).with(&wildcards, "127.0.0.1", ALL, DENY),
        Grants::all_on("denied-one", &wildcards).with(
            &[(TOPIC, LITERAL, "orders")],
            "*",
            ALL,
            DENY,
        ),
    ];
    for (code, name) in (ALL..).zip(OPERATIONS) {
        sets.push(Grants::of(&format!("exact-{name}")).with(&exact, "*", code, ALLOW));
        if count(0, 1) == 1 || ["read", "describe"].contains(&name) {
            sets.push(
                Grants::all_on(&format!("all-but-{name}"), &prefixes).with(&exact, "*", code, DENY),
            );
        }
    }
    for (place, (kind, ..)) in prefixes.into_iter().enumerate() {
        if count(0, 1) == 1 {
            sets.push(Grants::all_on(
                &format!("only-type-{kind}"),
                &prefixes[place..=place],
            ));
        }
        let others = Vec::from_iter(prefixes.into_iter().filter(|it| it.0 != kind));
        sets.push(Grants::all_on(&format!("all-but-type-{kind}"), &others));
    }
    // Last, since it is everyone's.
    let creations = Grants::all_on("*", &prefixes[..3]).creations;
    sets.push(Grants {
        creations,
        ..Grants::of("anyone")
    });
    sets
}

/// The parts of filters that are not about the resource.
pub fn entry_filters() -> [Value; 4] {
    let filter = |principal: Option<&str>, host: Option<&str>, operation: i8, permission: i8| json!({ "PrincipalFilter": principal, "HostFilter": host, "Operation": operation, "PermissionType": permission });
    [
        filter(None, None, 1, DENY),
        filter(Some("User:*"), None, 1, 1),
        filter(None, Some("127.0.0.2"), 1, 1),
        filter(None, Some("*"), ALL, ALLOW),
    ]
}
