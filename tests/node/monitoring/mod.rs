//! Metrics, health checks and logs. Prometheus and the page in a browser are in tests/kafka.

mod health;
mod logs;
mod metrics;

use crate::mirroring::source_with;
use crate::rig::Doppel;

/// A source whose topic `orders` has three records in each of two partitions, and its mirror `dr`.
fn watched_pair() -> (Doppel, Doppel) {
    let source = source_with(&["orders"]);
    let doppel = Doppel::start_with(|it| it.http().set("mirror.metadata.refresh.interval.ms", 300));
    doppel.mirror("dr", source.address(), "orders");
    doppel.wait_for_end("dr", 3);
    (source, doppel)
}
