//! A draft is a byte of flags and a batch. It is mended after mutation, so that it gets past the checks
//! of its length and its CRC, and so that records can be mutated under a codec.

use doppel_runtime::{LeaderEpoch, Offset, ProducerId};
use doppel_storage::batch::{Builder, Codec, Control, HEADER_BYTES, Header};

const MEND_LENGTH: u8 = 1;
const MEND_CRC: u8 = 2;
/// With the codec that its header names.
const COMPRESS: u8 = 4;

const LENGTH: std::ops::Range<usize> = 8..12;
const CRC: std::ops::Range<usize> = 17..21;
const CODEC_AT: usize = 22;

pub fn finish(draft: &[u8]) -> Vec<u8> {
    let (flags, mut batch) = match draft.split_first() {
        Some((&flags, batch)) if batch.len() >= HEADER_BYTES => (flags, batch.to_vec()),
        Some((_, batch)) => return batch.to_vec(),
        None => return Vec::new(),
    };
    let codec = Codec::ALL.get(usize::from(batch[CODEC_AT] & 7));
    if let Some(codec) = codec.filter(|_| flags & COMPRESS != 0) {
        let body = codec.compress_at(batch.split_off(HEADER_BYTES), Some(1));
        batch.extend(body);
    }
    if flags & MEND_LENGTH != 0 {
        let length = (batch.len() - LENGTH.end) as u32;
        batch[LENGTH].copy_from_slice(&length.to_be_bytes());
    }
    if flags & MEND_CRC != 0 {
        mend_crc(&mut batch);
    }
    batch
}

fn mend_crc(batch: &mut [u8]) {
    let crc = crc32c::crc32c(&batch[CRC.end..]);
    batch[CRC].copy_from_slice(&crc.to_be_bytes());
}

/// Mends each batch of a segment, as far as their lengths lead.
pub fn mend_crcs(mut segment: &mut [u8]) {
    while let Some(size) = segment.first_chunk().map(|it| Header::unchecked(it).size)
        && size >= HEADER_BYTES
        && let Some(batch) = segment.split_off_mut(..size)
    {
        mend_crc(batch);
    }
}

pub fn draft(batch: &[u8], codec: Codec) -> Vec<u8> {
    let mut draft = [&[MEND_LENGTH | MEND_CRC | COMPRESS], batch].concat();
    draft[1 + CODEC_AT] |= codec as u8;
    draft
}

/// Two records, of which the second is a tombstone.
pub fn data(mut builder: Builder, key: &str) -> Vec<u8> {
    builder.push(1000, Some(key.as_bytes()), Some(b"value"));
    builder.push(900, Some(b"gone"), None);
    builder.finish().to_vec()
}

/// A log from offset 0: each codec, an aborted and a committed transaction, and a record with a header.
pub fn drafts() -> Vec<Vec<u8>> {
    let plain = || Builder::new(Codec::None);
    let of_producer = |sequence| plain().producer(ProducerId(5), 1, sequence).transactional();
    let marker = |control: Control| control.batch(ProducerId(5), 1, 1000).to_vec();
    let mut with_header = plain();
    with_header.push(2000, Some(b"k"), None);
    let mut with_header = with_header.finish().to_vec();
    with_header[HEADER_BYTES] += 2 * 4;
    with_header.splice(with_header.len() - 1.., *b"\x02\x02h\x02v");

    let mut batches = Vec::from(Codec::ALL.map(|codec| (data(plain(), codec.name()), codec)));
    let others = [
        data(of_producer(0), "k"),
        marker(Control::Abort),
        data(of_producer(2), "k"),
        marker(Control::Commit),
        with_header,
    ];
    batches.extend(others.map(|batch| (batch, Codec::None)));
    let mut next = Offset(0);
    let place = |(mut batch, codec): (Vec<u8>, Codec)| {
        let mut header = Header::parse(&batch).unwrap();
        (header.base_offset, header.leader_epoch) = (next, LeaderEpoch(next.0 as i32 / 8));
        next = header.next_offset();
        batch[..HEADER_BYTES].copy_from_slice(&header.encode());
        draft(&batch, codec)
    };
    batches.into_iter().map(place).collect()
}
