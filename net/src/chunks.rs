//! A frame that is written around its records, so that those are never copied.

use bytes::{BufMut, Bytes};

/// Below this size a copy is cheaper than one more slice in a vectored write.
const COPY_BELOW_BYTES: usize = 512;

#[derive(Default)]
pub(crate) struct Chunks<'a> {
    /// Every byte but the lent ones.
    pub own: Vec<u8>,
    /// Record pieces, each with the place in `own` where it belongs.
    lent: Vec<(usize, &'a Bytes)>,
}

impl<'a> Chunks<'a> {
    /// It leaves room for the length, which [`Self::into_frame`] fills in.
    pub fn of_response(correlation_id: i32) -> Self {
        let (mut own, lent) = (Vec::with_capacity(256), Vec::new());
        own.put_i32(0);
        own.put_i32(correlation_id);
        Self { own, lent }
    }

    pub fn lend(&mut self, pieces: &'a [Bytes]) {
        for piece in pieces {
            if piece.len() < COPY_BELOW_BYTES {
                self.own.put_slice(piece);
            } else {
                self.lent.push((self.own.len(), piece));
            }
        }
    }

    pub fn varint(&mut self, mut value: usize) {
        while value >= 0x80 {
            self.own.put_u8(value as u8 | 0x80);
            value >>= 7;
        }
        self.own.put_u8(value as u8);
    }

    pub fn size(&self) -> usize {
        self.own.len() + self.lent.iter().map(|it| it.1.len()).sum::<usize>()
    }

    pub fn into_frame(mut self) -> Vec<Bytes> {
        let size = i32::try_from(self.size() - 4).expect("a reply fits a frame");
        self.own[..4].copy_from_slice(&size.to_be_bytes());
        self.into_chunks()
    }

    pub fn into_chunks(self) -> Vec<Bytes> {
        let own = Bytes::from(self.own);
        let mut chunks = Vec::with_capacity(2 * self.lent.len() + 1);
        let mut sent = 0;
        for (place, piece) in self.lent {
            if place > sent {
                chunks.push(own.slice(sent..place));
                sent = place;
            }
            chunks.push(piece.clone());
        }
        if sent < own.len() {
            chunks.push(own.slice(sent..));
        }
        chunks
    }
}
