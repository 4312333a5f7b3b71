//! A data folder as one input. Each piece is a byte of flags, a path, a line end and the content.
//!
//! A journal has one piece for each frame, without its header and padding. Checksums are mended unless a
//! flag says otherwise, so recovery meets nonsense that it cannot tell by a CRC.

use std::collections::BTreeMap;
use std::path::Path;

use bytes::Buf;
use doppel_runtime::limits::BLOCK_BYTES;
use doppel_runtime::{Disk, SimDisk};
use doppel_storage::frames::FrameWriter;
use doppel_storage::{read_file, replace_file};

use crate::batches::forge::mend_crcs;
use crate::input::{join, pieces};

const FOLDERS: [&str; 2] = ["journal", "t-0"];
/// The checksums stay as they are. In a frame, the upper five bits pick a byte to damage.
const UNMENDED: u8 = 1;
/// A frame that was not synced, or a segment that is filled up to a block.
const ACTIVE: u8 = 2;
/// The simulated disk has no sparse files, so a write far out would take that much memory.
const FARTHEST_BYTES: u64 = 1 << 20;

pub async fn pack(disk: &SimDisk) -> Vec<u8> {
    let mut packed = Vec::new();
    for folder in FOLDERS {
        for name in disk.list(&Path::new("/").join(folder)).await.unwrap() {
            let path = Path::new("/").join(folder).join(&name);
            let mut add = |flags, content: &[u8]| {
                packed.push([&[flags], format!("{folder}/{name}\n").as_bytes(), content].concat());
            };
            if name.ends_with(".journal") {
                let (_, frames) = FrameWriter::open(disk, &path).await.unwrap();
                frames.iter().for_each(|frame| add(0, frame));
                continue;
            }
            let content = read_file(disk, &path).await.unwrap().unwrap();
            let used = content
                .iter()
                .rposition(|&it| it != 0)
                .map_or(0, |at| at + 1);
            match name.ends_with(".log") && content.len().is_multiple_of(BLOCK_BYTES) {
                true => add(ACTIVE, &content[..used]),
                false => add(0, &content),
            }
        }
    }
    join(packed)
}

/// `None` for an input that the disk cannot hold.
pub async fn unpack(input: &[u8]) -> Option<SimDisk> {
    let (disk, root) = (SimDisk::new(0), Path::new("/"));
    for folder in FOLDERS {
        disk.create_folder(&root.join(folder)).await.unwrap();
    }
    disk.sync_folder(root).await.unwrap();
    let mut journals = BTreeMap::new();
    for (flags, name, content) in pieces(input).into_iter().filter_map(parse) {
        let (path, mut content) = (root.join(name), content.to_vec());
        if !name.ends_with(".journal") {
            finish(name, flags, &mut content);
            replace_file(&disk, &path, &content).await.unwrap();
            continue;
        }
        if writes_far_out(&content) == Some(true) {
            return None;
        }
        if !journals.contains_key(name) {
            journals.insert(name, FrameWriter::create(&disk, &path).await.unwrap());
        }
        let journal = journals.get_mut(name).unwrap();
        let position = journal.size() as usize;
        journal.append(&content).await.unwrap();
        if flags & ACTIVE == 0 {
            journal.sync().await.unwrap();
        }
        if flags & UNMENDED != 0 {
            disk.damage(&path, |bytes| {
                if let Some(byte) = bytes.get_mut(position + usize::from(flags >> 3)) {
                    *byte ^= 0x10;
                }
            });
        }
    }
    Some(disk.kill())
}

fn parse(piece: &[u8]) -> Option<(u8, &str, &[u8])> {
    let (&flags, rest) = piece.split_first()?;
    let (path, content) = rest.split_at(rest.iter().position(|&it| it == b'\n')?);
    let path = str::from_utf8(path).ok()?;
    let (folder, name) = path.split_once('/')?;
    let is_plain = name.starts_with(char::is_alphanumeric) && !name.contains('/');
    (FOLDERS.contains(&folder) && is_plain).then_some((flags, path, &content[1..]))
}

fn finish(name: &str, flags: u8, content: &mut Vec<u8>) {
    let is_segment = name.ends_with(".log") || name.ends_with("log.cleaned");
    if is_segment && flags & ACTIVE != 0 {
        content.resize(content.len().next_multiple_of(BLOCK_BYTES), 0);
    }
    if flags & UNMENDED != 0 {
        return;
    }
    if is_segment {
        mend_crcs(content);
    } else if let Some((envelope, rest)) = content.split_at_mut_checked(8) {
        envelope[4..].copy_from_slice(&crc32c::crc32c(rest).to_be_bytes());
    }
}

/// Steps over a frame's entries, as far as they make sense.
fn writes_far_out(mut frame: &[u8]) -> Option<bool> {
    loop {
        let (kind, name_bytes) = (frame.try_get_u8().ok()?, frame.try_get_u16().ok()?);
        frame.split_off(..usize::from(name_bytes) + 8)?;
        let position = frame.try_get_u64().ok()?;
        let more = match kind {
            1 if position > FARTHEST_BYTES => return Some(true),
            1 => frame.try_get_u32().ok()? as usize,
            2 => 0,
            3 => 4,
            _ => 20,
        };
        frame.split_off(..more)?;
    }
}
