//! The envelope of indexes, snapshots and the synced points: a kind, a version and a checksum.

/// Three letters for the kind of file, then its format version.
pub(crate) type Kind = [u8; 4];

const ENVELOPE_BYTES: usize = 8;

/// The kind, the CRC-32C of the content, and the content.
pub(crate) fn seal(kind: Kind, content: &[u8]) -> Vec<u8> {
    [&kind, &crc32c::crc32c(content).to_be_bytes(), content].concat()
}

/// The content, if the file is whole and of this kind and version.
pub(crate) fn unseal(kind: Kind, file: &[u8]) -> Option<&[u8]> {
    let (crc, content) = file.strip_prefix(&kind)?.split_first_chunk()?;
    (u32::from_be_bytes(*crc) == crc32c::crc32c(content)).then_some(content)
}

/// The content of a file that [`unseal`] has accepted.
pub(crate) fn content(file: &[u8]) -> &[u8] {
    &file[ENVELOPE_BYTES..]
}
