//! Coordinators and their partitions together, on a disk that loses power or fills up.

mod bench;
mod writer;

use std::rc::Rc;
use std::time::Duration;

use doppel_coordinator::transaction::{TransactionCoordinator, Version};
use doppel_runtime::{Network, ShardNetwork, SimDisk};
use doppel_storage::Store;
use futures::future::{join, join_all};
use kafka_protocol::ResponseError::CoordinatorNotAvailable;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::{GroupId, JoinGroupRequest};

use self::bench::{Machine, call, until};
use self::writer::{Answer, Writer};
use crate::shard::Shard;
use crate::shard::hosting::Intent;

const POWER_LOSSES: usize = 4;

/// A writer, and what it has been told.
struct Model {
    writer: Writer,
    committed: Vec<i64>,
    /// Its commit was asked for, and not answered.
    in_doubt: Option<i64>,
    last_number: i64,
    seed: u64,
}

impl Model {
    async fn check(&mut self, shard: &Rc<Shard>) -> Answer {
        let (writer, seed) = (&mut self.writer, self.seed);
        writer.init(shard).await?;
        let found = [writer.read(shard, 0).await?, writer.read(shard, 1).await?];
        let doubted = self.in_doubt.take();
        self.committed
            .extend(doubted.filter(|it| found[0].committed.contains(it)));
        for found in found {
            assert_eq!(found.committed, self.committed, "seed {seed}");
            assert_eq!(found.open, [0; 0], "seed {seed}");
        }
        let last = self.committed.last().copied().unwrap_or(-1);
        assert_eq!(writer.offset(shard).await?, last, "seed {seed}");
        Ok(())
    }

    async fn work(&mut self, shard: &Rc<Shard>) -> Answer {
        self.check(shard).await?;
        loop {
            self.last_number += 1;
            self.writer.write(shard, self.last_number).await?;
            self.in_doubt = Some(self.last_number).filter(|number| number % 3 != 0);
            self.writer.end(shard, self.in_doubt.is_some()).await?;
            self.committed.extend(self.in_doubt.take());
        }
    }
}

/// The shard's turns follow the clock, so a seed may need several runs to fail again.
#[test]
fn a_power_loss_leaves_a_transaction_whole_or_absent_and_keeps_each_answered_commit() {
    let is_full = std::env::var_os("DOPPEL_FULL_TESTS").is_some_and(|it| !it.is_empty());
    let mut commits = 0;
    for seed in 0..if is_full { 300 } else { 20 } {
        let (mut machine, mut rng) = (Machine::new(seed), fastrand::Rng::with_seed(seed));
        let protocols = [(1, Version::Classic), (2, Version::EpochBump)];
        let mut models = protocols.map(|(id, protocol)| Model {
            writer: Writer::new(id, protocol),
            committed: Vec::new(),
            in_doubt: None,
            last_number: 0,
            seed,
        });
        for _ in 0..POWER_LOSSES {
            machine.run(async |shard: &Rc<Shard>, disk: &SimDisk| {
                disk.halt_after(rng.u64(..400));
                let work = async |model: &mut Model| {
                    let ended = model.work(shard).await;
                    assert!(disk.is_halted(), "seed {seed}: {ended:?}");
                };
                join_all(models.iter_mut().map(work)).await;
            });
        }
        machine.run(async |shard: &Rc<Shard>, _: &SimDisk| {
            for model in &mut models {
                assert_eq!(model.check(shard).await, Ok(()), "seed {seed}");
                commits += model.committed.len();
            }
        });
    }
    assert!(commits > 100, "{commits}");
}

#[test]
fn a_commit_that_waits_for_room_while_its_coordinator_is_loaded_again_is_finished_once() {
    let (mut machine, mut writer) = (Machine::new(0), Writer::new(1, Version::Classic));
    machine.run(async |shard: &Rc<Shard>, _: &SimDisk| {
        writer.init(shard).await.unwrap();
        writer.write(shard, 1).await.unwrap();
    });
    machine.run(async |shard: &Rc<Shard>, disk: &SimDisk| {
        // A journal's first write needs a new file.
        disk.set_full(true);
        let trouble = async {
            until(|| shard.check_disk().is_err()).await;
            let refused = Writer::new(2, Version::Classic).init(shard).await;
            assert_eq!(refused, Err(CoordinatorNotAvailable));
            let id = shard.coordinators::<TransactionCoordinator>()[0];
            let host = shard.host::<TransactionCoordinator>(id);
            let reload = async {
                let nothing = |_: &mut TransactionCoordinator, _| ();
                while shard.coordinate(id, Intent::Any, nothing).await.is_err() {
                    ShardNetwork::sleep(Duration::from_millis(10)).await;
                }
            };
            let make_room = async {
                until(|| host.loads.get() > 1).await;
                disk.set_full(false);
                shard.stores.iter().for_each(Store::tick);
            };
            join(reload, make_room).await;
        };
        assert_eq!(join(writer.end(shard, true), trouble).await.0, Ok(()));
        writer.init(shard).await.unwrap();
        let found = writer.read(shard, 0).await.unwrap();
        assert_eq!((found.committed, found.markers), (vec![1], 1));
    });
}

#[test]
fn a_timer_needs_no_tick_even_if_it_is_set_behind_a_later_one() {
    Machine::new(0).run(async |shard: &Rc<Shard>, _: &SimDisk| {
        for group in ["first", "second"] {
            let protocol = JoinGroupRequestProtocol::default().with_name("any".into());
            let request = JoinGroupRequest::default()
                .with_group_id(GroupId(group.into()))
                .with_session_timeout_ms(600_000)
                .with_rebalance_timeout_ms(600_000)
                .with_protocol_type("any".into())
                .with_protocols(vec![protocol]);
            assert_eq!(call(shard, 3, request).await.generation_id, 1);
        }
    });
}
