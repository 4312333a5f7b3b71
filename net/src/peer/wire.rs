//! The bytes of a peer connection. They are frames, and up to the greeting and its answer each follows
//! `DPQ` and a version byte:
//!
//! | bytes | field (big-endian) |
//! |---|---|
//! | 1 | the kind |
//! | 8 | the call's number |
//! | 4 | the length of the body, which follows |
//!
//! A side with nothing to say sends `Alive`, so a call may take any time and a frozen peer is still found out.

use std::cell::Cell;
use std::io;
use std::time::{Duration, Instant};

use doppel_runtime::limits::{PEER_FRAME_BYTES, PEER_SILENCE_MS};
use doppel_security::tls::{Stream, TlsError};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader, ReadHalf, WriteHalf};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::compat::Compat;

pub(super) const PREAMBLE: [u8; 4] = *b"DPQ\x01";
pub(super) const SILENCE: Duration = Duration::from_millis(PEER_SILENCE_MS);
/// A frame of a login, a greeting, or the answer to one.
const OPENING_BYTES: usize = 64 * 1024;
/// The frames that wait for a socket. Past it, their senders wait.
pub(super) const QUEUED_FRAMES: usize = 64;
const ALIVE_INTERVAL: Duration = Duration::from_millis(500);
/// What a frame's length alone can make us allocate, and the most that is copied to save a write.
const PIECE_BYTES: usize = 64 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Alive = 0,
    Greeting = 1,
    Call = 2,
    Answer = 3,
    /// The body says why the call had no effect.
    Refusal = 4,
    /// The body says why a call that was served has no answer.
    Failure = 5,
    Login = 6,
}

pub(super) struct Head {
    pub kind: Kind,
    pub number: u64,
    pub length: usize,
}

pub(super) struct Frame {
    pub kind: Kind,
    pub number: u64,
    pub body: Vec<u8>,
}

impl Frame {
    pub(super) fn head(&self) -> Vec<u8> {
        let length = (self.body.len() as u32).to_be_bytes();
        [&[self.kind as u8][..], &self.number.to_be_bytes(), &length].concat()
    }

    /// As one of the first frames of a connection.
    pub(super) fn opening(kind: Kind, number: u64, body: &[u8]) -> Vec<u8> {
        let frame = Self {
            kind,
            number,
            body: body.to_vec(),
        };
        [&PREAMBLE[..], &frame.head(), body].concat()
    }
}

type Socket = Compat<Stream<Compat<TcpStream>>>;
type Input = BufReader<ReadHalf<Socket>>;

/// One task must serve both halves, since TLS may have to write in order to read.
pub(super) struct Channel {
    pub input: Input,
    pub output: WriteHalf<Socket>,
}

/// The opening of a connection.
impl Channel {
    pub(super) async fn say(&mut self, kind: Kind, number: u64, body: &[u8]) -> io::Result<()> {
        self.output
            .write_all(&Frame::opening(kind, number, body))
            .await?;
        self.output.flush().await
    }

    pub(super) async fn opening(&mut self) -> io::Result<Frame> {
        let (stream, heard) = (&mut self.input, &Cell::default());
        let frame = Reader { stream, heard }.opening().await;
        frame.map_err(|error| {
            TlsError::within(&error).map_or(error, |it| invalid(format!("TLS failed: {it}")))
        })
    }

    /// A refusal is an error.
    pub(super) async fn ask(&mut self, kind: Kind, body: &[u8]) -> io::Result<Frame> {
        self.say(kind, 0, body).await?;
        match self.opening().await? {
            answer if answer.kind == Kind::Answer => Ok(answer),
            refusal => Err(invalid(String::from_utf8_lossy(&refusal.body))),
        }
    }
}

pub(super) fn invalid(problem: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, problem.to_string())
}

pub(super) fn silent() -> io::Error {
    let problem = format!("it has been silent for {SILENCE:?}");
    io::Error::new(io::ErrorKind::TimedOut, problem)
}

pub(super) struct Reader<'a> {
    pub stream: &'a mut Input,
    /// When the last bytes came.
    pub heard: &'a Cell<Option<Instant>>,
}

impl Reader<'_> {
    async fn opening(&mut self) -> io::Result<Frame> {
        match self.bytes(PREAMBLE.len()).await?[..] {
            ref found if found == PREAMBLE => {}
            [b'D', b'P', b'Q', version] => {
                return Err(invalid(format!(
                    "it speaks version {version} of the peer protocol; run a release that both know"
                )));
            }
            [0x15 | 0x16, 0x03, ..] => {
                return Err(invalid(
                    "it speaks TLS, and this node's peer port does not; give all nodes the same protocol",
                ));
            }
            _ => return Err(invalid("it does not speak doppel's peer protocol")),
        }
        let head = self.head(OPENING_BYTES).await?;
        self.frame(head).await
    }

    /// The head of the next frame that has something to say.
    pub(super) async fn next_head(&mut self) -> io::Result<Head> {
        loop {
            let head = self.head(PEER_FRAME_BYTES).await?;
            if (head.kind, head.length) != (Kind::Alive, 0) {
                return Ok(head);
            }
        }
    }

    pub(super) async fn frame(&mut self, head: Head) -> io::Result<Frame> {
        Ok(Frame {
            kind: head.kind,
            number: head.number,
            body: self.bytes(head.length).await?,
        })
    }

    async fn head(&mut self, limit: usize) -> io::Result<Head> {
        use Kind::*;
        use bytes::Buf;

        let mut fields = &self.bytes(13).await?[..];
        let (kind, number, length) = (fields.get_u8(), fields.get_u64(), fields.get_u32() as usize);
        let known = [Alive, Greeting, Call, Answer, Refusal, Failure, Login];
        match known.into_iter().find(|&it| it as u8 == kind) {
            None => Err(invalid(format!("a frame is of the unknown kind {kind}"))),
            Some(_) if length > limit => Err(invalid(format!(
                "a frame claims {length} bytes, and the limit is {limit}"
            ))),
            Some(kind) => Ok(Head {
                kind,
                number,
                length,
            }),
        }
    }

    async fn bytes(&mut self, length: usize) -> io::Result<Vec<u8>> {
        let (mut bytes, mut filled) = (Vec::new(), 0);
        while filled < length {
            bytes.resize(length.min(filled + PIECE_BYTES), 0);
            let read = timeout(SILENCE, self.stream.read(&mut bytes[filled..])).await;
            match read.map_err(|_| silent())?? {
                0 => return Err(io::Error::other("it closed the connection")),
                count => filled += count,
            }
            self.heard.set(Some(Instant::now()));
        }
        Ok(bytes)
    }
}

/// Writes frames until their senders are gone. What comes with a frame is dropped once that is written.
pub(super) async fn write_frames<T>(
    stream: &mut WriteHalf<Socket>,
    queue: &mut mpsc::Receiver<(Frame, T)>,
) -> io::Result<()> {
    let alive = Frame {
        kind: Kind::Alive,
        number: 0,
        body: Vec::new(),
    };
    loop {
        match timeout(ALIVE_INTERVAL, queue.recv()).await {
            Ok(Some((frame, _held))) => write(stream, &frame).await?,
            Ok(None) => return Ok(()),
            Err(_) => write(stream, &alive).await?,
        }
    }
}

async fn write(stream: &mut WriteHalf<Socket>, frame: &Frame) -> io::Result<()> {
    let (start, rest) = frame.body.split_at(frame.body.len().min(PIECE_BYTES));
    let first = [&frame.head(), start].concat();
    for piece in std::iter::once(&first[..]).chain(rest.chunks(PIECE_BYTES)) {
        let written = timeout(SILENCE, stream.write_all(piece)).await;
        written.map_err(|_| silent())??;
    }
    timeout(SILENCE, stream.flush())
        .await
        .map_err(|_| silent())?
}
