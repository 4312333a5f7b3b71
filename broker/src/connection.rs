//! One client's connection. As in Kafka, its requests take effect and are answered in order.
//!
//! Kafka answers a Produce from the page cache, and here the answer waits for the disk. So the next
//! Produce is appended meanwhile, and shares a write and a sync with its neighbours.

use std::net::{SocketAddr, TcpStream};
use std::rc::Rc;
use std::time::Duration;

use doppel_net::{FrameError, RequestHead, read_frame_after, write_chunks};
use doppel_runtime::limits::{PIPELINED_ENTRIES, PIPELINED_REQUESTS};
use doppel_runtime::{Network, ShardNetwork, ShardStream, yield_if_needed};
use futures::channel::mpsc;
use futures::future::try_join;
use futures::{AsyncRead, AsyncReadExt, FutureExt, StreamExt};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::api::{self, Client, Closing, Reply};
use crate::shard::Shard;

/// Serves a connection until it ends.
pub(crate) async fn serve(shard: Rc<Shard>, stream: TcpStream, peer: SocketAddr) {
    let outcome = match ShardNetwork::adopt(stream) {
        Ok(mut stream) => serve_requests(&mut Client::new(shard, peer), &mut stream).await,
        Err(error) => Err(FrameError::Io(error).into()),
    };
    match outcome {
        Ok(()) => {}
        Err(
            cause @ (Closing::Frame(FrameError::Io(_) | FrameError::Truncated) | Closing::Idle),
        ) => {
            tracing::debug!("the connection from {peer} has ended: {cause}");
        }
        Err(cause) => tracing::warn!("closed the connection from {peer}: {cause}"),
    }
}

async fn serve_requests(client: &mut Client, stream: &mut ShardStream) -> Result<(), Closing> {
    let idle_limit = client.shard.node.settings.connections_max_idle;
    let (places, (reader, mut writer)) = (Semaphore::new(PIPELINED_REQUESTS), stream.split());
    // `places` bounds it.
    let (owe, owed) = mpsc::unbounded();
    let mut responses = owed
        .map(async |(reply, place)| match reply {
            Reply::Now(frame) => (Ok(frame), None, place),
            Reply::Records(frame, held) => (Ok(frame), Some(held), place),
            Reply::Later { frame, .. } => (frame.await, None, place),
        })
        .buffered(PIPELINED_REQUESTS);
    let respond = async {
        while let Some((frame, _held, _place)) = responses.next().await {
            let written = unless_idle(idle_limit, write_chunks(&mut writer, &frame?)).await?;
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
    owe: mpsc::UnboundedSender<(Reply, SemaphorePermit<'a>)>,
) -> Result<(), Closing> {
    let settings = client.shard.node.settings.clone();
    let take = async |count: usize| {
        let taken = places.acquire_many(count as u32).await;
        taken.expect("it is never closed")
    };
    let mut last_bytes = 0;
    loop {
        let mut place = take(1).await;
        let frame = read_frame_after(&mut reader, settings.socket_request_max_bytes, last_bytes);
        let Some(mut frame) = unless_idle(settings.connections_max_idle, frame).await?? else {
            return Ok(());
        };
        last_bytes = frame.len();
        let head = RequestHead::parse(&mut frame)?;
        if !api::overlaps(&head) {
            place.merge(take(PIPELINED_REQUESTS - 1).await);
        }
        let reply = api::answer(client, &head, frame).await?;
        let weight = match reply {
            Reply::Later { entries, .. } => entries / PIPELINED_ENTRIES,
            Reply::Now(_) | Reply::Records(..) => 0,
        };
        place.merge(take(weight.min(PIPELINED_REQUESTS - place.num_permits())).await);
        let _ = owe.unbounded_send((reply, place));
        match client.quotas.take_pause() {
            Duration::ZERO => yield_if_needed().await,
            pause => ShardNetwork::sleep(pause).await,
        }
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
