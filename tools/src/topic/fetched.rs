//! Which records of a Fetch answer a consumer may see.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::ops::{ControlFlow, Range};

use anyhow::Result;
use bytes::Bytes;
use doppel_net::AbortedTransaction;
use doppel_runtime::Offset;
use doppel_storage::batch::{self, Control, Record};

/// Hands `visit` the data records within `unread` that are in no aborted transaction, and moves
/// the start of `unread` past each batch that is done with.
pub fn visit_records(
    batches: Bytes,
    mut aborted: Vec<AbortedTransaction>,
    unread: &mut Range<Offset>,
    mut visit: impl FnMut(Record) -> Result<ControlFlow<()>>,
) -> Result<ControlFlow<()>> {
    aborted.sort_by_key(|transaction| Reverse(transaction.first_offset));
    let mut aborting = HashSet::new();
    for batch in batch::split(batches) {
        let (header, bytes) = batch?;
        if header.base_offset >= unread.end {
            unread.start = unread.start.max(unread.end);
            break;
        }
        let control = batch::check(&bytes)?.control;
        while let Some(begun) = aborted.pop_if(|it| it.first_offset <= header.last_offset()) {
            aborting.insert(begun.producer_id);
        }
        if control == Some(Control::Abort) {
            aborting.remove(&header.producer_id);
        }
        let is_aborted = header.is_transactional() && aborting.contains(&header.producer_id);
        if !header.is_control() && !is_aborted {
            for record in batch::records(&bytes)? {
                let record = record?;
                if unread.contains(&record.offset) && visit(record)?.is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
        }
        unread.start = unread.start.max(header.next_offset().min(unread.end));
    }
    Ok(ControlFlow::Continue(()))
}

#[cfg(test)]
mod tests {
    use doppel_runtime::{LeaderEpoch, ProducerId};
    use doppel_storage::batch::{Builder, Codec};

    use super::*;

    /// Two records of a transaction.
    fn data(offset: i64, producer: i64) -> Vec<u8> {
        let mut batch = Builder::new(Codec::Lz4)
            .at(Offset(offset), LeaderEpoch(0))
            .producer(ProducerId(producer), 0, 0)
            .transactional();
        (0..2).for_each(|_| batch.push(0, None, Some(b"v")));
        batch.finish().to_vec()
    }

    fn marker(offset: i64, producer: i64, control: Control) -> Vec<u8> {
        let mut batch = control.batch(ProducerId(producer), 0, 0).to_vec();
        batch[..8].copy_from_slice(&offset.to_be_bytes());
        batch
    }

    /// The offsets seen, and the next one to fetch.
    fn read(log: Vec<u8>, aborted: &[(i64, i64)], range: Range<i64>) -> Result<(Vec<i64>, i64)> {
        let aborted = aborted.iter().map(|&(producer, first)| AbortedTransaction {
            producer_id: ProducerId(producer),
            first_offset: Offset(first),
        });
        let (mut seen, mut unread) = (Vec::new(), Offset(range.start)..Offset(range.end));
        let flow = visit_records(log.into(), aborted.collect(), &mut unread, |record| {
            seen.push(record.offset.0);
            Ok(ControlFlow::Continue(()))
        })?;
        assert!(flow.is_continue());
        Ok((seen, unread.start.0))
    }

    #[test]
    fn an_aborted_transaction_is_skipped_but_not_its_producers_next() {
        let log = [
            data(0, 1),
            data(2, 2),
            marker(4, 1, Control::Abort),
            data(5, 1),
            marker(7, 1, Control::Commit),
            marker(8, 2, Control::Commit),
            marker(9, -1, Control::ProducerReset),
        ]
        .concat();
        assert_eq!(
            read(log.clone(), &[(1, 0)], 0..10).unwrap(),
            (vec![2, 3, 5, 6], 10)
        );
        assert_eq!(read(log, &[], 0..10).unwrap(), (vec![0, 1, 2, 3, 5, 6], 10));
    }

    #[test]
    fn records_outside_the_range_and_a_cut_off_batch_are_left_out() {
        let log = [data(0, 1), data(2, 1), data(10, 1)].concat();
        assert_eq!(read(log.clone(), &[], 1..3).unwrap(), (vec![1, 2], 3));
        assert_eq!(read(log.clone(), &[], 2..8).unwrap(), (vec![2, 3], 8));
        assert_eq!(
            read(log[..log.len() - 1].to_vec(), &[], 2..12).unwrap(),
            (vec![2, 3], 4)
        );
    }

    #[test]
    fn a_bad_crc_is_an_error_that_names_the_offset() {
        let mut log = data(6, 1);
        *log.last_mut().unwrap() ^= 1;
        let error = read(log, &[], 6..8).unwrap_err();
        assert!(error.to_string().contains("offset 6 is corrupt"), "{error}");
    }
}
