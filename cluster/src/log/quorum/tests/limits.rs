//! The largest change, snapshot and cluster.

use doppel_runtime::limits::{PROPOSAL_BYTES, QUORUM_MEMBERS, SNAPSHOT_BYTES};

use super::*;
use crate::metadata::tests::select;

#[test]
#[ignore = "moves hundreds of megabytes"]
fn the_largest_change_is_stored() {
    run(async {
        let change = |bytes: usize| {
            let around = serde_json::to_vec(&[select("absent", "", "")])
                .unwrap()
                .len();
            vec![select("absent", &"t".repeat(bytes - around), "")]
        };
        let log = Machine::new(1).await.start_alone().await.unwrap();
        let past = log.propose(change(PROPOSAL_BYTES + 1)).await;
        assert!(matches!(past, Err(LogError::TooLarge { .. })));
        // It is stored, and then refused by the image.
        let outcomes = log.propose(change(PROPOSAL_BYTES)).await.unwrap();
        assert_eq!(
            outcomes,
            [Err(crate::Refusal::UnknownMirror("absent".into()))]
        );
        create(&log, 1).await;
    });
}

#[test]
#[ignore = "holds a gigabyte"]
fn the_pieces_of_a_snapshot_are_taken_up_to_its_limit() {
    run(async {
        let cluster = Cluster::of(2, 1).await.patient().started().await;
        let (follower, piece) = (
            cluster.node(2).quorum(),
            bytes::Bytes::from(vec![0; 1 << 24]),
        );
        let vote = follower.vote();
        for position in (0..SNAPSHOT_BYTES).step_by(piece.len()) {
            let taken = follower.take_snapshot(vote, (position, false), piece.clone());
            taken.await.unwrap();
        }
        let past = follower.take_snapshot(vote, (SNAPSHOT_BYTES, false), piece.slice(..1));
        assert!(
            past.await
                .is_err_and(|it| it.contains(&SNAPSHOT_BYTES.to_string()))
        );
        create(&cluster.node(2).log(), 1).await;
    });
}

#[test]
#[ignore = "starts 201 nodes"]
fn a_cluster_seats_nodes_up_to_its_limit() {
    doppel_runtime::raise_open_file_limit();
    let test = async {
        let cluster = Cluster::of(QUORUM_MEMBERS as i32 + 1, 1).await.patient();
        let (last, seated) = cluster.machines.split_last().unwrap();
        for machine in seated {
            machine.start(&cluster.settings).await.unwrap();
        }
        let refusal = last.start(&cluster.settings).await.unwrap_err().to_string();
        assert!(
            refusal.contains(&format!("{QUORUM_MEMBERS} nodes")),
            "{refusal}"
        );
        create(&cluster.node(1).log(), 1).await;
        cluster.converge(1).await;
    };
    let bounded = async { timeout(Duration::from_secs(1200), test).await };
    run_control(bounded).unwrap().expect("the test ends");
}
