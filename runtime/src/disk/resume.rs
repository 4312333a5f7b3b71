//! Sees through what the kernel has done only in part, or has handed back undone.
//!
//! A ring does not restart an operation as a blocking call would. It may end a read or a write early,
//! or with `EAGAIN` or `EINTR`, though the disk is sound and has room.

use std::io;
use std::time::{Duration, Instant};

use crate::buffer::Memory;
use crate::limits::DISK_RETRY_MS;
use crate::{Frozen, Network, align_down};

/// The kernel stops a read early only at the end of a sector or of the file.
const SECTOR_BYTES: usize = 512;
/// A ring takes a length of 32 bits, and the kernel moves less than 2 GiB at once.
const READ_BYTES: usize = 1 << 30;
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// Repeats an operation that is safe to repeat, while its error says nothing about the disk. glommio
/// reports a cancellation as `ETIMEDOUT`.
pub(crate) async fn repeat<N: Network, T>(call: impl AsyncFn() -> io::Result<T>) -> io::Result<T> {
    let passing = [libc::EAGAIN, libc::EINTR, libc::ENOMEM, libc::ETIMEDOUT];
    repeat_on::<N, T>(&passing, call).await
}

/// A sync that has failed may have dropped the data, and the next would succeed. So only one that was
/// interrupted is repeated.
pub(crate) async fn repeat_sync<N: Network>(
    call: impl AsyncFn() -> io::Result<()>,
) -> io::Result<()> {
    repeat_on::<N, ()>(&[libc::EINTR], call).await
}

async fn repeat_on<N: Network, T>(
    codes: &[i32],
    call: impl AsyncFn() -> io::Result<T>,
) -> io::Result<T> {
    let (mut failing_since, mut pause) = (None, FIRST_PAUSE);
    loop {
        match call().await {
            Err(error) if error.raw_os_error().is_some_and(|it| codes.contains(&it)) => {
                let since = failing_since.get_or_insert_with(Instant::now);
                if since.elapsed() >= Duration::from_millis(DISK_RETRY_MS) {
                    return Err(error);
                }
            }
            outcome => return outcome,
        }
        Box::pin(N::sleep(pause)).await;
        pause = LONGEST_PAUSE.min(2 * pause);
    }
}

/// Writes all of `blocks`. O_DIRECT can go on only from a block's start.
pub(crate) async fn write_whole(
    mut blocks: Frozen,
    mut position: u64,
    write: impl AsyncFn(&Frozen, u64) -> io::Result<usize>,
) -> io::Result<()> {
    loop {
        let (written, wanted) = (write(&blocks, position).await?, blocks.len());
        let done = align_down(written as u64);
        if written == wanted {
            return Ok(());
        } else if done == 0 {
            let message = format!("only {written} of {wanted} bytes were written");
            return Err(io::Error::new(io::ErrorKind::StorageFull, message));
        }
        blocks = Frozen::padded_copy(&blocks[done as usize..]);
        position += done;
    }
}

/// Gives fewer than `bytes` only at the end of the file. Recovery would cut a log where a read ends.
pub(crate) async fn read_whole(
    position: u64,
    bytes: usize,
    read: impl AsyncFn(u64, usize) -> io::Result<Frozen>,
) -> io::Result<Frozen> {
    let may_go_on = |got: usize| got > 0 && got < bytes && got.is_multiple_of(SECTOR_BYTES);
    let first = read(position, bytes.min(READ_BYTES)).await?;
    let (mut got, mut joined) = (first.len(), None);
    while may_go_on(got) {
        let from = align_down(got as u64) as usize;
        let more = read(position + from as u64, READ_BYTES.min(bytes - from)).await?;
        if from + more.len() <= got {
            break;
        }
        let joined = joined.get_or_insert_with(|| first.to_vec());
        joined.truncate(from);
        joined.extend_from_slice(&more);
        got = joined.len();
    }
    Ok(joined.map_or(first, |it| Frozen::new(Memory::Heap(it), None)))
}

#[cfg(test)]
mod tests {
    use std::cell::{Cell, RefCell};

    use futures::executor::block_on;

    use super::*;
    use crate::limits::BLOCK_BYTES;
    use crate::{TokioNetwork, run_control};

    /// Where the kernel may stop.
    const STRIDES: [usize; 3] = [BLOCK_BYTES, BLOCK_BYTES + SECTOR_BYTES, 3 * BLOCK_BYTES];

    fn noise(bytes: usize) -> Vec<u8> {
        let mut rng = fastrand::Rng::with_seed(1);
        Vec::from_iter((0..bytes).map(|_| rng.u8(..)))
    }

    #[test]
    fn a_read_that_stops_early_is_not_the_end_of_the_file() {
        for size in [8 * BLOCK_BYTES, 5 * BLOCK_BYTES, 5 * BLOCK_BYTES + 7, 0] {
            let file = noise(BLOCK_BYTES + size);
            for stride in STRIDES {
                let read = async |at: u64, bytes: usize| {
                    assert_eq!((at as usize % BLOCK_BYTES, bytes % BLOCK_BYTES), (0, 0));
                    let rest = file[at as usize..].iter().take(bytes.min(stride));
                    Ok(Frozen::new(Memory::Heap(rest.copied().collect()), None))
                };
                let whole = block_on(read_whole(BLOCK_BYTES as u64, 7 * BLOCK_BYTES, read));
                assert!(whole.unwrap()[..] == file[BLOCK_BYTES..][..size.min(7 * BLOCK_BYTES)]);
            }
        }
    }

    #[test]
    fn a_write_that_stops_early_goes_on_until_the_disk_takes_nothing() {
        let data = noise(8 * BLOCK_BYTES);
        let write_with = |stride: usize, room: usize| {
            let file = RefCell::new(vec![0; room]);
            let write = async |blocks: &Frozen, at: u64| {
                assert_eq!(at as usize % BLOCK_BYTES, 0);
                let count = blocks.len().min(stride).min(room - at as usize);
                file.borrow_mut()[at as usize..][..count].copy_from_slice(&blocks[..count]);
                Ok(count)
            };
            block_on(write_whole(Frozen::padded_copy(&data), 0, write)).map(|()| file.take())
        };
        for stride in STRIDES {
            assert!(write_with(stride, data.len()).unwrap() == data);
            let full = write_with(stride, data.len() - SECTOR_BYTES).unwrap_err();
            assert_eq!(full.kind(), io::ErrorKind::StorageFull);
        }
    }

    #[test]
    fn only_errors_that_say_nothing_about_the_disk_are_tried_again() {
        // The error, and whether a write and a sync get over it.
        let cases = [
            (libc::EINTR, true, true),
            (libc::EAGAIN, true, false),
            (libc::ENOMEM, true, false),
            (libc::ETIMEDOUT, true, false),
            (libc::EIO, false, false),
            (libc::ENOSPC, false, false),
        ];
        let test = async {
            for (code, is_written, is_synced) in cases {
                let calls = Cell::new(0);
                let fails_twice = async || match calls.replace(calls.get() + 1) {
                    ..2 => Err(io::Error::from_raw_os_error(code)),
                    _ => Ok(()),
                };
                let written = repeat::<TokioNetwork, _>(&fails_twice).await;
                calls.set(0);
                let synced = repeat_sync::<TokioNetwork>(&fails_twice).await;
                assert_eq!((written.is_ok(), synced.is_ok()), (is_written, is_synced));
            }
        };
        run_control(test).unwrap();
    }
}
