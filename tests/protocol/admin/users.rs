//! Users' SCRAM credentials.

use anyhow::ensure;
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use kafka_protocol::messages::describe_user_scram_credentials_request::UserName;
use kafka_protocol::messages::*;

use crate::Broker;
use crate::protocol::versions::advertised;
use crate::rig::calls::text;
use crate::rig::{Wire, eventually};

/// Waits for each user's code, and its mechanisms with their iterations.
#[track_caller]
fn await_users(wire: &mut Wire, names: &[&str], expected: &[(i16, &[(i8, i32)])]) {
    let users = names
        .iter()
        .map(|it| UserName::default().with_name(text(it)));
    let request = DescribeUserScramCredentialsRequest::default().with_users(Some(users.collect()));
    for version in advertised(wire, ApiKey::DescribeUserScramCredentials) {
        eventually("the users are as expected", || {
            let mut results = wire.call(version, &request).results;
            results.sort_by_key(|it| it.user.clone());
            let found = results.iter().map(|user| {
                let infos = user
                    .credential_infos
                    .iter()
                    .map(|it| (it.mechanism, it.iterations));
                (user.error_code, Vec::from_iter(infos))
            });
            ensure!(
                found.eq(expected.iter().map(|it| (it.0, it.1.to_vec()))),
                "{results:?}"
            );
            Ok(())
        });
    }
}

#[test]
fn a_credential_is_set_described_and_deleted_at_every_version() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    let upsertion = |(name, mechanism, iterations): (&str, i8, i32)| {
        ScramCredentialUpsertion::default()
            .with_name(text(name))
            .with_mechanism(mechanism)
            .with_iterations(iterations)
            .with_salt("salt".into())
            .with_salted_password(vec![7; 64].into())
    };
    let asked = [
        ("u-a", 2, 8192),
        ("u-b", 1, 4096),
        ("u-b", 2, 4096),
        ("u-c", 1, 4095),
        ("u-d", 3, 4096),
    ];
    let set =
        AlterUserScramCredentialsRequest::default().with_upsertions(asked.map(upsertion).to_vec());
    let deletion = ScramCredentialDeletion::default()
        .with_name(text("u-a"))
        .with_mechanism(2);
    let delete = AlterUserScramCredentialsRequest::default().with_deletions(vec![deletion]);
    let (twice, missing) = (DuplicateResource.code(), ResourceNotFound.code());
    for version in advertised(&mut wire, ApiKey::AlterUserScramCredentials) {
        let mut results = wire.call(version, &set).results;
        results.sort_by_key(|it| it.user.clone());
        assert_eq!(
            Vec::from_iter(results.iter().map(|it| it.error_code)),
            [
                0,
                twice,
                UnacceptableCredential.code(),
                UnsupportedSaslMechanism.code()
            ]
        );
        let expected = [(0, &[(2, 8192)][..]), (missing, &[]), (twice, &[])];
        await_users(&mut wire, &["u-a", "u-b", "u-c", "u-c"], &expected);
        for code in [0, missing] {
            assert_eq!(wire.call(version, &delete).results[0].error_code, code);
        }
        await_users(&mut wire, &["u-a"], &[(missing, &[])]);
    }
}
