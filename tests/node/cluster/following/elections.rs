use kafka_protocol::messages::ElectLeadersRequest;

use super::{await_equal, await_leader, create, write};
use crate::mirroring::{back_up, restore};
use crate::rig::batch;
use crate::rig::calls::{PRODUCE_VERSION, produce_request};
use crate::rig::cluster::Cluster;

const UNCLEAN: i8 = 1;

#[test]
fn what_was_never_committed_is_dropped_and_a_move_does_not_wait_for_it() {
    // Only a restart fences a node here.
    let mut cluster = Cluster::start_with(3, |_, node| {
        node.set("broker.session.timeout.ms", 600_000)
            .set("replica.lag.time.max.ms", 600_000)
    });
    create(&cluster, "t", &[1, 2], &[]);
    write(&cluster, 1, "t", "committed");
    cluster[1].cli("placement move t-0 --shard 0").succeeds();

    cluster[2].freeze().unwrap();
    // The first may answer a fetch that was waiting, and is too large to share that with the second.
    let mut wire = cluster[1].wire();
    for _ in 0..2 {
        let large = batch::plain(&[vec![7; 900_000]]);
        let response = wire.call(
            PRODUCE_VERSION,
            &produce_request("t", [(0, large)]).with_acks(1),
        );
        assert_eq!(response.responses[0].partition_responses[0].error_code, 0);
    }
    wire.send(
        PRODUCE_VERSION,
        &produce_request("t", [(0, batch::plain(&["waits"]))]),
    );
    assert!(wire.is_waiting());
    let refusal = cluster[1].cli("placement move t-0 --shard 1");
    refusal.refuses(&["waiting for another node"]);

    cluster[1].kill().unwrap();
    cluster[2].thaw().unwrap();
    cluster[1].restart().unwrap();
    await_leader(&cluster, "t", 2);
    let end = cluster[2].wire().append("t", 0, &batch::plain(&["later"])) + 1;
    assert!(end <= 3);
    await_equal(&cluster, "t", &[2, 1], (0, end));
    cluster[1].assert_nothing_cut();
    assert!(
        cluster[1]
            .log()
            .unwrap()
            .contains("of t-0 have been dropped")
    );
}

#[test]
fn what_an_unclean_election_loses_is_kept_in_diverged() {
    let mut cluster = Cluster::start();
    create(&cluster, "t", &[1, 2], &[]);
    write(&cluster, 1, "t", "both");
    cluster[2].terminate().unwrap();
    write(&cluster, 1, "t", "lost");
    write(&cluster, 1, "t", "lost-too");
    cluster[1].terminate().unwrap();

    cluster[2].restart().unwrap();
    let request = ElectLeadersRequest::default()
        .with_election_type(UNCLEAN)
        .with_timeout_ms(120_000)
        .with_topic_partitions(None);
    cluster[2].wire().call(2, &request);
    await_leader(&cluster, "t", 2);
    ["x", "y", "z"]
        .into_iter()
        .for_each(|it| write(&cluster, 2, "t", it));

    cluster[1].restart().unwrap();
    await_equal(&cluster, "t", &[2, 1], (0, 4));
    assert!(cluster[1].held("t", 0).unwrap().batches[1].is(&batch::plain(&["x"])));
    assert_eq!(cluster[1].diverged("t", 0), [["lost", "lost-too"]]);
}

#[test]
fn committed_records_that_a_leader_restored_from_a_backup_lacks_are_kept_in_diverged() {
    // No voter may come from a backup.
    let mut cluster = Cluster::with_voters(1, 3, |_, node| node);
    create(&cluster, "t", &[2, 3], &[]);
    write(&cluster, 2, "t", "both");
    let backup = back_up(&mut cluster[2]);
    write(&cluster, 3, "t", "lost");
    await_equal(&cluster, "t", &[2, 3], (0, 2));
    cluster[3].terminate().unwrap();

    restore(&mut cluster[2], &backup);
    write(&cluster, 2, "t", "new");
    cluster[3].restart().unwrap();
    await_equal(&cluster, "t", &[2, 3], (0, 2));
    assert_eq!(cluster[3].diverged("t", 0), [["lost"]]);
}

#[test]
fn an_unclean_election_passes_over_an_emptied_replica_and_names_the_one_that_leads() {
    let mut cluster = Cluster::start();
    create(&cluster, "t", &[1, 2], &[]);
    write(&cluster, 1, "t", "kept");
    cluster[2].terminate().unwrap();
    cluster[1].kill().unwrap();
    cluster[2].restart().unwrap();
    std::fs::remove_dir_all(cluster[1].data_dir()).unwrap();
    cluster[1].restart().unwrap();
    cluster.await_nodes(1..=3);

    let elected = cluster[3]
        .cli("cluster elect t-0 --unclean --json")
        .succeeds();
    assert_eq!(elected.json::<serde_json::Value>()[0]["to"], 2);
    assert!(cluster[3].log().unwrap().contains("unclean election"));
    await_equal(&cluster, "t", &[2, 1], (0, 1));
}
