//! Finding a random offset in the index of a full 1 GiB segment.

mod batches;

use criterion::{Criterion, criterion_group, criterion_main};
use doppel_runtime::Offset;
use doppel_storage::Index;
use doppel_storage::batch::Header;

fn look_up(criterion: &mut Criterion) {
    let mut header = Header::parse(&batches::batches(1, 16 << 10)).expect("it is sound");
    let count = (1 << 30) / header.size as i64;
    let mut index = Index::default();
    for batch in 0..count {
        header.base_offset = Offset(batch);
        index.note(&header, batch as u64 * header.size as u64);
    }
    let mut rng = fastrand::Rng::with_seed(1);
    criterion.bench_function("index_lookup", |bencher| {
        bencher.iter(|| index.position_before(Offset(rng.i64(0..count))));
    });
}

criterion_group!(benches, look_up);
criterion_main!(benches);
