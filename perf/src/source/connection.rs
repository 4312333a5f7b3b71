//! One client of the source, served by one blocking thread.

use std::io;
use std::net::TcpStream;

use anyhow::{Result, bail};
use bytes::Bytes;
use doppel_net::{
    FrameError, RequestHead, api_name, decode, encode_fetch_response, encode_response, read_frame,
    write_chunks,
};
use doppel_runtime::limits::REQUEST_BYTES;
use futures::io::AllowStdIo;
use kafka_protocol::messages::ApiKey;
use socket2::SockRef;

use super::fetch::Session;
use super::{Shared, answers};
use crate::blocking::wait;

/// From this size on, a system call for each batch costs less than copying it.
const SENDFILE_BYTES: usize = 16 * 1024;

/// Answers requests until the client leaves. Only a request that makes no sense is an error.
pub fn serve(stream: &TcpStream, shared: &Shared) -> Result<()> {
    stream.set_nodelay(true)?;
    let mut session = Session::default();
    loop {
        let frame = match wait(read_frame(&mut AllowStdIo::new(stream), REQUEST_BYTES)) {
            Ok(Some(frame)) => frame,
            Err(error @ FrameError::Length { .. }) => return Err(error.into()),
            Ok(None) | Err(_) => return Ok(()),
        };
        if send(stream, shared, &answer(frame, &mut session, shared)?).is_err() {
            return Ok(());
        }
    }
}

fn answer(mut body: Bytes, session: &mut Session, shared: &Shared) -> Result<Vec<Bytes>> {
    let RequestHead {
        api_key,
        version,
        correlation_id: id,
        ..
    } = RequestHead::parse(&mut body)?;
    let frame = match ApiKey::try_from(api_key) {
        Ok(ApiKey::Fetch) => {
            let reply = session.fetch(&decode(body, version)?, shared);
            return Ok(encode_fetch_response(id, version, &reply));
        }
        Ok(ApiKey::ApiVersions) => encode_response(id, version, &answers::api_versions()),
        Ok(ApiKey::Metadata) => {
            encode_response(id, version, &shared.metadata(decode(body, version)?))
        }
        Ok(ApiKey::DescribeConfigs) => {
            encode_response(id, version, &shared.configs(decode(body, version)?))
        }
        Ok(ApiKey::ListOffsets) => {
            encode_response(id, version, &shared.offsets(decode(body, version)?))
        }
        Ok(ApiKey::OffsetForLeaderEpoch) => {
            encode_response(id, version, &shared.epoch_ends(decode(body, version)?))
        }
        _ => bail!("it does not answer {}", api_name(api_key)),
    };
    Ok(vec![frame?])
}

/// Sends large batches by reference to the page cache, so that the source copies none of them.
fn send(stream: &TcpStream, shared: &Shared, chunks: &[Bytes]) -> io::Result<()> {
    let write = |chunks| wait(write_chunks(&mut AllowStdIo::new(stream), chunks));
    // Corked, the few bytes between two batches do not leave as a packet of their own.
    SockRef::from(stream).set_tcp_cork(true)?;
    let mut unsent = 0;
    for (index, chunk) in chunks.iter().enumerate() {
        let mut topics = (shared.topics.iter()).filter(|_| chunk.len() >= SENDFILE_BYTES);
        let Some((file, mut position)) = topics.find_map(|topic| topic.locate(chunk)) else {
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
