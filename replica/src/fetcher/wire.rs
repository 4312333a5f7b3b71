//! The bytes of one response frame, as they arrive.
//!
//! Header fields come through a small buffer, and large payloads go straight to their place. Any
//! payload that the buffer reads ahead has to be copied, so the read-ahead starts small after each
//! large payload and doubles while only small things follow.

use std::time::Duration;

use doppel_runtime::limits::FETCH_READ_AHEAD_BYTES;
use doppel_runtime::{Network, ShardNetwork};
use futures::io::{AsyncRead, AsyncReadExt};

const LEAST_READ_AHEAD: usize = 256;

/// Why a response could not be read. The connection is useless afterwards.
#[derive(Debug, thiserror::Error)]
pub enum ResponseError {
    #[error("the connection was lost: {0}")]
    Lost(#[from] std::io::Error),
    #[error("the connection was closed")]
    Closed,
    #[error("it sent nothing for {0:?}")]
    Silent(Duration),
    #[error("its Fetch response has {bytes} bytes, over the limit of {limit}")]
    Oversized { bytes: usize, limit: usize },
    #[error("its Fetch response is malformed: {0}")]
    Malformed(&'static str),
}

/// What a connection keeps between responses.
pub struct ReadBuffer {
    bytes: Vec<u8>,
    read_ahead: usize,
}

impl Default for ReadBuffer {
    fn default() -> Self {
        Self {
            bytes: vec![0; FETCH_READ_AHEAD_BYTES],
            read_ahead: LEAST_READ_AHEAD,
        }
    }
}

pub(super) struct Wire<'a, S> {
    stream: &'a mut S,
    buffer: &'a mut ReadBuffer,
    /// The part of the buffer that has been read and not consumed.
    start: usize,
    end: usize,
    /// The frame's bytes that have not been consumed, buffered ones included.
    left: usize,
    silence_limit: Duration,
}

impl<'a, S: AsyncRead + Unpin> Wire<'a, S> {
    /// Reads a frame's length.
    pub(super) async fn open(
        stream: &'a mut S,
        buffer: &'a mut ReadBuffer,
        limit: usize,
        silence_limit: Duration,
    ) -> Result<Self, ResponseError> {
        let mut wire = Self {
            stream,
            buffer,
            start: 0,
            end: 0,
            left: size_of::<i32>(),
            silence_limit,
        };
        let claimed = i32::from_be_bytes(wire.array().await?);
        let bytes = usize::try_from(claimed);
        wire.left = bytes.map_err(|_| ResponseError::Malformed("its length is negative"))?;
        if wire.left > limit {
            return Err(ResponseError::Oversized {
                bytes: wire.left,
                limit,
            });
        }
        Ok(wire)
    }

    pub(super) fn left(&self) -> usize {
        self.left
    }

    /// The next `bytes`, at most a buffer's worth, without consuming them.
    pub(super) async fn peek(&mut self, bytes: usize) -> Result<&[u8], ResponseError> {
        self.check_left(bytes)?;
        if self.end - self.start < bytes {
            self.buffer.bytes.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
            let goal = self
                .buffer
                .read_ahead
                .clamp(bytes, FETCH_READ_AHEAD_BYTES)
                .min(self.left);
            self.buffer.read_ahead =
                (2 * goal).clamp(self.buffer.read_ahead, FETCH_READ_AHEAD_BYTES);
            while self.end < bytes {
                let space = &mut self.buffer.bytes[self.end..goal];
                self.end += receive(self.stream, space, self.silence_limit).await?;
            }
        }
        Ok(&self.buffer.bytes[self.start..][..bytes])
    }

    pub(super) async fn array<const N: usize>(&mut self) -> Result<[u8; N], ResponseError> {
        let bytes = self.peek(N).await?.try_into().expect("it gives N bytes");
        self.consume(N);
        Ok(bytes)
    }

    pub(super) async fn skip(&mut self, mut bytes: usize) -> Result<(), ResponseError> {
        self.check_left(bytes)?;
        while bytes > 0 {
            if self.start == self.end {
                let read_ahead = self.buffer.read_ahead;
                self.peek(bytes.min(FETCH_READ_AHEAD_BYTES)).await?;
                // What is thrown away says nothing about the size of what follows.
                self.buffer.read_ahead = read_ahead;
            }
            let skipped = bytes.min(self.end - self.start);
            self.consume(skipped);
            bytes -= skipped;
        }
        Ok(())
    }

    /// Fills the start of `space`. Gives the count of bytes, and how many of them were copied.
    pub(super) async fn read_into(
        &mut self,
        space: &mut [u8],
    ) -> Result<(usize, usize), ResponseError> {
        self.check_left(space.len())?;
        self.buffer.read_ahead = LEAST_READ_AHEAD;
        let buffered = space.len().min(self.end - self.start);
        if buffered > 0 {
            space[..buffered].copy_from_slice(&self.buffer.bytes[self.start..][..buffered]);
            self.consume(buffered);
            return Ok((buffered, buffered));
        }
        let received = receive(self.stream, space, self.silence_limit).await?;
        self.left -= received;
        Ok((received, 0))
    }

    fn consume(&mut self, bytes: usize) {
        self.start += bytes;
        self.left -= bytes;
    }

    fn check_left(&self, bytes: usize) -> Result<(), ResponseError> {
        match bytes <= self.left {
            true => Ok(()),
            false => Err(ResponseError::Malformed("a field runs past its end")),
        }
    }
}

async fn receive(
    stream: &mut (impl AsyncRead + Unpin),
    space: &mut [u8],
    silence_limit: Duration,
) -> Result<usize, ResponseError> {
    let received = ShardNetwork::timeout(silence_limit, stream.read(space)).await;
    match received.ok_or(ResponseError::Silent(silence_limit))?? {
        0 => Err(ResponseError::Closed),
        bytes => Ok(bytes),
    }
}
