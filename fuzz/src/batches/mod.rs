//! Record batches: the checker, the records and their codecs, and what Produce makes of a batch.

pub mod forge;
mod produce;

use bytes::Bytes;
use doppel_runtime::Offset;
use doppel_storage::batch::{
    self, BatchError, Checked, Checker, Codec, HEADER_BYTES, Header, RawRecord, RawRecords,
};
use kafka_protocol::records::RecordBatchDecoder;

use crate::input::{Chopped, Sizes, WHOLE, join, pieces};
use crate::{Part, holding_at_most};

pub const PARTS: &[Part] = &[
    Part::new(run_seeds, check_run),
    Part::new(forge::drafts, check_records),
    Part::new(codec_seeds, check_codec),
    Part::new(produce::seeds, produce::check),
];

/// Far below the real limit, which would take a second to reach.
const PLAIN_BYTES: usize = 1 << 20;

fn run_seeds() -> Vec<Vec<u8>> {
    vec![[vec![1, 16, 61, 5], join(forge::drafts())].concat()]
}

/// The read sizes, then batches. The checker must find in any pieces what is found in each whole batch.
fn check_run(input: &[u8]) -> bool {
    let Some((&sizes, drafts)) = input.split_first_chunk() else {
        return false;
    };
    let run = Vec::from_iter(pieces(drafts).into_iter().map(forge::finish)).concat();
    let (checked, outcome) = feed(&run, WHOLE);
    assert_eq!(feed(&run, sizes), (checked.clone(), outcome.clone()));

    let (mut rest, mut next) = (&run[..], Offset(0));
    for found in &checked {
        assert_eq!(batch::check(rest).as_ref(), Ok(found));
        assert!(found.header.base_offset >= next);
        (rest, next) = (&rest[found.header.size..], found.header.next_offset());
    }
    match (&outcome, batch::check(rest)) {
        (Ok(missing), Err(BatchError::Truncated)) => assert_eq!(*missing == 0, rest.is_empty()),
        (Err(BatchError::OutOfOrder { .. }), _) => {
            assert!(Header::parse(rest).unwrap().base_offset < next)
        }
        (Err(error), alone) => assert_eq!(alone.as_ref(), Err(error)),
        (Ok(_), alone) => panic!("the checker waits, where the batch alone gives {alone:?}"),
    }
    outcome == Ok(0)
}

/// The batches, and the bytes that are missing of the next.
fn feed(run: &[u8], sizes: Sizes) -> (Vec<Checked>, Result<usize, BatchError>) {
    let (mut stream, mut checker) = (Chopped::new(run, sizes), Checker::new(Offset(0)));
    let mut checked = Vec::new();
    while !stream.rest.is_empty() {
        if let Err(error) = checker.feed(stream.take(usize::MAX), &mut checked) {
            return (checked, Err(error));
        }
    }
    (checked, Ok(checker.missing()))
}

/// Records that doppel reads are those that `kafka-protocol` reads, and are the same once written again.
fn check_records(draft: &[u8]) -> bool {
    let bytes = Bytes::from(forge::finish(draft));
    let Ok(Checked { header, .. }) = batch::check(&bytes) else {
        return false;
    };
    let Some(plain) = plain_records(&header, &bytes) else {
        return false;
    };
    let read = batch::records(&bytes).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let Ok(ours) = read else {
        return false;
    };
    let raw = Vec::from_iter(RawRecords { rest: &plain });
    assert_eq!([ours.len(), raw.len()], [header.record_count as usize; 2]);
    for record in &raw {
        let mut written = Vec::new();
        record.write(&mut written);
        let again = RawRecord::parse(&written).expect("what is written can be read");
        let [before, after] =
            [record, &again].map(|it| (it.timestamp_delta, it.offset_delta, it.key, it.value));
        assert_eq!((before, again.encoded), (after, &written[..]));
    }

    // Java's sums wrap, and those of `kafka-protocol` panic.
    let fits = |it: &RawRecord| {
        let offset = header.base_offset.0.checked_add(it.offset_delta.into());
        offset.and(header.base_timestamp.checked_add(it.timestamp_delta))
    };
    let unpack = Some(|_: &mut Bytes, _| Ok(plain.clone()));
    if raw.iter().all(|it| fits(it).is_some())
        && let Ok(theirs) =
            RecordBatchDecoder::decode_with_custom_compression(&mut bytes.clone(), unpack)
    {
        assert_eq!(ours.len(), theirs.records.len());
        for (ours, theirs) in ours.iter().zip(theirs.records) {
            let found = (ours.offset.0, &ours.key, &ours.value);
            assert_eq!(found, (theirs.offset, &theirs.key, &theirs.value));
            assert!(header.has_append_time() || ours.timestamp == theirs.timestamp);
            for (key, value) in theirs.headers {
                let last = ours.headers().filter(|it| it.0 == key.as_bytes()).last();
                assert_eq!(last.map(|it| it.1), Some(value));
            }
        }
    }
    true
}

/// `None` unless they decompress to little.
pub fn plain_records(header: &Header, batch: &Bytes) -> Option<Bytes> {
    let body = batch.slice(HEADER_BYTES..header.size);
    if body.is_empty() {
        return Some(body);
    }
    header.codec()?.decompress_within(body, PLAIN_BYTES).ok()?
}

fn codec_seeds() -> Vec<Vec<u8>> {
    let plain = b"a record, a record, and one more record".repeat(9);
    let seed = |codec: Codec| [vec![codec as u8], codec.compress_at(plain.clone(), None)].concat();
    Codec::ALL.map(seed).into()
}

/// The codec, then its stream. It holds little more than its limit, and gives back what it compresses.
fn check_codec(input: &[u8]) -> bool {
    let Some((&codec, packed)) = input.split_first() else {
        return false;
    };
    let codec = Codec::ALL[usize::from(codec) % Codec::ALL.len()];
    // LZ4's decoder has three blocks, of up to 8 MiB.
    let unpack = |packed: Vec<u8>, limit| {
        holding_at_most(4 * PLAIN_BYTES + (25 << 20), || {
            codec.decompress_within(packed.into(), limit)
        })
    };
    let again = unpack(codec.compress_at(packed.to_vec(), Some(1)), packed.len());
    assert_eq!(again.unwrap().as_deref(), Some(packed));
    let Ok(Some(plain)) = unpack(packed.to_vec(), PLAIN_BYTES) else {
        return false;
    };
    if codec != Codec::None && !plain.is_empty() {
        assert!(matches!(unpack(packed.to_vec(), plain.len() - 1), Ok(None)));
    }
    true
}
