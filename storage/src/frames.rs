//! An append-only file of checksummed frames: the form of the journal and of the metadata log.
//!
//! Each frame starts on a fresh block, so no write touches a block that has been synced. Each says
//! how much of the file had been synced when it was written, which tells damage from a torn tail.
//!
//! | bytes | field (big-endian) |
//! |---|---|
//! | 4 | CRC-32C of the rest of the header and the payload |
//! | 4 | `DPF` and the format version, 1 |
//! | 8 | the frame's own position |
//! | 8 | the length of the file that had been synced |
//! | 4 | the payload's length |

use std::cell::Cell;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use bytes::{Buf, BufMut, Bytes};
use doppel_runtime::limits::BLOCK_BYTES;
use doppel_runtime::{Buffer, Disk, File, Frozen, Open, Pool};

use crate::whole_file::{read_all, sync_parent};

const MAGIC: &[u8; 3] = b"DPF";
const VERSION: u8 = 1;
const HEADER_BYTES: usize = 28;

#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    #[error("cannot read {path:?}: {source}")]
    Io { path: PathBuf, source: io::Error },
    #[error(
        "{path:?} is damaged at byte {position}, which had been synced; check the disk, and \
         restore the data folder from a backup"
    )]
    Damaged { path: PathBuf, position: u64 },
    #[error("{path:?} has format version {version}; run the newer doppel that wrote it")]
    Newer { path: PathBuf, version: u8 },
}

/// A payload that gathers in the buffer that the disk will write.
#[derive(Default)]
pub(crate) struct Draft {
    buffer: Option<Buffer>,
    payload_bytes: usize,
}

impl Draft {
    pub(crate) fn len(&self) -> usize {
        self.payload_bytes
    }

    /// The next `bytes` of the payload, which the caller must fill. `expected` is its likely length.
    pub(crate) fn extend(&mut self, bytes: usize, expected: usize, pool: &Pool) -> &mut [u8] {
        let start = HEADER_BYTES + self.payload_bytes;
        self.payload_bytes += bytes;
        let outgrown = self.buffer.take_if(|it| it.len() < start + bytes);
        let buffer = self.buffer.get_or_insert_with(|| {
            let size = HEADER_BYTES + self.payload_bytes.max(expected);
            let mut buffer = pool.take_now(size.next_power_of_two());
            if let Some(outgrown) = outgrown {
                buffer[..start].copy_from_slice(&outgrown[..start]);
            }
            buffer
        });
        &mut buffer[start..][..bytes]
    }
}

/// Appends frames, one at a time.
pub struct FrameWriter {
    file: Rc<dyn File>,
    size: u64,
    synced: Rc<Cell<u64>>,
}

/// The frames that had been written when this was made. More may be appended during their sync.
pub(crate) struct Written {
    file: Rc<dyn File>,
    size: u64,
    synced: Rc<Cell<u64>>,
}

impl Written {
    pub(crate) async fn sync(self) -> io::Result<()> {
        self.file.sync().await?;
        self.synced.set(self.size);
        Ok(())
    }
}

impl FrameWriter {
    /// Makes an empty file, with a durable entry in its folder.
    pub async fn create(disk: &dyn Disk, path: &Path) -> io::Result<Self> {
        let file = disk.open(path, Open::Empty).await?;
        file.sync().await?;
        sync_parent(disk, path).await?;
        Ok(Self {
            file,
            size: 0,
            synced: Rc::default(),
        })
    }

    /// Opens or creates the file and gives its payloads, which are durable on return. A torn tail
    /// is erased.
    pub async fn open(disk: &dyn Disk, path: &Path) -> Result<(Self, Vec<Bytes>), FrameError> {
        let failed = |source| FrameError::Io {
            path: path.to_owned(),
            source,
        };
        let file = disk.open(path, Open::Create).await.map_err(failed)?;
        let bytes = Bytes::from(read_all(&*file).await.map_err(failed)?);
        let (payloads, size) = parse(path, &bytes)?;
        if bytes.iter().skip(size as usize).any(|&byte| byte != 0) {
            tracing::warn!(
                "{path:?} ends in a write that was never synced, at byte {size}; erasing it"
            );
        }
        file.truncate(size).await.map_err(failed)?;
        file.sync().await.map_err(failed)?;
        sync_parent(disk, path).await.map_err(failed)?;
        let synced = Rc::new(Cell::new(size));
        Ok((Self { file, size, synced }, payloads))
    }

    /// Writes one frame, which is durable after the next [`Self::sync`]. After an error, the same
    /// payload may be tried again.
    pub async fn append(&mut self, payload: &[u8]) -> io::Result<()> {
        let mut buffer = Buffer::unpooled(HEADER_BYTES + payload.len());
        buffer[HEADER_BYTES..][..payload.len()].copy_from_slice(payload);
        let frame = self.seal(Draft {
            buffer: Some(buffer),
            payload_bytes: payload.len(),
        })?;
        self.append_sealed(&frame).await
    }

    /// Makes the next frame.
    pub(crate) fn seal(&self, draft: Draft) -> io::Result<Frozen> {
        let length = u32::try_from(draft.payload_bytes).map_err(io::Error::other)?;
        let frame_bytes = HEADER_BYTES + draft.payload_bytes;
        let mut frame = (draft.buffer).unwrap_or_else(|| Buffer::unpooled(HEADER_BYTES));
        let mut fields = &mut frame[4..];
        fields.put_slice(MAGIC);
        fields.put_u8(VERSION);
        fields.put_u64(self.size);
        fields.put_u64(self.synced.get());
        fields.put_u32(length);
        let crc = crc32c::crc32c(&frame[4..frame_bytes]);
        frame[..4].copy_from_slice(&crc.to_be_bytes());
        Ok(frame.freeze(frame_bytes))
    }

    /// After an error, the same frame may be tried again.
    pub(crate) async fn append_sealed(&mut self, frame: &Frozen) -> io::Result<()> {
        self.file.write_at(frame.clone(), self.size).await?;
        self.size += frame.len() as u64;
        Ok(())
    }

    /// After an error the file must not be used again: the kernel may have dropped the writes.
    pub async fn sync(&mut self) -> io::Result<()> {
        self.written().sync().await
    }

    pub(crate) fn written(&self) -> Written {
        Written {
            file: self.file.clone(),
            size: self.size,
            synced: self.synced.clone(),
        }
    }

    /// Whether the disk still has every frame that was appended. It opens the file anew, since the page cache
    /// would answer for the open one.
    pub async fn is_intact(&self, disk: &dyn Disk, path: &Path) -> io::Result<bool> {
        let file = Bytes::from(crate::read_sealed_file(disk, path).await?);
        Ok(parse(path, &file).is_ok_and(|(_, size)| size >= self.size))
    }

    /// Sets space aside for a file of `size`, which makes appends cheaper.
    pub async fn preallocate(&self, size: u64) -> io::Result<()> {
        self.file.allocate(size).await
    }

    /// The bytes that the frames take, padding included.
    pub fn size(&self) -> u64 {
        self.size
    }
}

struct Frame {
    version: u8,
    synced: u64,
    payload: Bytes,
}

fn frame_at(file: &Bytes, position: usize) -> Option<Frame> {
    let mut fields = file.get(position..position + HEADER_BYTES)?;
    let crc = fields.get_u32();
    let mut fields = fields.strip_prefix(MAGIC)?;
    let (version, own_position, synced) = (fields.get_u8(), fields.get_u64(), fields.get_u64());
    let end = position + HEADER_BYTES + fields.get_u32() as usize;
    let sound =
        own_position == position as u64 && crc32c::crc32c(file.get(position + 4..end)?) == crc;
    sound.then(|| Frame {
        version,
        synced,
        payload: file.slice(position + HEADER_BYTES..end),
    })
}

/// The payloads up to the first frame that is not whole, and where that one starts.
fn parse(path: &Path, file: &Bytes) -> Result<(Vec<Bytes>, u64), FrameError> {
    let path = path.to_owned();
    let (mut payloads, mut end) = (Vec::new(), 0);
    while let Some(Frame {
        version, payload, ..
    }) = frame_at(file, end)
    {
        if version > VERSION {
            return Err(FrameError::Newer { path, version });
        }
        end += (HEADER_BYTES + payload.len()).next_multiple_of(BLOCK_BYTES);
        payloads.push(payload);
    }
    let position = end as u64;
    let later_blocks = (end..file.len()).step_by(BLOCK_BYTES);
    let mut later_frames = later_blocks.filter_map(|block| frame_at(file, block));
    if later_frames.any(|frame| frame.synced > position) {
        return Err(FrameError::Damaged { path, position });
    }
    Ok((payloads, position))
}

#[cfg(test)]
mod tests {
    use doppel_runtime::SimDisk;
    use futures::executor::block_on;

    use super::*;

    const PATH: &str = "/frames";

    /// Three frames of two blocks each, with a sync after the first `synced`.
    fn three_frames(synced: u8) -> SimDisk {
        let disk = SimDisk::new(1);
        block_on(async {
            let mut writer = FrameWriter::create(&disk, PATH.as_ref()).await.unwrap();
            for frame in 0..3 {
                writer.append(&[frame; 5000]).await.unwrap();
                if frame < synced {
                    writer.sync().await.unwrap();
                }
            }
        });
        let flip_in_second = |bytes: &mut Vec<u8>| bytes[2 * BLOCK_BYTES + 99..][..1].fill(9);
        disk.damage(PATH.as_ref(), |bytes| {
            if bytes.len() > 2 * BLOCK_BYTES {
                flip_in_second(bytes);
            }
        });
        disk
    }

    #[test]
    fn a_torn_frame_and_all_after_it_are_erased() {
        let disk = three_frames(1);
        block_on(async {
            let (mut writer, found) = FrameWriter::open(&disk, PATH.as_ref()).await.unwrap();
            assert_eq!(found, [vec![0; 5000]]);
            writer.append(&[7; 5000]).await.unwrap();
            let (_, found) = FrameWriter::open(&disk, PATH.as_ref()).await.unwrap();
            assert_eq!(found, [vec![0; 5000], vec![7; 5000]]);
        });
    }

    #[test]
    fn a_damaged_frame_that_had_been_synced_is_an_error() {
        let opened = block_on(FrameWriter::open(&three_frames(2), PATH.as_ref()));
        assert!(matches!(
            opened,
            Err(FrameError::Damaged { position: 8192, .. })
        ));
    }
}
