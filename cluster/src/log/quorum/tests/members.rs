use futures::future::join;

use super::*;

fn expelled(start: Result<(), LogError>) -> String {
    match start {
        Err(LogError::Expelled(cause)) => cause,
        other => panic!("{other:?}"),
    }
}

#[test]
fn voters_come_and_go_unless_the_quorum_would_be_lost() {
    run(async {
        let cluster = Cluster::of(5, 3).await.patient().started().await;
        let log = cluster.node(4).log();
        let set = async |node, is_voter| log.set_voter(NodeId(node), is_voter).await;
        let refusal = async |node, is_voter| set(node, is_voter).await.unwrap_err().message;
        assert!(refusal(9, true).await.contains("not in the cluster"));
        cluster.node(5).crash().await;
        assert!(refusal(5, true).await.contains("came from node 5"));

        let added = set(4, true).await.unwrap();
        assert!(added.changed && added.voters.len() == 4 && added.warnings.len() == 1);
        assert!(!set(4, true).await.unwrap().changed);
        let (leader, _) = cluster.roles().await;
        let removed = set(leader.id.0, false).await.unwrap();
        assert!(removed.voters.len() == 3 && removed.warnings.is_empty());
        assert!(!removed.voters.contains(&leader.id));
        create(&leader.log(), 1).await;

        // It is still listed, and that does not give it its vote back, with or without its disk.
        for _ in 0..2 {
            leader.crash().await;
            leader.start(&cluster.settings).await.unwrap();
            assert_eq!(leader.log().voters(), removed.voters);
            leader.crash().await;
            leader.wipe();
            leader.start(&cluster.settings).await.unwrap();
        }

        let mut others = removed.voters.iter().map(|it| it.0).filter(|&it| it != 4);
        let (down, up) = (others.next().unwrap(), others.next().unwrap());
        cluster.node(down).stop().await;
        assert!(
            refusal(up, false)
                .await
                .contains(&format!("came from node {down}"))
        );
        set(down, false).await.unwrap();
        assert_eq!(set(up, false).await.unwrap().voters, [NodeId(4)]);
        assert!(refusal(4, false).await.contains("the only voter"));
        create(&cluster.node(up).log(), 2).await;
    });
}

#[test]
fn a_voter_with_an_empty_disk_waits_for_the_one_that_has_every_change() {
    run(async {
        let cluster = Cluster::of(3, 3).await.started().await;
        let (leader, others) = cluster.roles().await;
        let (behind, wiped) = (others[0], others[1]);
        let before = wiped.log().storage_id();
        behind.crash().await;
        create(&leader.log(), 1).await;
        join(leader.crash(), wiped.crash()).await;
        wiped.wipe();

        let starts = join(
            behind.start(&cluster.settings),
            wiped.start(&cluster.settings),
        );
        let late = async {
            sleep(3 * cluster.settings.fetch_timeout).await;
            assert_eq!(cluster.running().count(), 0);
            leader.start(&cluster.settings).await
        };
        let ((first, second), third) = join(starts, late).await;
        first.and(second).and(third).unwrap();
        cluster.converge(1).await;
        assert_ne!(wiped.log().storage_id(), before);

        // It has taken the vote of its old self.
        leader.crash().await;
        create(&behind.log(), 2).await;
        assert_eq!(behind.log().describe().await.members.len(), 3);
    });
}

#[test]
fn a_lone_nodes_log_grows_into_a_cluster_and_an_old_copy_of_it_is_refused() {
    run(async {
        let cluster = Cluster::of(3, 3).await;
        let (first, copy) = (cluster.node(1), Machine::new(1).await);
        copy.cluster.replace(first.cluster.borrow().clone());
        for machine in [first, &copy] {
            let log = machine.start_alone().await.unwrap();
            create(&log, 1).await;
            log.shutdown().await;
        }
        let id = first.cluster.borrow().clone();
        let cluster = cluster.started().await;
        cluster.converge(1).await;
        until(|| cluster.running().all(|it| it.log().voters().len() == 3)).await;
        assert_eq!(*cluster.node(3).cluster.borrow(), id);

        cluster.node(1).crash().await;
        create(&cluster.node(2).log(), 2).await;
        let refusal = cluster
            .node(1)
            .start_alone()
            .await
            .err()
            .unwrap()
            .to_string();
        let remedy = format!("controller.quorum.voters=1@{},2@", cluster.node(1).address);
        assert!(refusal.contains(&remedy), "{refusal}");
        assert!(expelled(copy.start(&cluster.settings).await).contains("old copy"));
    });
}

#[test]
fn duplicates_and_other_clusters_data_are_refused_and_disturb_nobody() {
    run(async {
        let cluster = Cluster::of(4, 3).await.patient().started().await;
        let (leader, _) = cluster.roles().await;
        let members = leader.quorum().membership();
        for id in 1..=4 {
            let cause = expelled(Machine::new(id).await.start(&cluster.settings).await);
            assert!(
                cause.contains(&format!("already running as node {id}")),
                "{cause}"
            );
        }

        let other = Cluster::of(2, 2).await.started().await;
        other.node(2).stop().await;
        let lone = Machine::new(5).await;
        lone.start_alone().await.unwrap().shutdown().await;
        for stranger in [other.node(2), &lone] {
            let cause = expelled(stranger.start(&cluster.settings).await);
            for machine in [stranger, leader] {
                assert!(cause.contains(&*machine.cluster.borrow()), "{cause}");
            }
        }
        assert_eq!(leader.quorum().membership(), members);
    });
}

#[test]
fn a_node_can_move_and_one_that_was_replaced_while_silent_ends() {
    run(async {
        let mut cluster = Cluster::of(3, 3).await;
        cluster.settings.request_timeout = Duration::from_millis(500);
        let cluster = cluster.started().await;
        let (leader, others) = cluster.roles().await;
        let (log, moved) = (leader.log(), Machine::new(others[0].id.0).await);
        others[0].stop().await;
        moved.disk.swap(&others[0].disk);
        moved.cluster.swap(&others[0].cluster);
        moved.start(&cluster.settings).await.unwrap();
        create(&moved.log(), 1).await;

        let (silent, heir) = (&moved, Machine::new(moved.id.0).await);
        silent.relay.holds_calls.set(true);
        heir.start(&cluster.settings).await.unwrap();
        let error = silent.log().failure().await.to_string();
        assert!(error.contains("taken the place"), "{error}");

        // A learner that is not registered is forgotten once it has gone.
        let passer = Machine::new(7).await;
        passer.start(&cluster.settings).await.unwrap();
        assert_eq!(log.describe().await.members.len(), 4);
        passer.stop().await;
        until(|| leader.quorum().membership().nodes().count() == 3).await;
    });
}

#[test]
fn data_that_started_while_its_wrong_cluster_was_down_ends_once_that_is_up() {
    run(async {
        let cluster = Cluster::of(3, 3).await.started().await;
        join_all(cluster.machines.iter().map(Machine::crash)).await;
        let stranger = cluster.node(3);
        stranger.wipe();
        stranger.start_alone().await.unwrap().shutdown().await;
        stranger.start(&cluster.settings).await.unwrap();

        let starts = [1, 2].map(|id| cluster.node(id).start(&cluster.settings));
        join_all(starts).await.into_iter().for_each(Result::unwrap);
        let error = stranger.log().failure().await.to_string();
        assert!(error.contains("has nodes 1, 2"), "{error}");
    });
}
