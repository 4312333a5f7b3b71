//! The authorizer, beside Kafka's. `rows` has requests for every API, and `grants` has sets of ACLs. A
//! user with each set sends each request to both brokers, and the whole answers must agree.

mod grants;
mod pair;
mod rows;
#[path = "../../node/authorization/site.rs"]
#[expect(dead_code, reason = "each program uses a different part of it")]
mod site;
mod tools;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::ensure;
use serde_json::{Value, json};

use self::grants::Grants;
use self::pair::{Brokers, Pair, plain_login};
use self::rows::{HANDSHAKE, rows};
use crate::differential::compare::is_refusal;
use crate::differential::schema::Schema;
use crate::differential::side::{CLOSED, Link, entries};
use crate::rig::{count, eventually};

/// In the short form these two try each API's oldest and newest version, and the others take turns.
const OPPOSITES: [&str; 2] = ["exact-all", "other-host"];

#[test]
fn every_api_needs_a_login_and_allows_and_denies_as_kafka_does() {
    compare(false);
}

#[test]
#[ignore = "it needs a Kafka with other settings; .ci/full runs it"]
fn so_it_does_where_everyone_is_allowed_if_no_acl_is_found() {
    compare(true);
}

fn compare(allows_everyone: bool) {
    let (sets, rows) = (grants::all(), rows());
    let brokers = Brokers::start(&sets, allows_everyone);
    let schema = Schema::of(
        &brokers.kafka,
        BTreeSet::from_iter(rows.iter().map(|it| it.0)).into_iter(),
    );
    let mut pair = Pair::new(&schema, &brokers);
    let versions = Vec::from_iter(rows.iter().map(|(api, _)| {
        // Older versions of Produce only close the connection.
        Vec::from_iter(
            pair.advertised[api]
                .clone()
                .filter(|&it| *api != "Produce" || it >= 3),
        )
    }));
    let cases = |pick: &dyn Fn(&[i16]) -> Vec<i16>| {
        let each = rows
            .iter()
            .zip(&versions)
            .flat_map(|((api, request), all)| {
                pick(all)
                    .into_iter()
                    .map(move |version| (*api, version, request))
            });
        Vec::from_iter(each)
    };
    let is_full = count(0, 1) == 1;
    let ends = cases(&|all| match all {
        [oldest, .., newest] if !is_full => vec![*oldest, *newest],
        _ => all.to_vec(),
    });
    nothing_works_before_a_login(&mut pair, &ends);

    // An API whose answer is the same for everyone would compare no decision.
    let mut answers: BTreeMap<_, BTreeSet<String>> = BTreeMap::new();
    for (turn, Grants { user, creations }) in sets.iter().enumerate() {
        pair.administer("CreateAcls", 3, &json!({ "Creations": creations }));
        pair.settle();
        pair.log_in(user);
        let is_thorough = is_full || OPPOSITES.contains(&user.as_str());
        let own = match is_thorough {
            true => ends.clone(),
            false => cases(&|all| vec![all[turn % all.len()]]),
        };
        for (api, version, request) in own.into_iter().filter(|it| !HANDSHAKE.contains(&it.0)) {
            let answer = pair.compare(Link::Guest, api, version, request);
            if is_thorough {
                answers
                    .entry((api, version))
                    .or_default()
                    .insert(format!("{request} {answer}"));
            }
            if api == "DeleteTopics" {
                pair.restore_topics();
            }
        }
    }
    a_regular_expression_finds_only_what_may_be_described(&mut pair);
    filters_find_and_delete_the_same_bindings(&mut pair);
    pair.assert_no_faults();
    answers.retain(|&(api, version), seen| {
        let requests = ends.iter().filter(|it| (it.0, it.1) == (api, version));
        seen.len() <= requests.count() && api != "ApiVersions"
    });
    assert_eq!(
        Vec::from_iter(answers.keys()),
        [&("", 0); 0],
        "no ACL changes these answers"
    );
}

fn nothing_works_before_a_login(pair: &mut Pair, cases: &[(&'static str, i16, &Value)]) {
    for &(api, version, request) in cases {
        pair.connect();
        for answer in pair.ask(Link::Guest, api, version, request) {
            match api {
                "ApiVersions" | "SaslHandshake" => {
                    assert_eq!(answer["ErrorCode"], 0, "{api} v{version}: {answer}")
                }
                "SaslAuthenticate" => assert!(is_refusal(&answer), "{api} v{version}: {answer}"),
                _ => assert_eq!(answer, CLOSED, "{api} v{version}"),
            }
        }
    }
    // Nor does it help to have named a mechanism, or to have failed.
    for has_failed in [false, true] {
        pair.connect();
        pair.ask(
            Link::Guest,
            "SaslHandshake",
            1,
            &json!({ "Mechanism": "PLAIN" }),
        );
        if has_failed {
            pair.ask(
                Link::Guest,
                "SaslAuthenticate",
                1,
                &plain_login("exact-all", "wrong"),
            );
        }
        for answer in pair.ask(
            Link::Guest,
            "Metadata",
            12,
            &json!({ "Topics": [{ "Name": "orders" }] }),
        ) {
            assert!(is_refusal(&answer), "{answer}");
        }
    }
}

fn a_regular_expression_finds_only_what_may_be_described(pair: &mut Pair) {
    pair.log_in("prefixed");
    let beat = |epoch: &Value| {
        json!({ "GroupId": "billing-regex", "MemberId": "m", "MemberEpoch": epoch, "RebalanceTimeoutMs": 60_000,
            "SubscribedTopicRegex": "orders|closed", "TopicPartitions": [] })
    };
    for side in 0..2 {
        let mut epoch = json!(0);
        let topics = eventually("the member is assigned a topic", || {
            let answer = pair.ask_one(
                side,
                Link::Guest,
                "ConsumerGroupHeartbeat",
                1,
                &beat(&epoch),
            );
            epoch = answer["MemberEpoch"].clone();
            let topics = entries(&answer["Assignment"]["TopicPartitions"]);
            let topics = Vec::from_iter(topics.map(|it| it["TopicId"].clone()));
            ensure!(!topics.is_empty(), "{answer}");
            Ok(topics)
        });
        assert_eq!(topics, ["orders"], "side {side}");
    }
}

fn filters_find_and_delete_the_same_bindings(pair: &mut Pair) {
    let mut filters = Vec::new();
    for kind in [1, 2, 4] {
        for pattern in 1..=4 {
            for name in [
                json!(null),
                json!("orders"),
                json!("ord"),
                json!("*"),
                json!("orders-x"),
            ] {
                let resource = json!({ "ResourceTypeFilter": kind, "ResourceNameFilter": name, "PatternTypeFilter": pattern });
                filters.extend(grants::entry_filters().map(|mut filter| {
                    filter
                        .as_object_mut()
                        .unwrap()
                        .extend(resource.as_object().unwrap().clone());
                    filter
                }));
            }
        }
    }
    for (place, filter) in filters.iter().enumerate() {
        pair.compare(Link::Main, "DescribeAcls", 1 + place as i16 % 3, filter);
    }
    let mut deleted = 0;
    for (place, some) in filters.rchunks(40).enumerate() {
        let answer = pair.compare(
            Link::Main,
            "DeleteAcls",
            1 + place as i16 % 3,
            &json!({ "Filters": some }),
        );
        deleted += entries(&answer["FilterResults"])
            .flat_map(|it| entries(&it["MatchingAcls"]))
            .count();
    }
    assert!(deleted > 0);
}
