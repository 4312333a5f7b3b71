//! ACLs, users and permissions, with Kafka's authorizer at the source.

#[path = "../../node/acl_sync/bindings.rs"]
#[expect(dead_code, reason = "each program uses a different part of it")]
mod bindings;
mod following;
mod permissions;
mod share_groups;

use doppel_harness::kafka::{Kafka, Release};
use doppel_harness::security::Listener;

use self::bindings::AUTHORIZER;
use crate::rig::{Doppel, Outcome};

/// One Kafka serves all, since each start costs seconds.
#[test]
fn the_least_permissions_are_enough_and_each_is_needed_and_acls_follow() {
    let listener = Listener::new("LOGIN", "SASL_PLAINTEXT").plain(&[("mirror", "mirror-secret")]);
    let kafka = Kafka::builder(Release::MAIN)
        .listener(listener)
        .authorizer()
        .share_groups()
        .start()
        .unwrap();
    permissions::take_each_away(&kafka);
    following::acls_follow_and_local_ones_stay(&kafka);
    following::check_lists_the_missing_users(&kafka);
    share_groups::describe_syncs_offsets_and_describe_configs_settings(&kafka);
}

fn destination() -> Doppel {
    Doppel::start_with(|node| {
        node.set("authorizer.class.name", AUTHORIZER)
            .set("super.users", "User:ANONYMOUS")
            .set("shards", 1)
            .set("mirror.metadata.refresh.interval.ms", 200)
            .set("mirror.group.offset.sync.interval.ms", 200)
            .set("mirror.failed.retry.max.attempts", 2)
    })
}

/// Mirror `dr`, which logs in as `mirror`.
#[track_caller]
fn create(doppel: &Doppel, kafka: &Kafka, settings: &[&str]) -> Outcome {
    let source = kafka.bootstrap_of("LOGIN");
    let mut args = vec!["mirror", "create", "dr", "--source", &source];
    let login = [
        "security.protocol=SASL_PLAINTEXT",
        "sasl.mechanism=PLAIN",
        "sasl.username=mirror",
        "sasl.password=mirror-secret",
    ];
    args.extend(login.iter().chain(settings).flat_map(|it| ["--config", it]));
    doppel.cli_with(&args, "").succeeds()
}
