//! A broker of the source that has lost its controller, and goes on answering as the leader.

use super::*;
use crate::rig::switchboard::Switchboard;

#[test]
fn a_mirror_leaves_a_broker_that_only_believes_that_it_leads() {
    let (board, source) = Switchboard::start(|node| {
        (node.set("default.replication.factor", 3))
            .set("auto.leader.rebalance.enable", false)
            .set("broker.session.timeout.ms", 2000)
            .set("broker.heartbeat.interval.ms", 100)
    });
    // Not the controller, whose successor would take longer.
    let lost = source.controller(1) % 3 + 1;
    let witness = lost % 3 + 1;
    source.create_on("t", &[&[lost, witness]], &[]);
    source.await_partitions(witness, "t", |it| it.isr_nodes.len() == 2);
    write(&source[lost], "t", "a b c");
    let doppel = Doppel::start_with(brisk);
    doppel.mirror("dr", source[lost].address(), "t.*");
    doppel.wait_for_end("dr", 3);

    board.cut_off(lost);
    source.await_partitions(witness, "t", |it| it.leader_id.0 == witness);
    write(&source[witness], "t", "d e");
    assert_eq!(leader_of(&source[lost], "t"), lost);
    doppel.wait_for_end("dr", 5);

    source.create_on("t2", &[&[witness]], &[]);
    write(&source[witness], "t2", "a");
    await_status(&doppel, "dr", "t2", |it| it.destination_offset == Some(1));
}
