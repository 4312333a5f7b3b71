//! The metrics of the shards, the disks, the process and single partitions.

use doppel_mirror::PartitionLag;
use doppel_net::admin::PartitionState;
use doppel_runtime::process_cpu_time;

use super::exposition::Kind::{Counter, Gauge, Histogram};
use super::exposition::{Number, Samples};
use super::mirrors::millis;
use super::{Metric, Reading, metric};
use crate::shard::figures::{LogFigures, ShardFigures};

const SHARD: &[&str] = &["shard"];
const FOLDER: &[&str] = &["log_dir"];
const LOG: &[&str] = &["topic", "partition"];
const MIRRORED: &[&str] = &["mirror", "topic", "partition"];

fn shards(all: &Reading) -> impl Iterator<Item = (String, &ShardFigures)> {
    (all.shards.iter().enumerate()).map(|(id, shard)| (id.to_string(), shard))
}

fn each_shard<N: Number>(all: &Reading, out: &mut Samples<'_>, value: impl Fn(&ShardFigures) -> N) {
    shards(all).for_each(|(id, shard)| out.put(&[&id], value(shard)));
}

fn each_log<N: Number>(all: &Reading, out: &mut Samples<'_>, value: impl Fn(&LogFigures) -> N) {
    for logs in all
        .shards
        .iter()
        .flat_map(|it| it.logs.chunk_by(|a, b| a.topic == b.topic))
    {
        out.put_partitions(
            &[&logs[0].topic],
            logs.iter().map(|it| (it.index, value(it))),
        );
    }
}

fn mirrored(all: &Reading) -> impl Iterator<Item = (&str, &PartitionLag)> {
    let mirrors = all.mirrors.iter();
    mirrors.flat_map(|(name, figures, _)| figures.partitions.iter().map(move |it| (&**name, it)))
}

fn each_lag<N: Number>(all: &Reading, out: &mut Samples<'_>, value: impl Fn(&PartitionLag) -> N) {
    for (mirror, figures, _) in &all.mirrors {
        for lags in figures.partitions.chunk_by(|a, b| a.topic == b.topic) {
            out.put_partitions(
                &[mirror, &lags[0].topic],
                lags.iter().map(|it| (it.index, value(it))),
            );
        }
    }
}

fn resident_bytes() -> Option<usize> {
    let pages = std::fs::read_to_string("/proc/self/statm").ok()?;
    Some(pages.split(' ').nth(1)?.parse::<usize>().ok()? * rustix::param::page_size())
}

#[rustfmt::skip]
pub(super) const NODE: &[Metric] = &[
    metric(Gauge, "doppel_node_info", &["version", "cluster_id", "node_id"],
        "Always 1.",
        |all, out| {
            let (cluster, id) = (&all.node.folders.cluster_id, all.node.id().to_string());
            out.put(&[env!("CARGO_PKG_VERSION"), cluster, &id], true);
        }),
    metric(Gauge, "doppel_ready", &[],
        "1 if `/readyz` would succeed, else 0.",
        |all, out| out.put(&[], all.is_ready)),
    metric(Counter, "doppel_process_cpu_seconds_total", &[],
        "The CPU time of all threads, io_uring's workers included.",
        |_, out| out.put(&[], process_cpu_time(std::process::id()).ok())),
    metric(Gauge, "doppel_process_resident_bytes", &[],
        "The process's resident memory.",
        |_, out| out.put(&[], resident_bytes())),
    metric(Counter, "doppel_shard_cpu_seconds_total", SHARD,
        "The CPU time of a shard's thread. Its rate is the shard's load, from 0 to 1.",
        |all, out| each_shard(all, out, |it| it.work.cpu_time)),
    metric(Gauge, "doppel_shard_replicas", SHARD,
        "The replicas that it holds, as leader or follower.",
        |all, out| each_shard(all, out, |it| it.work.replicas)),
    metric(Gauge, "doppel_shard_pool_bytes", SHARD,
        "The size of its buffer pool.",
        |all, out| each_shard(all, out, |it| it.work.pool_bytes)),
    metric(Gauge, "doppel_shard_pool_used_bytes", SHARD,
        "What is taken of that. The tail cache fills what is free, so a full pool is no trouble.",
        |all, out| each_shard(all, out, |it| it.work.pool_used_bytes)),
    metric(Counter, "doppel_shard_mirrored_bytes_total", SHARD,
        "The bytes that it has stored for mirrors.",
        |all, out| each_shard(all, out, |it| it.work.mirrored_bytes)),
    metric(Counter, "doppel_shard_copied_bytes_total", SHARD,
        "The bytes of records that it has copied in user space on their way to the disk.",
        |all, out| each_shard(all, out, |it| it.work.copied_bytes)),
    metric(Histogram, "doppel_disk_write_duration_seconds", SHARD,
        "From a shard's write to a file until it sees the write complete.",
        |all, out| shards(all).for_each(|(id, it)| out.put_histogram(&[&id], &it.writes))),
    metric(Histogram, "doppel_disk_sync_duration_seconds", SHARD,
        "The same for `fdatasync`.",
        |all, out| shards(all).for_each(|(id, it)| out.put_histogram(&[&id], &it.syncs))),
    metric(Gauge, "doppel_log_dir_writable", FOLDER,
        "0 while a data folder's disk is full, or once a journal in it has failed, else 1.",
        |all, out| for (number, path) in all.node.folders.paths.iter().enumerate() {
            out.put(&[&path.to_string_lossy()], all.shards.iter().all(|it| it.takes_writes[number]));
        }),
    metric(Gauge, "doppel_log_dir_size_bytes", FOLDER,
        "The size of its file system.",
        |all, out| all.disks.iter().for_each(|(path, disk)| out.put(&[path], disk.size_bytes))),
    metric(Gauge, "doppel_log_dir_free_bytes", FOLDER,
        "What is free there.",
        |all, out| all.disks.iter().for_each(|(path, disk)| out.put(&[path], disk.free_bytes))),
];

#[rustfmt::skip]
pub(super) const PARTITIONS: &[Metric] = &[
    metric(Gauge, "doppel_mirror_partition_lag_records", MIRRORED,
        "The lag of a mirrored partition that has not stopped. NaN while it is unknown.",
        |all, out| each_lag(all, out, |it| it.lag)),
    metric(Gauge, "doppel_mirror_partition_lag_seconds", MIRRORED,
        "The time since it was known to hold all of its source's records.",
        |all, out| each_lag(all, out, |it| it.lag_ms.map(millis))),
    metric(Gauge, "doppel_mirror_partition_state", &["mirror", "topic", "partition", "state"],
        "1 for each partition that is neither `MIRRORING` nor `STOPPED`.",
        |all, out| for (mirror, it) in mirrored(all).filter(|it| it.1.state != PartitionState::Mirroring) {
            out.put(&[mirror, &it.topic, &it.index.to_string(), it.state.name()], true);
        }),
    metric(Gauge, "doppel_log_end_offset", LOG,
        "Where this node's replica of any partition ends.",
        |all, out| each_log(all, out, |it| it.end.0)),
    metric(Gauge, "doppel_log_size_bytes", LOG,
        "The bytes of its batches.",
        |all, out| each_log(all, out, |it| it.bytes)),
];
