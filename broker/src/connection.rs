//! One client's connection. As in Kafka, its requests are served one at a time, in order.

use std::net::{SocketAddr, TcpStream};
use std::rc::Rc;
use std::time::Duration;

use doppel_net::{FrameError, RequestHead, read_frame, write_chunks};
use doppel_runtime::{Network, ShardNetwork, ShardStream, yield_if_needed};

use crate::api::{self, Client, Closing};
use crate::shard::Shard;

/// Serves a connection until it ends.
pub(crate) async fn serve(shard: Rc<Shard>, stream: TcpStream, peer: SocketAddr) {
    let outcome = match ShardNetwork::adopt(stream) {
        Ok(mut stream) => serve_requests(&mut Client::new(shard), &mut stream).await,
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
    let settings = client.shard.node.settings.clone();
    let idle_limit = settings.connections_max_idle;
    loop {
        let frame = unless_idle(
            idle_limit,
            read_frame(stream, settings.socket_request_max_bytes),
        );
        let Some(mut frame) = frame.await?? else {
            return Ok(());
        };
        let head = RequestHead::parse(&mut frame)?;
        let response = api::answer(client, &head, frame).await?;
        let written = unless_idle(idle_limit, write_chunks(stream, &response)).await?;
        written.map_err(FrameError::Io)?;
        yield_if_needed().await;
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
