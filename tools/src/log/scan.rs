//! Walks a segment file with one batch in memory at a time.

use std::io::{self, BufRead, Read};

use bytes::Bytes;
use doppel_storage::batch::{BatchError, HEADER_BYTES, Header};

pub enum Found {
    /// A whole batch. Its CRC has not been checked.
    Batch(Header, Bytes),
    /// Bytes that are no batch. Without a length to trust, nothing after them can be found.
    Damage(String),
    /// The end of the file, after any zero padding.
    End,
}

pub struct Scan<R> {
    input: R,
    /// Where the next batch starts.
    pub position: u64,
}

impl<R: BufRead> Scan<R> {
    pub fn new(input: R) -> Self {
        Self { input, position: 0 }
    }

    pub fn next(&mut self) -> io::Result<Found> {
        let mut bytes = Vec::new();
        self.read_up_to(HEADER_BYTES, &mut bytes)?;
        if bytes.iter().all(|byte| *byte == 0) {
            return self.padding(bytes.len());
        }
        let header = match Header::parse(&bytes) {
            Ok(header) => header,
            Err(BatchError::Truncated) => {
                return Ok(Found::Damage(
                    "the file ends inside a batch's header".to_owned(),
                ));
            }
            Err(error) => return Ok(Found::Damage(error.to_string())),
        };
        self.read_up_to(header.size, &mut bytes)?;
        if bytes.len() < header.size {
            return Ok(Found::Damage(format!(
                "the file ends {} bytes into the batch at offset {}, which claims {}",
                bytes.len(),
                header.base_offset,
                header.size
            )));
        }
        self.position += header.size as u64;
        Ok(Found::Batch(header, bytes.into()))
    }

    fn read_up_to(&mut self, length: usize, bytes: &mut Vec<u8>) -> io::Result<usize> {
        (&mut self.input)
            .take((length - bytes.len()) as u64)
            .read_to_end(bytes)
    }

    /// Zeros are padding only if nothing else follows them.
    fn padding(&mut self, seen: usize) -> io::Result<Found> {
        let mut position = self.position + seen as u64;
        loop {
            let chunk = self.input.fill_buf()?;
            if chunk.is_empty() {
                return Ok(Found::End);
            }
            if let Some(place) = chunk.iter().position(|byte| *byte != 0) {
                return Ok(Found::Damage(format!(
                    "zeros stand where a batch should, and data follows at position {}",
                    position + place as u64
                )));
            }
            let length = chunk.len();
            self.input.consume(length);
            position += length as u64;
        }
    }
}

#[cfg(test)]
mod tests {
    use doppel_storage::batch::{Builder, Codec};

    use super::*;

    /// What follows one sound batch, if it is damage.
    fn after_a_batch(tail: impl Fn(&[u8]) -> Vec<u8>) -> Option<String> {
        let mut builder = Builder::new(Codec::None);
        builder.push(0, None, Some(b"value"));
        let batch = builder.finish();
        let file = [&batch[..], &tail(&batch)].concat();
        let mut scan = Scan::new(&file[..]);
        assert!(matches!(scan.next().unwrap(), Found::Batch(_, bytes) if bytes == batch));
        let found = scan.next().unwrap();
        assert_eq!(scan.position, batch.len() as u64);
        match found {
            Found::Damage(what) => Some(what),
            Found::End => None,
            Found::Batch(..) => panic!("there is no second batch"),
        }
    }

    #[test]
    fn zero_padding_of_any_length_is_the_normal_end() {
        for length in [0, 1, HEADER_BYTES, 100_000] {
            assert_eq!(after_a_batch(|_| vec![0; length]), None);
        }
    }

    #[test]
    fn data_after_zeros_is_damage() {
        let damage = after_a_batch(|_| [&[0; 1000][..], b"x"].concat()).unwrap();
        assert!(damage.ends_with("position 1073"), "{damage}");
    }

    #[test]
    fn a_torn_batch_and_garbage_are_damage() {
        let damage = |tail: fn(&[u8]) -> Vec<u8>| after_a_batch(tail).unwrap();
        assert!(damage(|batch| batch[..30].to_vec()).contains("header"));
        assert!(damage(|batch| batch[..70].to_vec()).contains("70 bytes into"));
        assert!(damage(|_| vec![0x55; 100]).contains("magic"));
    }
}
