//! Reading a Fetch response from memory with the streaming reader, for each of 1,000 partitions
//! with one small batch.

mod batches;

use std::hint::black_box;
use std::time::Duration;

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use doppel_net::{FetchReply, PartitionReply, TopicReply, encode_fetch_response};
use doppel_replica::fetcher::{Expected, ReadBuffer, Response, ResponseError};
use futures::FutureExt;

const PARTITIONS: i32 = 1000;

async fn count_partitions(
    mut frame: &[u8],
    buffer: &mut ReadBuffer,
    version: i16,
) -> Result<i32, ResponseError> {
    let expected = Expected {
        is_encrypted: false,
        version,
        correlation_id: 1,
        max_bytes: frame.len(),
        silence_limit: Duration::MAX,
    };
    let (mut response, mut count) = (Response::open(&mut frame, buffer, expected).await?, 0);
    while response.next_partition().await?.is_some() {
        black_box(response.peek_records(usize::MAX).await?);
        response.end_partition().await?;
        count += 1;
    }
    Ok(count)
}

fn parse(criterion: &mut Criterion) {
    let records = batches::batches(1, 200);
    let partition = |index| PartitionReply {
        index,
        records: vec![records.clone()],
        ..PartitionReply::default()
    };
    let topic = TopicReply {
        name: "bench".to_owned(),
        partitions: (0..PARTITIONS).map(partition).collect(),
        ..TopicReply::default()
    };
    let reply = FetchReply {
        topics: vec![topic],
        ..FetchReply::default()
    };
    let mut group = criterion.benchmark_group("fetch_parse");
    group.throughput(Throughput::Elements(PARTITIONS as u64));
    for version in [10, 18] {
        let frame = encode_fetch_response(1, version, &reply).concat();
        let mut buffer = ReadBuffer::default();
        group.bench_function(BenchmarkId::new("version", version), |bencher| {
            bencher.iter(|| {
                let counted = count_partitions(&frame, &mut buffer, version).now_or_never();
                assert!(matches!(counted, Some(Ok(PARTITIONS))));
            });
        });
    }
}

criterion_group!(benches, parse);
criterion_main!(benches);
