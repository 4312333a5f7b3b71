//! Kafka's five codecs, in the framings that its clients write.

use std::fmt;
use std::io::{self, Read, Write};
use std::str::FromStr;

use bytes::{Buf, BufMut, Bytes};
use doppel_runtime::Offset;
use doppel_runtime::limits::DECOMPRESSED_BYTES;
use lz4_flex::frame::{BlockSize, FrameDecoder, FrameEncoder, FrameInfo};

use super::BatchError;

/// The Java client frames snappy blocks behind this and two version numbers. librdkafka sends one
/// bare block.
const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
const XERIAL_VERSIONS: [u8; 8] = [0, 0, 0, 1, 0, 0, 0, 1];
const XERIAL_BLOCK_BYTES: usize = 32 * 1024;

/// Numbered as in a batch's attributes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

impl Codec {
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    pub fn name(self) -> &'static str {
        ["none", "gzip", "snappy", "lz4", "zstd"][self as usize]
    }

    pub(super) fn compress(self, plain: Vec<u8>) -> Vec<u8> {
        self.compress_at(plain, None)
    }

    /// Only gzip and zstd have levels. For gzip a negative one is the default.
    pub fn compress_at(self, plain: Vec<u8>, level: Option<i32>) -> Vec<u8> {
        self.try_compress(plain, level)
            .expect("compressing into memory cannot fail")
    }

    fn try_compress(self, plain: Vec<u8>, level: Option<i32>) -> io::Result<Vec<u8>> {
        match self {
            Self::None => Ok(plain),
            Self::Gzip => {
                let level = level.and_then(|level| u32::try_from(level).ok());
                let level = level.map(flate2::Compression::new).unwrap_or_default();
                let mut gzip = flate2::write::GzEncoder::new(Vec::new(), level);
                gzip.write_all(&plain)?;
                gzip.finish()
            }
            Self::Snappy => {
                let mut framed = [XERIAL_MAGIC, &XERIAL_VERSIONS].concat();
                let mut encoder = snap::raw::Encoder::new();
                for block in plain.chunks(XERIAL_BLOCK_BYTES) {
                    let block = encoder.compress_vec(block)?;
                    framed.put_u32(block.len() as u32);
                    framed.extend_from_slice(&block);
                }
                Ok(framed)
            }
            Self::Lz4 => {
                let frame = FrameInfo::new().block_size(BlockSize::Max64KB);
                let mut lz4 = FrameEncoder::with_frame_info(frame, Vec::new());
                lz4.write_all(&plain)?;
                Ok(lz4.finish()?)
            }
            Self::Zstd => {
                zstd::bulk::compress(&plain, level.unwrap_or(zstd::DEFAULT_COMPRESSION_LEVEL))
            }
        }
    }

    pub fn decompress(self, packed: Bytes, offset: Offset) -> Result<Bytes, BatchError> {
        let plain = self.decompress_within(packed, DECOMPRESSED_BYTES);
        let plain = plain.map_err(|error| BatchError::Compression {
            offset,
            cause: error.to_string(),
        })?;
        plain.ok_or(BatchError::Expands { offset })
    }

    /// `None` if that would make more than `limit` bytes.
    pub fn decompress_within(self, packed: Bytes, limit: usize) -> io::Result<Option<Bytes>> {
        let plain = match self {
            Self::None => return Ok(Some(packed)),
            Self::Gzip => within(limit, flate2::bufread::MultiGzDecoder::new(&*packed)),
            Self::Snappy => unsnap(&packed, limit),
            Self::Lz4 => within(limit, FrameDecoder::new(&*packed)),
            Self::Zstd => within(limit, zstd::Decoder::with_buffer(&*packed)?),
        };
        Ok(plain?.map(Bytes::from))
    }
}

/// `None` past the limit.
fn within(limit: usize, decoder: impl Read) -> io::Result<Option<Vec<u8>>> {
    let mut plain = Vec::new();
    decoder.take(limit as u64 + 1).read_to_end(&mut plain)?;
    Ok((plain.len() <= limit).then_some(plain))
}

/// `None` past the limit.
fn unsnap(packed: &[u8], limit: usize) -> io::Result<Option<Vec<u8>>> {
    let cut_short = || io::Error::from(io::ErrorKind::UnexpectedEof);
    let framed = packed.starts_with(XERIAL_MAGIC);
    let skipped = if framed { 16 } else { 0 };
    let mut rest = packed.get(skipped..).ok_or_else(cut_short)?;
    let mut plain = Vec::new();
    while !rest.is_empty() {
        let length = match framed {
            true => rest.try_get_u32()? as usize,
            false => rest.len(),
        };
        let block = rest.split_off(..length).ok_or_else(cut_short)?;
        let (start, claimed) = (plain.len(), snap::raw::decompress_len(block)?);
        // No snappy element gives more than 64 bytes for 3.
        if claimed > block.len() * 32 {
            return Err(cut_short());
        }
        if start + claimed > limit {
            return Ok(None);
        }
        plain.resize(start + claimed, 0);
        snap::raw::Decoder::new().decompress(block, &mut plain[start..])?;
    }
    Ok(Some(plain))
}

impl fmt::Display for Codec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Codec {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let known = Self::ALL.into_iter().find(|codec| codec.name() == name);
        known.ok_or_else(|| format!("{name:?} is not a codec; use none, gzip, snappy, lz4 or zstd"))
    }
}
