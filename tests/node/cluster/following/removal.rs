use anyhow::ensure;
use kafka_protocol::messages::DeleteTopicsRequest;

use super::{await_equal, create, reassign, write};
use crate::rig::calls::name;
use crate::rig::cluster::Cluster;
use crate::rig::eventually;

#[track_caller]
fn delete(cluster: &Cluster, node: i32, topic: &str) {
    let request = DeleteTopicsRequest::default()
        .with_timeout_ms(120_000)
        .with_topic_names(vec![name(topic)]);
    let response = cluster[node].wire().call(5, &request);
    assert_eq!(response.responses[0].error_code, 0, "{response:?}");
}

#[track_caller]
fn await_no_folder(cluster: &Cluster, node: i32, topic: &str) {
    eventually("the log has been removed", || {
        ensure!(!cluster[node].data_dir().join(format!("{topic}-0")).exists());
        Ok(())
    });
}

#[test]
fn old_logs_go_from_live_and_dead_nodes_and_never_pass_for_a_new_replica() {
    let mut cluster = Cluster::start();
    let topics = ["deleted", "created-again", "gone", "back"];
    for topic in topics {
        create(&cluster, topic, &[1, 2, 3], &[]);
        // Large enough to have a folder at once.
        write(&cluster, 1, topic, &"x".repeat(100_000));
        write(&cluster, 1, topic, "old");
        assert!(cluster[3].data_dir().join(format!("{topic}-0")).exists());
    }
    cluster[3].terminate().unwrap();

    delete(&cluster, 1, "deleted");
    await_no_folder(&cluster, 2, "deleted");
    delete(&cluster, 2, "created-again");
    create(&cluster, "created-again", &[1, 2, 3], &[]);
    // With the old topic's offsets and epoch, so that nothing else tells the two logs apart.
    (0..3).for_each(|_| write(&cluster, 1, "created-again", "new"));
    reassign(&cluster, "gone", &[2]);
    await_no_folder(&cluster, 1, "gone");
    reassign(&cluster, "back", &[2]);
    reassign(&cluster, "back", &[2, 1, 3]);

    cluster[3].restart().unwrap();
    await_no_folder(&cluster, 3, "deleted");
    await_no_folder(&cluster, 3, "gone");
    await_equal(&cluster, "created-again", &[1, 2, 3], (0, 3));
    await_equal(&cluster, "back", &[2, 1, 3], (0, 2));
    await_equal(&cluster, "gone", &[2], (0, 2));

    // Its old synced point, or journal, would make the shorter log look damaged.
    delete(&cluster, 3, "back");
    create(&cluster, "back", &[2, 3], &[]);
    write(&cluster, 2, "back", "short");
    cluster[3].kill().unwrap();
    cluster[3].restart().unwrap();
    await_equal(&cluster, "back", &[2, 3], (0, 1));
    cluster[3].assert_nothing_cut();
}
