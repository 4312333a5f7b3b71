//! What a scan makes of a batch that had been synced.
//!
//! A summary needs only the headers. So damaged records keep no log offline, and are left to the scrub. A
//! header that is in doubt does: the offsets, producers and transactions that follow from it would outlive
//! its repair.

use doppel_runtime::limits::BLOCK_BYTES;
use doppel_runtime::{LeaderEpoch, Offset};

use super::cursor::Cursor;
use crate::StorageError;
use crate::batch::{self, CRC_FROM, Checked, HEADER_BYTES, Header};
use crate::summary::Summary;

/// The batch at the cursor, or why it cannot be used. It must end by `end`.
pub(super) async fn vet_synced(
    cursor: &mut Cursor<'_>,
    summary: &Summary,
    header: Header,
    end: Offset,
) -> Result<Result<Checked, String>, StorageError> {
    let mut batch = match batch::check(&cursor.contiguous(header.size).await?) {
        Ok(batch) => batch,
        Err(cause) => {
            let with_next = cursor.left().min(header.size + BLOCK_BYTES);
            let bytes = cursor.contiguous(with_next).await?;
            if !spares_header(&header, &bytes) {
                return Ok(Err(cause.to_string()));
            }
            cursor.log().suspect(header.base_offset);
            Checked::trusted(header, &bytes)
        }
    };
    let floor = match cursor.position() {
        0 => header.base_offset,
        _ => summary.batches_end(),
    };
    if !cursor.is_in_order(0, &header, floor..end).await {
        return Ok(Err(format!("a batch claims offset {}", header.base_offset)));
    }
    if let Some(epoch) = likelier_epoch(cursor, &header, summary.epochs.latest()).await {
        cursor.log().suspect(header.base_offset);
        batch.header.leader_epoch = epoch;
    }
    Ok(Ok(batch))
}

/// For a batch whose CRC fails, with what follows it in `bytes`. A lost sector that reaches a header's
/// fields takes its record count too, and the CRC can tell one flipped bit among them.
fn spares_header(header: &Header, bytes: &[u8]) -> bool {
    let (batch, rest) = bytes.split_at(header.size);
    let counts = 1..=i64::from(header.last_offset_delta) + 1;
    let is_followed = Header::parse(rest).is_ok() || rest.iter().all(|&byte| byte == 0);
    if header.is_control() || !counts.contains(&header.record_count.into()) || !is_followed {
        return false;
    }
    let (covered, records) = batch[CRC_FROM..].split_at(HEADER_BYTES - CRC_FROM);
    let records_crc = crc32c::crc32c(records);
    let is_flipped = |bit: usize| {
        let mut covered = covered.to_vec();
        covered[bit / 8] ^= 1 << (bit % 8);
        crc32c::crc32c_combine(crc32c::crc32c(&covered), records_crc, records.len()) == header.crc
    };
    let is_flipped_in_length = |bit: u32| {
        let size = ((header.size - batch::LENGTH_END) ^ (1 << bit)) + batch::LENGTH_END;
        (bytes.get(CRC_FROM..size)).is_some_and(|it| crc32c::crc32c(it) == header.crc)
    };
    !(0..8 * covered.len()).any(is_flipped) && !(0..i32::BITS - 1).any(is_flipped_in_length)
}

/// For a batch whose epoch stands above those of the two after it, and would hide them from the history.
async fn likelier_epoch(
    cursor: &mut Cursor<'_>,
    header: &Header,
    before: LeaderEpoch,
) -> Option<LeaderEpoch> {
    let own = header.leader_epoch;
    if own <= before {
        return None;
    }
    let next = cursor.header_after(header.size).await;
    let next = next.filter(|next| (before..own).contains(&next.leader_epoch))?;
    let second = cursor.header_after(header.size + next.size).await;
    let distance = |epoch: &LeaderEpoch| (epoch.0 ^ own.0).count_ones();
    let nearest = [before, next.leader_epoch].into_iter().min_by_key(distance);
    nearest.filter(|_| second.is_none_or(|second| second.leader_epoch < own))
}
