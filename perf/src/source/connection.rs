//! One client of the source, served by one blocking thread.

use std::io;
use std::net::TcpStream;
use std::sync::atomic::Ordering;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use bytes::Bytes;
use doppel_net::{
    FrameError, RequestHead, api_name, decode, encode_fetch_response, encode_response, read_frame,
    write_chunks,
};
use doppel_runtime::limits::REQUEST_BYTES;
use futures::io::AllowStdIo;
use kafka_protocol::messages::{ApiKey, FetchRequest};
use socket2::SockRef;

use super::{Replay, Shared, answers};
use crate::blocking::wait;

/// From this size on, a system call for each batch costs less than copying it.
const SENDFILE_BYTES: usize = 16 * 1024;

/// Answers requests until the client leaves. Only a request that makes no sense is an error.
pub fn serve(stream: &TcpStream, shared: &Shared) -> Result<()> {
    stream.set_nodelay(true)?;
    loop {
        let frame = match wait(read_frame(&mut AllowStdIo::new(stream), REQUEST_BYTES)) {
            Ok(Some(frame)) => frame,
            Err(error @ FrameError::Length { .. }) => return Err(error.into()),
            Ok(None) | Err(_) => return Ok(()),
        };
        if send(stream, &shared.replay, &answer(frame, shared)?).is_err() {
            return Ok(());
        }
    }
}

fn answer(mut body: Bytes, shared: &Shared) -> Result<Vec<Bytes>> {
    let RequestHead {
        api_key,
        version,
        correlation_id: id,
        ..
    } = RequestHead::parse(&mut body)?;
    let replay = &shared.replay;
    let frame = match ApiKey::try_from(api_key) {
        Ok(ApiKey::Fetch) => return Ok(fetch(id, version, &decode(body, version)?, shared)),
        Ok(ApiKey::ApiVersions) => encode_response(id, version, &answers::api_versions()),
        Ok(ApiKey::Metadata) => encode_response(
            id,
            version,
            &replay.metadata(decode(body, version)?, shared.address),
        ),
        Ok(ApiKey::DescribeConfigs) => {
            encode_response(id, version, &replay.configs(decode(body, version)?))
        }
        Ok(ApiKey::ListOffsets) => {
            encode_response(id, version, &replay.offsets(decode(body, version)?))
        }
        Ok(ApiKey::OffsetForLeaderEpoch) => {
            encode_response(id, version, &replay.epoch_ends(decode(body, version)?))
        }
        _ => bail!("it does not answer {}", api_name(api_key)),
    };
    Ok(vec![frame?])
}

fn fetch(correlation_id: i32, version: i16, request: &FetchRequest, shared: &Shared) -> Vec<Bytes> {
    shared.first_fetch.get_or_init(Instant::now);
    let (reply, bytes) = shared.replay.fetch(request);
    shared
        .served_bytes
        .fetch_add(bytes as u64, Ordering::Relaxed);
    let mut partitions = reply.topics.iter().flat_map(|topic| &topic.partitions);
    if bytes == 0 && request.min_bytes > 0 && partitions.all(|partition| partition.error_code == 0)
    {
        // Nothing more ever arrives, so only the source's stop ends this wait early.
        thread::park_timeout(Duration::from_millis(request.max_wait_ms.max(0) as u64));
    }
    encode_fetch_response(correlation_id, version, &reply)
}

/// Sends large batches by reference to the page cache, so that the source copies none of them.
fn send(stream: &TcpStream, replay: &Replay, chunks: &[Bytes]) -> io::Result<()> {
    let write = |chunks| wait(write_chunks(&mut AllowStdIo::new(stream), chunks));
    // Corked, the few bytes between two batches do not leave as a packet of their own.
    SockRef::from(stream).set_tcp_cork(true)?;
    let mut unsent = 0;
    for (index, chunk) in chunks.iter().enumerate() {
        let Some((file, mut position)) = replay
            .locate(chunk)
            .filter(|_| chunk.len() >= SENDFILE_BYTES)
        else {
            continue;
        };
        write(&chunks[unsent..index])?;
        unsent = index + 1;
        let mut left = chunk.len();
        while left > 0 {
            match rustix::io::retry_on_intr(|| {
                rustix::fs::sendfile(stream, file, Some(&mut position), left)
            })? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                sent => left -= sent,
            }
        }
    }
    write(&chunks[unsent..])?;
    SockRef::from(stream).set_tcp_cork(false)
}
