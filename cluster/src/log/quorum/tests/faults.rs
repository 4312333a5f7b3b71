use std::collections::BTreeSet;

use futures::future::join;

use super::*;
use crate::metadata::tests::{mirror, select};

#[test]
fn a_laggard_gets_the_snapshot_in_pieces_and_keeps_it_through_a_crash() {
    run(async {
        let cluster = Cluster::of(3, 3).await.patient().started().await;
        let (leader, others) = cluster.roles().await;
        let (log, laggard) = (leader.log(), others[0]);
        create(&log, 1).await;
        laggard.crash().await;
        for name in ["a", "b", "c"] {
            let long = select(name, &"x".repeat(500_000), "");
            log.propose(vec![mirror(name), long]).await.unwrap();
        }
        let missed = log.files.machine.last_applied();
        for number in 2..=12 {
            create(&log, number).await;
        }
        log.raft.trigger().snapshot().await.unwrap();
        until(|| log.raft.metrics().borrow().purged >= missed).await;
        assert!(log.files.machine.snapshot_bytes() > 1 << 20);

        for _ in 0..2 {
            laggard.start(&cluster.settings).await.unwrap();
            assert_eq!(laggard.log().image(), log.image());
            assert_eq!(laggard.log().take_delta().unwrap().topics.len(), 12);
            laggard.crash().await;
        }
    });
}

#[test]
fn a_leader_that_stops_has_a_successor_and_does_not_unseat_it_on_return() {
    run(async {
        let cluster = Cluster::of(3, 3).await.patient().started().await;
        let (old, others) = cluster.roles().await;
        let term = old.log().leads().unwrap();
        old.log().shutdown().await;
        // Its port now hangs, so only the hand-over can tell the others.
        old.relay.holds_calls.set(true);
        assert!(
            others
                .iter()
                .any(|it| it.quorum().vote().leader_id.term == term + 1)
        );
        old.stop().await;
        old.relay.holds_calls.set(false);
        let (new, _) = cluster.roles().await;
        old.start(&cluster.settings).await.unwrap();
        create(&old.log(), 1).await;
        assert_eq!(new.log().leads(), Some(term + 1));
    });
}

#[test]
fn a_voter_that_hears_no_leader_cannot_raise_the_term_while_the_others_do() {
    run(async {
        let cluster = Cluster::of(3, 3).await.patient().started().await;
        let (leader, others) = cluster.roles().await;
        let (vote, loner) = (leader.quorum().vote(), others[0]);
        loner.crash().await;
        // It restarts with short timeouts, and reaches only the other follower.
        let hasty = Cluster::of(0, 0).await.settings;
        let hasty = QuorumSettings {
            voters: cluster.settings.voters.clone(),
            request_timeout: Duration::from_millis(50),
            ..hasty
        };
        loner.relay.holds_calls.set(true);
        leader.relay.holds_calls.set(true);
        let heal = async {
            sleep(2 * hasty.fetch_timeout).await;
            loner.relay.holds_calls.set(false);
            leader.relay.holds_calls.set(false);
        };
        join(loner.start(&hasty), heal).await.0.unwrap();
        create(&loner.log(), 1).await;
        assert!(cluster.running().all(|it| it.quorum().vote() == vote));
    });
}

#[test]
fn a_proposal_applies_once_whether_its_answer_or_its_leader_is_lost() {
    run(async {
        let cluster = Cluster::of(3, 3).await.patient().started().await;
        let (leader, others) = cluster.roles().await;
        let log = others[0].log();
        create(&log, 1).await;

        leader.relay.holds_answers.set(true);
        assert_eq!(
            log.propose(numbered(2)).await.unwrap(),
            [Ok(Applied::Changed)]
        );
        leader.relay.holds_answers.set(false);

        // The first has reached only the leader's log, or only the followers' too. The second is on its way.
        others
            .iter()
            .for_each(|it| it.relay.holds_answers.set(true));
        let end = leader.log().files.store.last_id();
        let second = async {
            until(|| leader.log().files.store.last_id() > end).await;
            leader.relay.holds_calls.set(true);
            let crash = async {
                tokio::task::yield_now().await;
                leader.crash().await;
                leader.relay.holds_calls.set(false);
                others
                    .iter()
                    .for_each(|it| it.relay.holds_answers.set(false));
            };
            join(log.propose(numbered(4)), crash).await.0
        };
        let (first, second) = join(log.propose(numbered(3)), second).await;
        assert_eq!(
            [first.unwrap(), second.unwrap()],
            [(); 2].map(|()| vec![Ok(Applied::Changed)])
        );
        cluster.converge(4).await;
    });
}

#[test]
fn without_a_quorum_a_proposal_fails_and_says_whether_it_may_still_apply() {
    run(async {
        let cluster = Cluster::of(3, 3).await.started().await;
        let (leader, others) = cluster.roles().await;
        let log = leader.log();
        others.iter().for_each(|it| it.relay.holds_calls.set(true));
        let later = async {
            until(|| log.leads().is_none()).await;
            log.propose(numbered(2)).await
        };
        let crashes = async {
            tokio::task::yield_now().await;
            join_all(others.iter().map(|it| it.crash())).await
        };
        let (sent, (later, _)) = join(log.propose(numbered(1)), join(later, crashes)).await;
        assert!(matches!(sent, Err(LogError::Unknown { .. })), "{sent:?}");
        assert!(matches!(later, Err(LogError::NoQuorum { .. })), "{later:?}");
        assert!(later.unwrap_err().to_string().contains("nodes 1, 2, 3"));
        assert_eq!(log.describe().await.leader, None);

        others[0].relay.holds_calls.set(false);
        others[0].start(&cluster.settings).await.unwrap();
        create(&log, 3).await;
        assert!(log.image().topic("t1").is_some() && log.image().topic("t2").is_none());
    });
}

#[test]
fn a_full_disk_holds_back_only_its_own_node_be_it_a_follower_or_the_leader() {
    run(async {
        let cluster = Cluster::of(3, 3).await.patient().started().await;
        let mut topics = 0;
        for is_leader in [false, true] {
            let (leader, others) = cluster.roles().await;
            let full = if is_leader { leader } else { others[1] };
            full.disk.borrow().set_full(true);
            // Enough to use up what was set aside, and for the others to drop what it lacks.
            for _ in 0..40 {
                topics += 1;
                others[0].log().propose(numbered(topics)).await.unwrap();
            }
            assert!(full.log().image().topic_count() < topics as usize);
            full.disk.borrow().set_full(false);
            cluster.converge(topics as usize).await;
        }

        let log = cluster.node(1).log();
        cluster
            .running()
            .for_each(|it| it.disk.borrow().set_full(true));
        let huge = vec![mirror("m"), select("m", &"x".repeat(200_000), "")];
        let error = log.propose(huge).await.unwrap_err().to_string();
        assert!(error.contains("is full"), "{error}");
    });
}

/// Two nodes propose all the time, while the machines crash, stop, lose their disks and are cut off.
async fn storm(seed: u64) {
    let cluster = Cluster::of(4, 3).await.started().await;
    let (is_over, next) = (Cell::new(false), Cell::new(1));
    let (stored, refused) = (RefCell::new(BTreeSet::new()), RefCell::new(BTreeSet::new()));
    let propose = async |id| {
        while !is_over.get() {
            sleep(Duration::from_millis(5)).await;
            let Some(log) = cluster.node(id).log.borrow().clone() else {
                continue;
            };
            let number = next.replace(next.get() + 1);
            match log.propose(numbered(number)).await {
                Ok(outcomes) => {
                    assert_eq!(outcomes, [Ok(Applied::Changed)], "seed {seed}");
                    stored.borrow_mut().insert(number);
                }
                Err(LogError::NoQuorum { .. }) => _ = refused.borrow_mut().insert(number),
                Err(_) => {}
            }
        }
    };
    let progress = async || {
        let before = stored.borrow().len();
        until(|| stored.borrow().len() > before + 5).await;
    };
    let faults = async {
        let mut rng = fastrand::Rng::with_seed(seed);
        for _ in 0..8 {
            let victim = match rng.bool() {
                true => cluster.roles().await.0,
                false => cluster.node(rng.i32(1..=4)),
            };
            let fault = rng.u8(..5);
            match fault {
                0 => victim.relay.holds_calls.set(true),
                1 => victim.stop().await,
                _ => victim.crash().await,
            }
            if fault == 2 {
                victim.wipe();
            }
            if rng.bool() && fault != 0 {
                progress().await;
            } else {
                sleep(Duration::from_millis(rng.u64(..500))).await;
            }
            victim.relay.holds_calls.set(false);
            if fault != 0 {
                victim.start(&cluster.settings).await.unwrap();
            }
        }
        progress().await;
        is_over.set(true);
    };
    join(faults, join_all([1, 4].map(&propose))).await;
    let log = cluster.node(2).log();
    create(&log, 1 << 40).await;
    let image = log.image();
    let has = |number: &u128| image.topic(&format!("t{number}")).is_some();
    assert!(stored.borrow().iter().all(has), "seed {seed}");
    assert!(!refused.borrow().iter().any(has), "seed {seed}");
    until(|| cluster.running().all(|it| it.log().image() == log.image())).await;
    assert_eq!(log.voters(), [1, 2, 3].map(NodeId));
}

#[test]
fn no_storm_of_faults_loses_a_change_or_applies_one_twice() {
    let is_full = std::env::var_os("DOPPEL_FULL_TESTS").is_some_and(|it| !it.is_empty());
    for seed in 0..if is_full { 40 } else { 1 } {
        run(storm(seed));
    }
}
