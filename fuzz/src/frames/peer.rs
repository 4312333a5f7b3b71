//! A peer listener on loopback, whose service echoes. It must answer exactly the calls that are whole,
//! and close the connection at a frame that is wrong.

use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use doppel_net::peer::{CallError, Service, listen};
use doppel_runtime::limits::PEER_FRAME_BYTES;
use doppel_security::Principal;
use doppel_security::scram::{Credential, Hash};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};
use tokio::task::LocalSet;

const PREAMBLE: &[u8] = b"DPQ\x01";
const OPENING_BYTES: usize = 64 << 10;
const ALIVE: u8 = 0;
const GREETING: u8 = 1;
const CALL: u8 = 2;
const ANSWER: u8 = 3;
const LOGIN: u8 = 6;

/// The kind, the number and the body.
type Frame<'a> = (u8, u64, &'a [u8]);

struct Echo;

impl Service for Echo {
    type Caller = ();

    fn scram_credential(&self, _: &str, _: Hash) -> Option<Credential> {
        None
    }

    fn authorize(&self, _: &Principal) -> Result<(), String> {
        Ok(())
    }

    fn admit(&self, _: &[u8]) -> Result<(), String> {
        Ok(())
    }

    async fn answer(&self, (): (), body: Bytes) -> Result<Vec<u8>, CallError> {
        Ok(body.to_vec())
    }
}

thread_local! {
    static LISTENER: &'static (Runtime, LocalSet, SocketAddr) = {
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let (tasks, address) = (LocalSet::new(), listener.local_addr().unwrap());
        tasks.spawn_local(listen(listener, Default::default(), Rc::new(Echo)));
        Box::leak(Box::new((runtime, tasks, address)))
    };
}

fn encode((kind, number, body): Frame) -> Vec<u8> {
    [
        &[kind][..],
        &number.to_be_bytes(),
        &crate::input::framed(body),
    ]
    .concat()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let frames: [Frame; 4] = [
        (GREETING, 0, b"hello"),
        (CALL, 1, b"one"),
        (ALIVE, 0, b""),
        (CALL, 2, b""),
    ];
    vec![[PREAMBLE, &frames.map(encode).concat()].concat()]
}

#[derive(PartialEq)]
enum Stop {
    Unfinished,
    Wrong,
}

/// The next frame, unless `is_right` refuses its kind and length.
fn take<'a>(rest: &mut &'a [u8], is_right: fn(u8, usize) -> bool) -> Result<Frame<'a>, Stop> {
    let mut head = rest.split_off(..13).ok_or(Stop::Unfinished)?;
    let (kind, number, length) = (head.get_u8(), head.get_u64(), head.get_u32() as usize);
    if !is_right(kind, length) {
        return Err(Stop::Wrong);
    }
    let body = rest.split_off(..length).ok_or(Stop::Unfinished)?;
    Ok((kind, number, body))
}

/// Notes the answers that are due, and gives what the stream ends in.
fn read_ahead<'a>(mut rest: &'a [u8], due: &mut Vec<Frame<'a>>) -> Result<(), Stop> {
    if rest.split_off(..4).ok_or(Stop::Unfinished)? != PREAMBLE {
        return Err(Stop::Wrong);
    }
    let opens = |kind, length| kind <= LOGIN && length <= OPENING_BYTES;
    match take(&mut rest, opens)?.0 {
        GREETING => due.push((ANSWER, 0, b"")),
        // Its refusal is delayed on purpose.
        LOGIN => return Err(Stop::Unfinished),
        _ => return Err(Stop::Wrong),
    }
    let follows = |kind, length| matches!((kind, length), (ALIVE, 0) | (CALL, ..=PEER_FRAME_BYTES));
    while !rest.is_empty() {
        if let (CALL, number, body) = take(&mut rest, follows)? {
            due.push((ANSWER, number, body));
        }
    }
    Ok(())
}

async fn next_frame(stream: &mut TcpStream) -> std::io::Result<(u8, u64, Vec<u8>)> {
    let (kind, number) = (stream.read_u8().await?, stream.read_u64().await?);
    let mut body = vec![0; stream.read_u32().await? as usize];
    stream.read_exact(&mut body).await?;
    Ok((kind, number, body))
}

pub fn check(input: &[u8]) -> bool {
    let mut due = Vec::new();
    let end = read_ahead(input, &mut due);
    let must_close = end == Err(Stop::Wrong);
    let (runtime, tasks, address) = LISTENER.with(|it| *it);
    tasks.block_on(runtime, async {
        let mut stream = TcpStream::connect(address).await.unwrap();
        // A reset leaves no port in TIME_WAIT.
        let socket = socket2::SockRef::from(&stream);
        socket.set_linger(Some(Duration::ZERO)).unwrap();
        stream.write_all(input).await.unwrap();
        let mut preamble = [0; 4];
        if !due.is_empty() && stream.read_exact(&mut preamble).await.is_ok() {
            assert_eq!(preamble, PREAMBLE);
        }
        while must_close || !due.is_empty() {
            let Ok((kind, number, body)) = next_frame(&mut stream).await else {
                return assert!(must_close, "it closed with {due:?} unanswered");
            };
            match due.iter().position(|&it| it == (kind, number, &body[..])) {
                Some(index) => _ = due.remove(index),
                None => assert_eq!(kind, ALIVE, "nothing asked for {number}: {body:?}"),
            }
        }
    });
    end.is_ok()
}
