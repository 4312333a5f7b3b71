//! Checking bounds, order and CRC over 2 MiB of batches, fed a buffer at a time.

mod batches;

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use doppel_runtime::Offset;
use doppel_runtime::limits::BUFFER_BYTES;
use doppel_storage::batch::Checker;

fn check(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("batch_check");
    for batch_bytes in [256, 16 << 10, 512 << 10] {
        let count = (2 << 20) / batch_bytes;
        let bytes = batches::batches(count, batch_bytes);
        group.throughput(Throughput::Bytes(bytes.len() as u64));
        group.bench_function(BenchmarkId::from_parameter(batch_bytes), |bencher| {
            bencher.iter(|| {
                let (mut checker, mut checked) = (Checker::new(Offset(0)), Vec::new());
                for piece in black_box(&bytes).chunks(BUFFER_BYTES) {
                    checker.feed(piece, &mut checked).expect("they are sound");
                }
                assert_eq!(checked.len(), count);
            });
        });
    }
}

criterion_group!(benches, check);
criterion_main!(benches);
