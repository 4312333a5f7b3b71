//! Appending to a log on the real disk, up to and including the sync. Small batches take the
//! journal's path and large ones the segment's. The data goes under `target/tmp`.

mod batches;

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use criterion::{
    BenchmarkId, Criterion, SamplingMode, Throughput, criterion_group, criterion_main,
};
use doppel_runtime::{Pool, ShardDisk, ShardId, ShardOptions, run_shard, yield_if_needed};
use doppel_storage::batch::{self, HEADER_BYTES};
use doppel_storage::{Log, LogConfig, Past, StorageError, Store, StoreOptions, replay_journals};

const POOL_BYTES: usize = 64 << 20;
/// What one iteration appends, to a new log.
const LOG_BYTES: usize = 32 << 20;

async fn fill_log(bytes: &Bytes) -> Result<Duration, StorageError> {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).expect("target/tmp is writable");
    let store = Store::start(StoreOptions {
        disk: Rc::new(ShardDisk),
        root: folder.path().to_owned(),
        synced_points: Arc::new(replay_journals(&ShardDisk, folder.path()).await?),
        shard: ShardId(0),
        pool: Pool::new(POOL_BYTES),
        descriptors: 64,
        write_queue_bytes: 1 << 20,
        live_writes: Default::default(),
    });
    let config = LogConfig::default();
    let log = Log::open(&store, "bench", 0, config, Past::Fileless).await?;
    let mut checked = batch::check(bytes).expect("it is sound");

    let began = Instant::now();
    for _ in 0..LOG_BYTES / bytes.len() {
        checked.header.base_offset = log.end_offset();
        log.append(
            &[&checked.header.encode(), &bytes[HEADER_BYTES..]],
            &[checked],
        )
        .await?;
        yield_if_needed().await;
    }
    log.sync().await?;
    let elapsed = began.elapsed();
    store.close().await?;
    Ok(elapsed)
}

fn append(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("append");
    group.sample_size(10).sampling_mode(SamplingMode::Flat);
    let options = ShardOptions {
        cpu: None,
        pool_bytes: POOL_BYTES,
    };
    for batch_bytes in [1 << 10, 16 << 10, 512 << 10] {
        let bytes = batches::batches(1, batch_bytes);
        group.throughput(Throughput::Bytes(
            (LOG_BYTES - LOG_BYTES % bytes.len()) as u64,
        ));
        group.bench_function(BenchmarkId::from_parameter(batch_bytes), |bencher| {
            bencher.iter_custom(|iterations| {
                let all = async {
                    let mut total = Duration::ZERO;
                    for _ in 0..iterations {
                        total += fill_log(&bytes).await.expect("the disk works");
                    }
                    total
                };
                run_shard(options, all).expect("io_uring works")
            });
        });
    }
}

criterion_group!(benches, append);
criterion_main!(benches);
