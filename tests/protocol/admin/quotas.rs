//! Setting and describing client quotas. None of these entities matches a client of the tests.

use anyhow::ensure;
use kafka_protocol::ResponseError::{InvalidRequest, UnsupportedVersion};
use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::{AlterClientQuotasRequest, ApiKey, DescribeClientQuotasRequest};

use super::calls::{Entity, quota_entry};
use crate::Broker;
use crate::protocol::versions::advertised;
use crate::rig::calls::text;
use crate::rig::{Wire, eventually};

type Filter<'a> = &'a [(&'a str, i8, Option<&'a str>)];
type Quotas<'a> = &'a [(&'a str, Option<f64>)];

const EXACT: i8 = 0;
const DEFAULT: i8 = 1;
const ANY: i8 = 2;
const PRODUCED: &str = "producer_byte_rate";
const TIME: &str = "request_percentage";
const CONNECTIONS: &str = "connection_creation_rate";

fn request(entity: Entity, quotas: Quotas) -> AlterClientQuotasRequest {
    AlterClientQuotasRequest::default().with_entries(vec![quota_entry(entity, quotas)])
}

#[track_caller]
fn alter(wire: &mut Wire, version: i16, entity: Entity, quotas: Quotas) {
    let entry = wire
        .call(version, &request(entity, quotas))
        .entries
        .remove(0);
    assert_eq!(
        (entry.error_code, entry.entity.len()),
        (0, entity.len()),
        "{entry:?}"
    );
}

fn describe_request(filter: Filter, strict: bool) -> DescribeClientQuotasRequest {
    let components = filter.iter().map(|&(kind, how, name)| {
        ComponentData::default()
            .with_entity_type(text(kind))
            .with_match_type(how)
            .with_match(name.map(text))
    });
    DescribeClientQuotasRequest::default()
        .with_components(components.collect())
        .with_strict(strict)
}

/// Each entry is its parts and its quotas, sorted. Kafka shows a change a moment later.
#[track_caller]
fn expect(wire: &mut Wire, version: i16, filter: Filter, strict: bool, expected: &[&str]) {
    eventually(&format!("{filter:?} gives {expected:?}"), || {
        let entries = wire
            .call(version, &describe_request(filter, strict))
            .entries;
        let mut found = Vec::from_iter(entries.unwrap().iter().map(|entry| {
            let parts = entry.entity.iter().map(|it| {
                format!(
                    "{}={}",
                    it.entity_type,
                    it.entity_name.as_deref().unwrap_or("<default>")
                )
            });
            let values = entry
                .values
                .iter()
                .map(|it| format!("{}={}", it.key, it.value));
            let mut words = Vec::from_iter(parts.chain(values));
            words.sort();
            words.join(" ")
        }));
        found.sort();
        ensure!(found == expected, "{found:?}");
        Ok(())
    });
}

#[test]
fn quotas_are_set_and_removed_at_every_version() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    let versions = advertised(&mut wire, ApiKey::AlterClientQuotas);
    assert_eq!(
        advertised(&mut wire, ApiKey::DescribeClientQuotas),
        versions
    );
    let (client, filter) = (
        &[("client-id", Some("a-set"))],
        &[("client-id", EXACT, Some("a-set"))],
    );
    for version in versions {
        let trial = request(client, &[("consumer_byte_rate", Some(1.0))]).with_validate_only(true);
        assert_eq!(wire.call(version, &trial).entries[0].error_code, 0);
        alter(
            &mut wire,
            version,
            client,
            &[(PRODUCED, Some(1e6)), (TIME, Some(0.1))],
        );
        let both = "client-id=a-set producer_byte_rate=1000000 request_percentage=0.1";
        expect(&mut wire, version, filter, true, &[both]);
        alter(
            &mut wire,
            version,
            client,
            &[(PRODUCED, None), ("no_such_quota", None)],
        );
        expect(
            &mut wire,
            version,
            filter,
            true,
            &["client-id=a-set request_percentage=0.1"],
        );
        alter(&mut wire, version, client, &[(TIME, None)]);
        expect(&mut wire, version, filter, true, &[]);
    }
}

#[test]
fn a_filter_matches_names_defaults_and_whole_types() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    let (user, rate) = (("user", Some("a-user")), &[(PRODUCED, Some(5.0))]);
    alter(&mut wire, 1, &[user], rate);
    alter(&mut wire, 1, &[user, ("client-id", None)], rate);
    alter(&mut wire, 1, &[user, ("client-id", Some("c"))], rate);
    alter(
        &mut wire,
        1,
        &[("ip", Some("127.9.9.9"))],
        &[(CONNECTIONS, Some(5.0))],
    );

    let default = "client-id=<default> producer_byte_rate=5 user=a-user";
    let named = "client-id=c producer_byte_rate=5 user=a-user";
    let (alone, user) = ("producer_byte_rate=5 user=a-user", ("user", EXACT, user.1));
    expect(&mut wire, 1, &[user], false, &[default, named, alone]);
    expect(&mut wire, 1, &[user], true, &[alone]);
    expect(
        &mut wire,
        1,
        &[user, ("client-id", DEFAULT, None)],
        false,
        &[default],
    );
    expect(
        &mut wire,
        1,
        &[user, ("client-id", ANY, None)],
        true,
        &[default, named],
    );
    expect(&mut wire, 1, &[], true, &[]);
    let ip = "connection_creation_rate=5 ip=127.9.9.9";
    expect(
        &mut wire,
        1,
        &[("ip", EXACT, Some("127.9.9.9"))],
        false,
        &[ip],
    );

    let wrong: [(Filter, _); 7] = [
        (&[("", ANY, None)], InvalidRequest),
        (&[user, user], InvalidRequest),
        (&[("group", ANY, None)], UnsupportedVersion),
        (&[("user", EXACT, None)], InvalidRequest),
        (&[("user", ANY, Some("a"))], InvalidRequest),
        (&[("user", 3, None)], InvalidRequest),
        (&[user, ("ip", ANY, None)], InvalidRequest),
    ];
    for (filter, code) in wrong {
        let response = wire.call(1, &describe_request(filter, false));
        assert_eq!(
            (response.error_code, response.entries),
            (code.code(), None),
            "{filter:?}"
        );
    }
}

#[test]
fn a_bad_quota_is_an_invalid_request_and_changes_nothing() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    let (client, ip) = (("client-id", Some("a-bad")), ("ip", Some("127.9.9.8")));
    let good = (TIME, Some(1.0));
    let cases: [(Entity, Quotas); 12] = [
        (&[], &[good]),
        (&[("group", Some("g"))], &[good]),
        (&[("user", Some(""))], &[good]),
        (&[client, ip], &[good]),
        (&[ip], &[good]),
        (&[ip], &[(CONNECTIONS, Some(3e9))]),
        (&[client], &[good, good]),
        (&[client], &[good, (CONNECTIONS, Some(1.0))]),
        (&[client], &[good, (PRODUCED, Some(0.0))]),
        (&[client], &[good, (PRODUCED, Some(-1.0))]),
        (&[client], &[good, (PRODUCED, Some(1.5))]),
        (&[client], &[good, (PRODUCED, Some(1e19))]),
    ];
    for (entity, quotas) in cases {
        let code = wire.call(1, &request(entity, quotas)).entries[0].error_code;
        assert_eq!(code, InvalidRequest.code(), "{entity:?} {quotas:?}");
    }

    // The first entry of an entity that is named twice takes effect, despite the error.
    let mut twice = request(&[client], &[(PRODUCED, Some(7.0))]);
    twice.entries.push(quota_entry(&[client], &[good]));
    let codes = wire
        .call(1, &twice)
        .entries
        .into_iter()
        .map(|it| it.error_code);
    assert_eq!(Vec::from_iter(codes), [InvalidRequest.code()]);
    let first = "client-id=a-bad producer_byte_rate=7";
    expect(
        &mut wire,
        1,
        &[(client.0, EXACT, client.1)],
        false,
        &[first],
    );
}
