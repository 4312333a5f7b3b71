//! What becomes of Kafka's ACLs and users. The mirror has its permissions on the cluster already.

use anyhow::ensure;
use doppel_harness::kafka::Kafka;
use kafka_protocol::messages::AlterUserScramCredentialsRequest;
use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;

use super::bindings::{acls, assert_acls, await_acls, grant, let_sync_pass, revoke};
use super::{create, destination};
use crate::rig::calls::text;
use crate::rig::{Wire, eventually};

pub fn acls_follow_and_local_ones_stay(kafka: &Kafka) {
    let (mut source, doppel) = (Wire::connect(&kafka.bootstrap()), destination());
    source.create_topic("pay-in", 1);
    let rights = ["Read", "DescribeConfigs"].map(|it| format!("Allow mirror {it} Topic pay-*"));
    grant(&mut source, &rights);
    let [local, twin, later_twin] =
        ["local", "twin", "later-twin"].map(|it| format!("Allow {it} Read Topic pay-in"));
    let copied = [
        "Allow ann Write Topic pay-*",
        "Allow bob Describe Topic *",
        "Deny eve All Topic pay-in",
        "Allow ann Read Group billing",
        "Allow ann Write TransactionalId tx-*",
        "Allow ann IdempotentWrite Cluster kafka-cluster",
        &twin,
        &later_twin,
    ];
    let next = "Allow cy Read Topic pay-out";
    let others = [
        "Allow ann Read Topic other",
        "Allow ann Alter Cluster kafka-cluster",
        next,
    ];
    grant(&mut source, &[&copied[..], &others].concat());
    grant(&mut doppel.wire(), &[&local, &twin]);

    create(
        &doppel,
        kafka,
        &["acls.exclude=;;;;User:mirror", "groups.include="],
    );
    doppel.cli("mirror start dr --topics pay-.*").succeeds();
    await_acls(&doppel, &[&copied[..], &[&local]].concat());
    grant(&mut doppel.wire(), &[&later_twin]);

    let added = "Deny ann Write Topic pay-in";
    source.create_topic("pay-out", 1);
    grant(&mut source, &[added]);
    revoke(&mut source, &copied);
    let before = acls(&mut source);
    let expected = [&local, &twin, &later_twin, added, next];
    await_acls(&doppel, &expected);
    let_sync_pass(&doppel, "acls");
    assert_acls(&doppel, &expected);
    assert_eq!(acls(&mut source), before, "the source is only read");
}

fn add_user(wire: &mut Wire, name: &str, mechanism: i8) {
    let user = ScramCredentialUpsertion::default()
        .with_name(text(name))
        .with_mechanism(mechanism)
        .with_iterations(4096)
        .with_salt("salt".into())
        .with_salted_password(vec![7; 32 * mechanism as usize].into());
    let request = AlterUserScramCredentialsRequest::default().with_upsertions(vec![user]);
    assert_eq!(wire.call(0, &request).results[0].error_code, 0);
}

pub fn check_lists_the_missing_users(kafka: &Kafka) {
    let (mut source, doppel) = (Wire::connect(&kafka.bootstrap()), destination());
    for (name, mechanism) in [("ann", 1), ("bob", 1), ("bob", 2), ("cy", 2)] {
        add_user(&mut source, name, mechanism);
    }
    add_user(&mut doppel.wire(), "ann", 1);
    add_user(&mut doppel.wire(), "bob", 1);
    create(&doppel, kafka, &[]);
    eventually("check names them", || {
        let found = doppel.check("dr").findings;
        let users = found
            .iter()
            .find(|it| it.message.contains("doppel user import"));
        let missing = ["bob (SCRAM-SHA-512)", "cy (SCRAM-SHA-512)"];
        ensure!(users.is_some_and(|it| it.subjects == missing), "{found:#?}");
        Ok(())
    });
}
