//! Says where two copies of a batch differ. Only the source's copy is parsed.

use doppel_runtime::Offset;
use doppel_storage::batch::{self, Codec, HEADER_BYTES};

use super::Stop;
use super::cursor::Batch;

const LENGTH: &str = "length";
const CRC: &str = "CRC";
/// Each field of a batch's header, with the position at which it ends.
const FIELDS: [(usize, &str); 13] = [
    (8, "base offset"),
    (12, LENGTH),
    (16, "leader epoch"),
    (17, "magic byte"),
    (21, CRC),
    (23, "attributes"),
    (27, "last offset delta"),
    (35, "base timestamp"),
    (43, "max timestamp"),
    (51, "producer ID"),
    (53, "producer epoch"),
    (57, "base sequence"),
    (HEADER_BYTES, "record count"),
];

pub(super) fn differs_in_base_offset_alone(theirs: &Batch, ours: &[u8]) -> bool {
    let (end, _) = FIELDS[0];
    ours.get(end..theirs.bytes.len()) == Some(&theirs.bytes[end..])
        && ours[..end] != theirs.bytes[..end]
}

/// The difference between the source's batch and the local bytes that should start with it.
pub(super) fn differing_byte(theirs: &Batch, ours: &[u8]) -> Stop {
    let base_offset = theirs.header.base_offset;
    let pairs = theirs.bytes.iter().zip(ours).enumerate();
    let mut differing = pairs.filter_map(|(position, (a, b))| (a != b).then_some(position));
    // The length and the CRC follow from the rest, which says more if it differs too.
    let telling = differing
        .clone()
        .find(|&position| !matches!(field_at(position), Some(LENGTH | CRC)));
    let Some(position) = telling.or_else(|| differing.next()) else {
        return Stop::differs(base_offset, "the batch is cut short here");
    };
    let (offset, part) = match (field_at(position), record_at(theirs, position)) {
        (Some(field), _) => (base_offset, format!("the batch's {field}")),
        (None, Some(offset)) => (offset, "the record".to_owned()),
        (None, None) => (base_offset, "the batch's content".to_owned()),
    };
    let blame = match (batch::check(&theirs.bytes), batch::check(ours)) {
        (Err(_), _) => "; the source's copy is corrupt",
        (_, Err(_)) => "; the copy here is corrupt",
        _ => "",
    };
    // Whoever may verify need not have the right to read records.
    let values = match field_at(position) {
        Some(_) => format!(
            " is {:#04x} at the source and {:#04x} here",
            theirs.bytes[position], ours[position]
        ),
        None => String::new(),
    };
    let detail = format!(
        "{part} differs: byte {position} of the batch at offset {base_offset}{values}{blame}"
    );
    Stop::differs(offset, detail)
}

fn field_at(position: usize) -> Option<&'static str> {
    FIELDS
        .iter()
        .find(|(end, _)| position < *end)
        .map(|(_, name)| *name)
}

/// The offset of the record that holds a byte, if the batch is not compressed.
fn record_at(batch: &Batch, position: usize) -> Option<Offset> {
    batch.header.codec().filter(|codec| *codec == Codec::None)?;
    let mut records = batch::records(&batch.bytes).ok()?;
    loop {
        let record = records.next()?.ok()?;
        if position < batch.header.size - records.bytes_left() {
            return Some(record.offset);
        }
    }
}
