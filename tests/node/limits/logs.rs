//! What a log and a shard keep.

use std::fs;

use anyhow::ensure;
use doppel_runtime::limits::*;
use kafka_protocol::messages::ProduceRequest;

use super::*;
use crate::protocol::retention::keyed::{keyed, now_ms};
use crate::rig::batch::{self, Stamp};
use crate::rig::calls::*;
use crate::rig::eventually;

fn segments(node: &Doppel, topic: &str) -> usize {
    let files = fs::read_dir(node.data_dir().join(format!("{topic}-0"))).unwrap();
    let names = files.map(|it| it.unwrap().file_name().into_string().unwrap());
    names.filter(|it| it.ends_with(".log")).count()
}

#[test]
#[ignore = "writes 65,537 batches"]
fn a_partition_remembers_its_producers_and_then_forgets_a_quarter() {
    let mut node = Capped::at(256);
    node.wire().create_topic("t", 1);
    let write = |node: &Doppel, ids: &[usize]| {
        let mut wire = node.wire();
        for some in ids.chunks(PIPELINED_REQUESTS) {
            for &id in some {
                let (producer_id, epoch, sequence) = (id as i64, 0, 0);
                let batch = batch::stamped(
                    Stamp {
                        producer_id,
                        epoch,
                        sequence,
                    },
                    &["v"],
                );
                wire.send(PRODUCE_VERSION, &produce_request("t", [(0, batch)]));
            }
            for _ in some {
                let response = wire.receive::<ProduceRequest>(PRODUCE_VERSION).unwrap();
                assert_eq!(response.responses[0].partition_responses[0].error_code, 0);
            }
        }
    };
    let known = |node: &Doppel| {
        let producers = node.wire().producers("t", 0).active_producers;
        let ids = producers.iter().map(|it| it.producer_id.0 as usize);
        (ids.min().unwrap(), producers.len())
    };
    write(&node, &Vec::from_iter(0..PRODUCERS));
    node.crash_and_restart();
    assert_eq!(known(&node), (0, PRODUCERS));
    write(&node, &[PRODUCERS]);
    assert_eq!(known(&node), (PRODUCERS / 4, PRODUCERS / 4 * 3 + 1));
}

#[test]
#[ignore = "makes 2,000 segments"]
fn compaction_merges_so_many_segments_and_a_shard_keeps_few_of_them_open() {
    const FILES: usize = 400;
    let mut node = Capped::with(256, |node| {
        let node = node
            .open_files(FILES as u64)
            .set("log.cleaner.enable", false);
        node.set("log.cleaner.backoff.ms", 10)
            .set("log.initial.task.delay.ms", 0)
    });
    let mut wire = node.wire();
    let sealed = [MERGED_SEGMENTS, MERGED_SEGMENTS + 1];
    for count in sealed {
        // Each batch is too late for the segment before it.
        let (topic, first_ms) = (count.to_string(), now_ms() - 1_000_000);
        wire.create_configured(
            &topic,
            1,
            &[("cleanup.policy", "compact"), ("segment.ms", "1")],
        );
        for number in 0..=count as i64 {
            wire.append(
                &topic,
                0,
                &keyed(first_ms + 10 * number, &format!("{number}=v")),
            );
        }
        (0..=count as i64)
            .for_each(|it| assert_eq!(batches(&wire.fetch(&topic, 0, it))[0].base_offset(), it));
    }
    let maps = fs::read_to_string(format!("/proc/{}/maps", node.pid())).unwrap();
    assert_eq!(maps.matches(".seek").count(), MAPPED_INDEXES);
    let open = fs::read_dir(format!("/proc/{}/fd", node.pid())).unwrap();
    let paths = open.filter_map(|it| fs::read_link(it.ok()?.path()).ok());
    let open = paths.filter(|it| it.starts_with(node.data_dir())).count();
    assert!((1..=FILES / 2).contains(&open), "{open}");

    node.set("log.cleaner.enable", true);
    node.crash_and_restart();
    for (count, merged) in sealed.into_iter().zip([1, 2]) {
        let topic = count.to_string();
        eventually("the segments are merged", || {
            let found = segments(&node, &topic);
            ensure!(found == merged + 1, "{found}");
            Ok(())
        });
        assert_eq!(node.wire().log(&topic, 0).len(), count + 1);
    }
}

#[test]
#[ignore = "moves hundreds of megabytes"]
fn small_appends_and_reads_of_several_times_the_cap_pass_through_a_shard() {
    const PARTITIONS: i32 = 400;
    const ROUNDS: usize = 64;
    let (node, batch) = (Capped::at(160), batch::plain(&[vec![7; 16 * 1024]]));
    let mut wire = node.wire();
    wire.create_topic("t", PARTITIONS);
    for _ in 0..ROUNDS {
        wire.append_to_all("t", PARTITIONS, &batch);
        // A checkpoint may still be ending the file before.
        let files = fs::read_dir(node.data_dir().join("journal")).unwrap();
        let bytes: u64 = files
            .filter_map(|it| Some(it.ok()?.metadata().ok()?.len()))
            .sum();
        assert!(bytes <= 3 * JOURNAL_BYTES as u64, "{bytes}");
    }
    (0..PARTITIONS).for_each(|it| assert_eq!(wire.log("t", it).len(), ROUNDS));
}
