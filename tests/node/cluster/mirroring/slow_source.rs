use doppel_runtime::limits::POOL_MIN_BYTES;
use kafka_protocol::messages::ApiKey;

use super::*;
use crate::proxy::{ProxiedSource, Verdict};

#[test]
fn a_source_that_stalls_inside_a_batch_larger_than_the_pool_holds_up_no_follower() {
    let source = ProxiedSource::start();
    let mut wire = source.node.wire();
    wire.create_configured("slow", 1, &[("max.message.bytes", "100000000")]);
    let cluster = cluster_with(|node| {
        node.set("shards", 1)
            .set("shard.memory.bytes", POOL_MIN_BYTES)
    });
    cluster[1].mirror("dr", &source.address, "slow");
    place(&cluster, "slow", &[2]);
    cluster.create_on("t", &[&[1, 2]], &[("min.insync.replicas", "2")]);
    write(&cluster[1], "t", "first");

    source.tamper(|frame| {
        let is_large = frame.api_key == ApiKey::Fetch as i16 && frame.bytes.len() > POOL_MIN_BYTES;
        if is_large {
            frame.bytes.truncate(frame.bytes.len() - 1000);
        }
        if is_large {
            Verdict::Changed
        } else {
            Verdict::Untouched
        }
    });
    wire.append("slow", 0, &batch::plain(&[vec![7; 2 * POOL_MIN_BYTES]]));
    eventually("the source has stalled", || {
        ensure!(source.changed_frames() > 0);
        Ok(())
    });
    let mut producer = cluster[1].wire();
    for _ in 0..20 {
        producer.append("t", 0, &batch::plain(&[vec![7; 500_000]]));
    }
    // The mirror is still in that one answer.
    assert_eq!(
        (source.changed_frames(), source.spoilt_connections_ended()),
        (1, 0)
    );
}
