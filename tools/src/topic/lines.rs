//! Standard input as groups of lines. A group is whatever has arrived, so fast input makes large
//! batches and slow input is sent at once.

use std::io::{self, Read};

use anyhow::{Context, Result, ensure};
use bytes::{Bytes, BytesMut};
use doppel_runtime::limits::REQUEST_BYTES;
use tokio::sync::mpsc;

const READ_BYTES: usize = 64 * 1024;
/// The reads that wait while a group is being sent, and so the most in one group.
const READS_AHEAD: usize = 32;
/// A line, which must fit a request with its headers.
const LINE_BYTES: usize = REQUEST_BYTES - 4096;

pub struct Lines {
    reads: mpsc::Receiver<io::Result<Vec<u8>>>,
    /// The start of a line whose end has not arrived.
    partial: BytesMut,
}

impl Lines {
    pub fn of(mut input: impl Read + Send + 'static) -> Result<Self> {
        let (sender, reads) = mpsc::channel(READS_AHEAD);
        let read_all = move || {
            let mut buffer = vec![0; READ_BYTES];
            loop {
                let read = match input.read(&mut buffer) {
                    Ok(0) => return,
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                    read => read.map(|length| buffer[..length].to_vec()),
                };
                let failed = read.is_err();
                if sender.blocking_send(read).is_err() || failed {
                    return;
                }
            }
        };
        std::thread::Builder::new()
            .spawn(read_all)
            .context("cannot start a thread")?;
        Ok(Self {
            reads,
            partial: BytesMut::new(),
        })
    }

    /// At least one line, without its line feed, or none at the end of the input.
    pub async fn next_group(&mut self) -> Result<Vec<Bytes>> {
        let mut lines = Vec::new();
        while lines.is_empty() {
            // Only here, so that the lines before one that is too long have been handed out.
            ensure!(
                self.partial.len() <= LINE_BYTES,
                "a line is longer than the limit of {LINE_BYTES} bytes; split it"
            );
            let mut reads = Vec::new();
            if self.reads.recv_many(&mut reads, READS_AHEAD).await == 0 {
                lines.extend((!self.partial.is_empty()).then(|| self.partial.split().freeze()));
                break;
            }
            for read in reads {
                let read = read.context("cannot read standard input")?;
                for piece in read.split_inclusive(|byte| *byte == b'\n') {
                    let end = piece.strip_suffix(b"\n");
                    self.partial.extend_from_slice(end.unwrap_or(piece));
                    lines.extend(end.map(|_| self.partial.split().freeze()));
                }
            }
        }
        Ok(lines)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[tokio::test]
    async fn a_line_is_handed_out_while_the_input_stays_open() {
        let (reader, mut writer) = io::pipe().unwrap();
        let mut lines = Lines::of(reader).unwrap();
        writer.write_all(b"one\r\n\n\xfftw").unwrap();
        assert_eq!(lines.next_group().await.unwrap(), [&b"one\r"[..], b""]);
        writer.write_all(b"o").unwrap();
        drop(writer);
        assert_eq!(lines.next_group().await.unwrap(), [&b"\xfftwo"[..]]);
        assert!(lines.next_group().await.unwrap().is_empty());
    }

    #[tokio::test]
    async fn a_line_may_span_many_reads() {
        let long = vec![b'x'; 3 * READ_BYTES * READS_AHEAD];
        let mut lines = Lines::of(io::Cursor::new([&long, &b"\n"[..]].concat())).unwrap();
        assert!(lines.next_group().await.unwrap() == [long]);
    }
}
