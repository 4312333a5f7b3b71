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
use doppel_security::sasl::Denied;
use doppel_security::scram::{Credential, Hash};
use doppel_security::{Principal, ServerSecurity};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::wire::{
    Channel, Frame, Kind, QUEUED_FRAMES, Reader, SILENCE, invalid, silent, write_frames,
};
use super::{CallError, login};

/// The pause after `accept` fails, which it would otherwise do again at once.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

/// What a peer listener serves.
pub trait Service: 'static {
    /// What a greeting says of its sender.
    type Caller: Copy;

    fn scram_credential(&self, user: &str, hash: Hash) -> Option<Credential>;

    /// The error is sent to the caller, and logged.
    fn authorize(&self, principal: &Principal) -> Result<(), String>;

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
pub async fn listen<S: Service>(listener: TcpListener, security: ServerSecurity, service: Rc<S>) {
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
                let security = security.clone();
                connections.spawn_local(async move {
                    match serve(stream, &security, service, memory).await {
                        Err(error) if error.kind() == io::ErrorKind::InvalidData => warn(format!(
                            "has closed the connection from {from}: {error}. Clients belong on the client listener"
                        )),
                        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                            tracing::warn!("the peer port has refused {from}: {error}");
                        }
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
    security: &ServerSecurity,
    service: Rc<S>,
    memory: Arc<Semaphore>,
) -> io::Result<()> {
    let users = |user: &str, hash| service.scram_credential(user, hash);
    let accepted = timeout(SILENCE, login::accept(stream, security, &users)).await;
    let (mut channel, session, greeting) = accepted.map_err(|_| silent())??;
    if let Err(cause) = service.authorize(&session.principal) {
        return Err(login::refuse(&mut channel, Denied::openly(cause)).await);
    }
    let caller = match service.admit(&greeting.body) {
        Ok(caller) => caller,
        Err(cause) => return channel.say(Kind::Refusal, 0, cause.as_bytes()).await,
    };
    channel.say(Kind::Answer, 0, &[]).await?;

    let until = session
        .lifetime
        .and_then(|it| Instant::now().checked_add(it));
    let Channel {
        mut input,
        mut output,
    } = channel;
    let reader = Reader {
        stream: &mut input,
        heard: &Cell::default(),
    };
    let (queue, mut unsent) = mpsc::channel(QUEUED_FRAMES);
    tokio::select! {
        ended = take_calls(reader, (service, caller), until, memory, queue) => ended,
        ended = write_frames(&mut output, &mut unsent) => ended,
    }
}

/// A call's place on its connection and its share of the memory, held until its answer is written.
type Held = Option<(OwnedSemaphorePermit, OwnedSemaphorePermit)>;

async fn take_calls<S: Service>(
    mut reader: Reader<'_>,
    (service, caller): (Rc<S>, S::Caller),
    session_end: Option<Instant>,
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
        let place = match session_end.is_some_and(|it| it <= Instant::now()) {
            true => Err("the session has ended, and was not renewed"),
            false => (places.clone().try_acquire_owned())
                .map_err(|_| "it has too many calls under way; try again"),
        };
        let place = match place {
            Ok(place) => place,
            Err(cause) => {
                _ = queue
                    .send((reply(number, Err(CallError::Unreached(cause.into()))), None))
                    .await;
                continue;
            }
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
