//! Ways to take an input apart, and to hand it over in pieces.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures::io::AsyncRead;

/// Between the pieces of one input. Unlike a length in front, it survives insertions.
const SEPARATOR: &[u8] = b"\xa5|\x5a";

pub fn join<T: AsRef<[u8]>>(pieces: impl IntoIterator<Item = T>) -> Vec<u8> {
    Vec::from_iter(pieces.into_iter().map(|it| it.as_ref().to_vec())).join(SEPARATOR)
}

pub fn pieces(mut input: &[u8]) -> Vec<&[u8]> {
    let mut pieces = Vec::new();
    while let Some(at) = (input.windows(SEPARATOR.len())).position(|it| it == SEPARATOR) {
        pieces.push(&input[..at]);
        input = &input[at + SEPARATOR.len()..];
    }
    pieces.push(input);
    pieces
}

pub fn texts(seeds: &[&str]) -> Vec<Vec<u8>> {
    seeds.iter().map(|it| it.as_bytes().to_vec()).collect()
}

/// The sizes of successive reads, over and over. 0 stands for all that there is.
pub type Sizes = [u8; 4];

pub const WHOLE: Sizes = [0; 4];

/// A stream that never waits, and ends with its bytes.
pub struct Chopped<'a> {
    pub rest: &'a [u8],
    sizes: Sizes,
}

impl<'a> Chopped<'a> {
    pub fn new(rest: &'a [u8], sizes: Sizes) -> Self {
        Self { rest, sizes }
    }

    pub fn take(&mut self, most: usize) -> &'a [u8] {
        self.sizes.rotate_left(1);
        let size = match usize::from(self.sizes[0]) {
            0 => usize::MAX,
            size @ ..=200 => size,
            large => (large - 200) * 3001,
        };
        let piece;
        (piece, self.rest) = self.rest.split_at(size.min(most).min(self.rest.len()));
        piece
    }
}

impl AsyncRead for Chopped<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        space: &mut [u8],
    ) -> Poll<std::io::Result<usize>> {
        assert!(!space.is_empty(), "an empty read looks like a close");
        let piece = self.take(space.len());
        space[..piece.len()].copy_from_slice(piece);
        Poll::Ready(Ok(piece.len()))
    }
}

/// The body behind its length.
pub fn framed(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_be_bytes(), body].concat()
}
