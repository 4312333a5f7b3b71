//! The answering side.

use std::cell::Cell;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use doppel_runtime::limits::{
    PEER_CALL_BYTES, PEER_CALLS, PEER_CONNECTIONS, PEER_FRAME_BYTES, SMALL_PEER_CALL_BYTES,
};
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::CallError;
use super::wire::{Frame, Kind, QUEUED_FRAMES, Reader, SILENCE, invalid, silent, write_frames};

/// The pause after `accept` fails, which it would otherwise do again at once.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

/// What a peer listener serves.
pub trait Service: 'static {
    /// What a greeting says of its sender.
    type Caller: Copy;

    /// The error is sent to the caller.
    fn admit(&self, greeting: &[u8]) -> Result<Self::Caller, String>;

    /// Once begun it runs to its end, even if the caller leaves.
    fn answer(
        &self,
        caller: Self::Caller,
        body: Bytes,
    ) -> impl Future<Output = Result<Vec<u8>, CallError>>;
}

/// Runs until it is dropped, which closes all its connections.
pub async fn listen<S: Service>(listener: TcpListener, service: Rc<S>) {
    let memory = Arc::new(Semaphore::new(PEER_CALL_BYTES));
    let warned = Rc::new(Cell::new(None::<Instant>));
    let warn = move |problem: String| {
        if warned
            .get()
            .is_none_or(|at| at.elapsed() >= WARNING_INTERVAL)
        {
            warned.set(Some(Instant::now()));
            tracing::warn!("the peer port {problem}");
        }
    };
    let mut connections = JoinSet::new();
    loop {
        let accepted = listener.accept().await;
        while connections.try_join_next().is_some() {}
        match accepted {
            Ok((_, from)) if connections.len() >= PEER_CONNECTIONS => warn(format!(
                "refuses {from}, since it has {PEER_CONNECTIONS} connections; let only the cluster's nodes reach it"
            )),
            Ok((stream, from)) => {
                let (service, memory, warn) = (service.clone(), memory.clone(), warn.clone());
                connections.spawn_local(async move {
                    match serve(stream, service, memory).await {
                        Err(error) if error.kind() == io::ErrorKind::InvalidData => warn(format!(
                            "has closed the connection from {from}: {error}. Clients belong on the client listener"
                        )),
                        ended => tracing::debug!("the peer {from} has gone: {ended:?}"),
                    }
                });
            }
            Err(error) => {
                warn(format!("cannot accept a connection: {error}"));
                sleep(ACCEPT_RETRY).await;
            }
        }
    }
}

async fn serve<S: Service>(
    stream: TcpStream,
    service: Rc<S>,
    memory: Arc<Semaphore>,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let (input, mut output) = stream.into_split();
    let mut reader = Reader {
        stream: BufReader::new(input),
        heard: &Cell::default(),
    };
    let greeting = timeout(SILENCE, reader.opening()).await;
    let greeting = greeting.map_err(|_| silent())??;
    if greeting.kind != Kind::Greeting {
        return Err(invalid("it began without a greeting"));
    }
    let caller = match service.admit(&greeting.body) {
        Ok(caller) => caller,
        Err(cause) => {
            let refusal = Frame::opening(Kind::Refusal, cause.as_bytes());
            return output.write_all(&refusal).await;
        }
    };
    output.write_all(&Frame::opening(Kind::Answer, &[])).await?;

    let (queue, mut unsent) = mpsc::channel(QUEUED_FRAMES);
    tokio::select! {
        ended = take_calls(reader, (service, caller), memory, queue) => ended,
        ended = write_frames(&mut output, &mut unsent) => ended,
    }
}

/// A call's place on its connection and its share of the memory, held until its answer is written.
type Held = Option<(OwnedSemaphorePermit, OwnedSemaphorePermit)>;

async fn take_calls<S: Service>(
    mut reader: Reader<'_>,
    (service, caller): (Rc<S>, S::Caller),
    memory: Arc<Semaphore>,
    queue: mpsc::Sender<(Frame, Held)>,
) -> io::Result<()> {
    // A call whose caller has given up still has its place here.
    let places = Arc::new(Semaphore::new(2 * PEER_CALLS));
    loop {
        let head = reader.next_head().await?;
        if head.kind != Kind::Call {
            return Err(invalid("it sent a frame that is no call"));
        }
        // Small calls never wait, so that large ones cannot hold up heartbeats and votes.
        let share = match head.length {
            ..=SMALL_PEER_CALL_BYTES => 0,
            length => length as u32,
        };
        let share = timeout(SILENCE, memory.clone().acquire_many_owned(share)).await;
        let share = share.map_err(|_| silent())?.map_err(io::Error::other)?;
        let Frame { number, body, .. } = reader.frame(head).await?;
        let Ok(place) = places.clone().try_acquire_owned() else {
            let busy = CallError::Unreached("it has too many calls under way; try again".into());
            _ = queue.send((reply(number, Err(busy)), None)).await;
            continue;
        };
        let (service, queue) = (service.clone(), queue.clone());
        tokio::task::spawn_local(async move {
            let frame = reply(number, service.answer(caller, body.into()).await);
            _ = queue.send((frame, Some((place, share)))).await;
        });
    }
}

fn reply(number: u64, answer: Result<Vec<u8>, CallError>) -> Frame {
    let (kind, body) = match answer {
        Ok(body) if body.len() > PEER_FRAME_BYTES => {
            let cause = format!(
                "its answer takes {} bytes, and the limit is {PEER_FRAME_BYTES}; ask for less at once",
                body.len()
            );
            (Kind::Failure, cause.into_bytes())
        }
        Ok(body) => (Kind::Answer, body),
        Err(CallError::Unreached(cause)) => (Kind::Refusal, cause.into_bytes()),
        Err(CallError::Unanswered(cause)) => (Kind::Failure, cause.into_bytes()),
    };
    Frame { kind, number, body }
}
