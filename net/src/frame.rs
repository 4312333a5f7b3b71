//! Frames: a four-byte length, then that many bytes.

use std::cell::Cell;
use std::io::{self, IoSlice};
use std::mem::take;
use std::ops::RangeInclusive;

use bytes::{BufMut, Bytes};
use futures::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::WireError;

/// What a frame's length alone can make us allocate.
const FIRST_READ_BYTES: usize = 64 * 1024;
/// A full buffer grows by this factor, so all the moves together copy a third of its last size.
const GROWTH: usize = 4;
/// The most slices that Linux takes in one vectored write.
const IOV_MAX: usize = 1024;
/// The lengths of the frames whose memory is used again, which saves clearing it.
const REUSED_BYTES: RangeInclusive<usize> = FIRST_READ_BYTES..=2 << 20;

thread_local! {
    /// The memory of the last such frame that this thread dropped.
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// A frame of `length` bytes. What follows them is left from an earlier one.
struct Reused {
    memory: Vec<u8>,
    length: usize,
}

impl AsRef<[u8]> for Reused {
    fn as_ref(&self) -> &[u8] {
        &self.memory[..self.length]
    }
}

impl Drop for Reused {
    fn drop(&mut self) {
        // It fails while the thread ends.
        let _ = SPARE.try_with(|spare| spare.set(take(&mut self.memory)));
    }
}

/// Why no frame could be read. The stream is of no further use.
#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    #[error("a frame claims {claimed} bytes, outside the limit of 0 to {limit}")]
    Length { claimed: i32, limit: usize },
    #[error("the connection closed in the middle of a frame")]
    Truncated,
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Reads one frame and returns it without its length, or `None` if the peer closed the stream
/// between frames. It reads nothing past the frame.
pub async fn read_frame(
    stream: &mut (impl AsyncRead + Unpin),
    limit: usize,
) -> Result<Option<Bytes>, FrameError> {
    read_frame_after(stream, limit, 0).await
}

/// Like [`read_frame`], from a peer whose last frame had `last_bytes`. One of about that size gets
/// its memory at once, and is never moved.
pub async fn read_frame_after(
    stream: &mut (impl AsyncRead + Unpin),
    limit: usize,
    last_bytes: usize,
) -> Result<Option<Bytes>, FrameError> {
    let mut prefix = [0; 4];
    match fill(stream, &mut prefix).await? {
        0 => return Ok(None),
        4 => {}
        _ => return Err(FrameError::Truncated),
    }
    let claimed = i32::from_be_bytes(prefix);
    let length = usize::try_from(claimed)
        .ok()
        .filter(|length| *length <= limit);
    let length = length.ok_or(FrameError::Length { claimed, limit })?;

    let is_reused = REUSED_BYTES.contains(&length);
    let mut memory = if is_reused { SPARE.take() } else { Vec::new() };
    let mut arrived = 0;
    while arrived < length {
        let goal = length.min(FIRST_READ_BYTES.max(arrived.max(last_bytes) * GROWTH));
        if goal > memory.len() {
            memory.reserve_exact(goal - memory.len());
            memory.resize(goal, 0);
        }
        if fill(stream, &mut memory[arrived..goal]).await? < goal - arrived {
            return Err(FrameError::Truncated);
        }
        arrived = goal;
    }
    Ok(Some(match is_reused {
        true => Bytes::from_owner(Reused { memory, length }),
        false => memory.into(),
    }))
}

/// Reads until the buffer is full or the stream ends, and says how much came.
async fn fill(stream: &mut (impl AsyncRead + Unpin), buffer: &mut [u8]) -> io::Result<usize> {
    let mut filled = 0;
    while filled < buffer.len() {
        match stream.read(&mut buffer[filled..]).await {
            Ok(0) => break,
            Ok(count) => filled += count,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(filled)
}

/// Writes all the chunks in order, with as few calls as the stream allows.
pub async fn write_chunks(
    stream: &mut (impl AsyncWrite + Unpin),
    chunks: &[Bytes],
) -> io::Result<()> {
    for group in chunks.chunks(IOV_MAX) {
        let filled = group.iter().filter(|chunk| !chunk.is_empty());
        let mut slices: Vec<_> = filled.map(|chunk| IoSlice::new(chunk)).collect();
        let mut unwritten = &mut slices[..];
        while !unwritten.is_empty() {
            match stream.write_vectored(unwritten).await {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(count) => IoSlice::advance_slices(&mut unwritten, count),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
    }
    stream.flush().await
}

/// A whole frame around whatever `write` appends, which should be about `size` bytes.
pub(crate) fn build_frame<E: ToString>(
    size: usize,
    write: impl FnOnce(&mut Vec<u8>) -> Result<(), E>,
) -> Result<Bytes, WireError> {
    let mut frame = Vec::with_capacity(4 + size);
    frame.put_i32(0);
    write(&mut frame).map_err(|error| WireError::Encode(error.to_string()))?;
    let (size, limit) = (frame.len() - 4, i32::MAX as usize);
    let length = i32::try_from(size).map_err(|_| WireError::TooLarge { size, limit })?;
    frame[..4].copy_from_slice(&length.to_be_bytes());
    Ok(frame.into())
}

#[test]
fn a_frame_shows_nothing_of_the_one_whose_memory_it_has() {
    let frames = [vec![1; 300_000], vec![2; 70_000], vec![3; 400_000]];
    let framed = |it: &Vec<u8>| [&(it.len() as u32).to_be_bytes(), &it[..]].concat();
    let stream = frames.each_ref().map(framed).concat();
    let mut stream = &stream[..];
    for frame in &frames {
        let read = futures::executor::block_on(read_frame(&mut stream, 1 << 20));
        assert!(read.unwrap().unwrap() == frame);
    }
}
