//! One client's connection. As in Kafka, its requests take effect and are answered in order.
//!
//! Kafka answers a Produce from the page cache, and here the answer waits for the disk. So the next
//! Produce is appended meanwhile, and shares a write and a sync with its neighbours.

use std::net::{SocketAddr, TcpStream};
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use doppel_net::{FrameError, RequestHead, read_frame_after, write_chunks};
use doppel_runtime::limits::{LOGIN_MS, PIPELINED_ENTRIES, PIPELINED_REQUESTS};
use doppel_runtime::{Network, ShardNetwork, ShardStream, yield_if_needed};
use doppel_security::Principal;
use doppel_security::tls::{Stream, TlsError};
use futures::channel::mpsc;
use futures::future::try_join;
use futures::{AsyncRead, AsyncReadExt, FutureExt, StreamExt};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::api::{self, Client, Closing, Reply, RequestKind};
use crate::shard::Shard;

const HTTP_GET: i64 = i32::from_be_bytes(*b"GET ") as i64;
/// A frame's length goes before it.
const LENGTH_BYTES: usize = 4;

/// A response that is owed, with its place in the pipeline.
struct Owed<'a> {
    reply: Reply,
    /// What was asked, and when. A bare SASL token is no request.
    request: Option<(RequestKind, Instant)>,
    place: SemaphorePermit<'a>,
}

/// Serves a connection until it ends.
pub(crate) async fn serve(shard: Rc<Shard>, stream: TcpStream, peer: SocketAddr, listener: usize) {
    shard.traffic.count(|it| it.connections += 1);
    let outcome = async {
        let stream = ShardNetwork::adopt(stream).map_err(FrameError::Io)?;
        let (mut stream, principal) = match &shard.node.settings.listeners[listener].security.tls {
            Some(tls) => {
                let accepted = ShardNetwork::timeout(
                    Duration::from_millis(LOGIN_MS),
                    Box::pin(tls.accept(stream)),
                );
                accepted.await.ok_or(Closing::Idle)??
            }
            None => (Stream::Plain(stream), Principal::anonymous()),
        };
        let mut client = Client::new(shard.clone(), peer, listener, principal);
        let served = serve_requests(&mut client, &mut stream).await;
        client.end_share_sessions().await;
        client.check_no_refusal_pends().and(served)
    };
    let outcome = outcome.await;
    shard.traffic.count(|it| {
        it.connections -= 1;
        it.failed_logins += u64::from(match &outcome {
            Err(Closing::Tls(cause)) => !matches!(cause, TlsError::Closed),
            other => matches!(other, Err(Closing::Unauthenticated(_))),
        });
    });
    match outcome {
        Ok(()) => {}
        Err(
            cause @ (Closing::Frame(FrameError::Io(_) | FrameError::Truncated)
            | Closing::Idle
            | Closing::Tls(TlsError::Closed)),
        ) => {
            tracing::debug!("the connection from {peer} has ended: {cause}");
        }
        Err(cause) => tracing::warn!("closed the connection from {peer}: {cause}"),
    }
}

async fn serve_requests(
    client: &mut Client,
    stream: &mut Stream<ShardStream>,
) -> Result<(), Closing> {
    let idle_limit = client.shard.node.settings.connections_max_idle;
    let (places, (reader, mut writer)) = (Semaphore::new(PIPELINED_REQUESTS), stream.split());
    // `places` bounds it.
    let (owe, owed) = mpsc::unbounded();
    let shard = client.shard.clone();
    let mut responses = owed
        .map(async |owed: Owed<'_>| {
            let (frame, held) = match owed.reply {
                Reply::Now(frame) => (Ok(frame), None),
                Reply::Records(frame, held) => (Ok(frame), Some(held)),
                Reply::Later { frame, .. } => (frame.await, None),
            };
            if let Some((kind, read_at)) = owed.request {
                shard.traffic.note_answer(kind, read_at.elapsed());
            }
            (frame, held, owed.place)
        })
        .buffered(PIPELINED_REQUESTS);
    let respond = async {
        while let Some((frame, _held, _place)) = responses.next().await {
            let frame = frame?;
            let bytes: usize = frame.iter().map(Bytes::len).sum();
            shard.traffic.count(|it| it.sent_bytes += bytes as u64);
            let written = unless_idle(idle_limit, write_chunks(&mut writer, &frame)).await?;
            written.map_err(FrameError::Io)?;
        }
        Ok::<_, Closing>(())
    };
    // What is owed is still sent after the requests have ended, however they did.
    let read = read_requests(client, reader, &places, owe).map(Ok);
    try_join(read, respond).await?.0
}

async fn read_requests<'a>(
    client: &mut Client,
    mut reader: impl AsyncRead + Unpin,
    places: &'a Semaphore,
    owe: mpsc::UnboundedSender<Owed<'a>>,
) -> Result<(), Closing> {
    let settings = client.shard.node.settings.clone();
    let take = async |count: usize| {
        let taken = places.acquire_many(count as u32).await;
        taken.expect("it is never closed")
    };
    let mut last_bytes = 0;
    loop {
        let mut place = take(1).await;
        let (limit, patience) = match client.login_deadline() {
            Some(deadline) => {
                let left = deadline
                    .checked_duration_since(Instant::now())
                    .ok_or(Closing::Idle)?;
                (settings.sasl_server_max_receive_size, Some(left))
            }
            None => (
                settings.socket_request_max_bytes,
                settings.connections_max_idle,
            ),
        };
        let frame = read_frame_after(&mut reader, limit, last_bytes);
        let Some(mut frame) = unless_idle(patience, frame).await?.map_err(explain)? else {
            return Ok(());
        };
        last_bytes = frame.len();
        (client.shard.traffic).count(|it| it.received_bytes += (LENGTH_BYTES + last_bytes) as u64);
        let (reply, request) = if client.expects_bare_token() {
            (Box::pin(api::answer_bare_token(client, frame)).await, None)
        } else {
            let (head, read_at) = (RequestHead::parse(&mut frame)?, Instant::now());
            if !api::overlaps(&head) {
                place.merge(take(PIPELINED_REQUESTS - 1).await);
            }
            let reply = api::answer(client, &head, frame).await?;
            (reply, Some((client.kind_of(&head), read_at)))
        };
        let weight = match reply {
            Reply::Later { entries, .. } => entries / PIPELINED_ENTRIES,
            Reply::Now(_) | Reply::Records(..) => 0,
        };
        place.merge(take(weight.min(PIPELINED_REQUESTS - place.num_permits())).await);
        let _ = owe.unbounded_send(Owed {
            reply,
            request,
            place,
        });
        client.check_not_refused()?;
        match client.quotas.take_pause() {
            Duration::ZERO => yield_if_needed().await,
            pause => {
                client.shard.traffic.count(|it| it.paused += pause);
                ShardNetwork::sleep(pause).await;
            }
        }
    }
}

fn explain(error: FrameError) -> Closing {
    match error {
        // The first bytes of a TLS handshake, read as a length.
        FrameError::Length { claimed, .. } if claimed >> 16 == 0x1603 => Closing::NotTls,
        FrameError::Length { claimed, .. } if i64::from(claimed) == HTTP_GET => Closing::Http,
        other => other.into(),
    }
}

async fn unless_idle<F: Future>(limit: Option<Duration>, future: F) -> Result<F::Output, Closing> {
    match limit {
        Some(limit) => ShardNetwork::timeout(limit, future)
            .await
            .ok_or(Closing::Idle),
        None => Ok(future.await),
    }
}
