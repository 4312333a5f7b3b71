//! One connection to one broker, with one call at a time.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use bytes::Bytes;
use doppel_runtime::Network;
use doppel_runtime::limits::RESPONSE_BYTES;
use doppel_security::ClientSecurity;
use doppel_security::tls::{Stream, TlsError};
use kafka_protocol::protocol::{HeaderVersion, Request};

use super::ClientError;
use crate::admin::{self, AdminRequest};
use crate::head::parse_response_head;
use crate::{FrameError, Guarded, RequestHead, WireError, decode, read_frame, write_chunks};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClientOptions {
    pub client_id: String,
    /// For reaching the broker, and again for its first answer.
    pub connect_timeout: Duration,
    pub request_timeout: Duration,
    /// Without one the kernel sizes the socket's buffer as the link needs.
    pub receive_buffer_bytes: Option<usize>,
    pub security: ClientSecurity,
}

impl Default for ClientOptions {
    fn default() -> Self {
        Self {
            client_id: "doppel".to_owned(),
            connect_timeout: Duration::from_secs(5),
            request_timeout: Duration::from_secs(30),
            receive_buffer_bytes: None,
            security: ClientSecurity::default(),
        }
    }
}

/// A connection whose versions are negotiated. After a call that failed, timed out or was dropped
/// half-way, it refuses all others: the stream may be in the middle of a frame.
pub struct Connection<N: Network> {
    stream: Stream<N::Stream>,
    address: String,
    pub(super) options: ClientOptions,
    pub(super) versions: HashMap<i16, RangeInclusive<i16>>,
    /// When the next call must first log in again.
    pub(super) renew_at: Option<Instant>,
    correlation_id: i32,
    /// Cleared for as long as a call is under way, so that a dropped one leaves it cleared.
    usable: bool,
}

impl<N: Network> Connection<N> {
    pub(super) fn over(stream: Stream<N::Stream>, address: String, options: ClientOptions) -> Self {
        Self {
            stream,
            address,
            options,
            versions: HashMap::new(),
            renew_at: None,
            correlation_id: 0,
            usable: true,
        }
    }

    /// The broker's `host:port`.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// False once a call has failed half-way.
    pub fn is_usable(&self) -> bool {
        self.usable
    }

    /// The highest version of a request that both sides have.
    pub fn version<R: Request>(&self) -> Result<i16, ClientError> {
        self.version_within::<R>(0..=i16::MAX)
    }

    /// As [`Self::version`], for a caller that can use only some versions.
    pub fn version_within<R: Request>(
        &self,
        wanted: RangeInclusive<i16>,
    ) -> Result<i16, ClientError> {
        let ours = R::VERSIONS.min.max(*wanted.start())..=R::VERSIONS.max.min(*wanted.end());
        self.highest_common(R::KEY, ours)
    }

    /// Calls at the highest common version.
    pub async fn call<R: Request<Response: Guarded>>(
        &mut self,
        request: &R,
    ) -> Result<R::Response, ClientError> {
        self.call_at(request, self.version::<R>()?).await
    }

    pub async fn call_at<R: Request<Response: Guarded>>(
        &mut self,
        request: &R,
        version: i16,
    ) -> Result<R::Response, ClientError> {
        self.call_waiting(request, version, Duration::ZERO).await
    }

    /// As [`Self::call_at`], for a request that asks the broker to hold it for up to `wait`.
    pub(super) async fn call_waiting<R: Request<Response: Guarded>>(
        &mut self,
        request: &R,
        version: i16,
        wait: Duration,
    ) -> Result<R::Response, ClientError> {
        self.keep_session().await?;
        self.round_trip(request, version, wait).await
    }

    pub(super) async fn round_trip<R: Request<Response: Guarded>>(
        &mut self,
        request: &R,
        version: i16,
        wait: Duration,
    ) -> Result<R::Response, ClientError> {
        let frame = self.encode(request, version)?;
        let timeout = Some(self.options.request_timeout.saturating_add(wait));
        let header_version = R::Response::header_version(version);
        let body = self
            .exchange(R::KEY, frame, header_version, RESPONSE_BYTES, timeout)
            .await?;
        decode(body, version).map_err(|cause| self.malformed(R::KEY, cause))
    }

    /// Writes a request and returns its correlation ID. The caller reads the whole response from
    /// [`Self::stream_mut`], and drops the connection if it cannot. With SASL it must do so before the next.
    pub async fn send<R: Request>(
        &mut self,
        request: &R,
        version: i16,
    ) -> Result<i32, ClientError> {
        self.keep_session().await?;
        let frame = self.encode(request, version)?;
        self.begin()?;
        let after = self.options.request_timeout;
        let written = N::timeout(after, write_chunks(&mut self.stream, &[frame])).await;
        written
            .ok_or_else(|| self.timed_out(R::KEY, after))?
            .map_err(|error| self.lost(error))?;
        self.usable = true;
        Ok(self.correlation_id)
    }

    /// The stream, at the start of the next response.
    pub fn stream_mut(&mut self) -> &mut Stream<N::Stream> {
        &mut self.stream
    }

    /// Makes a mirror admin call. Without a `timeout` it waits for as long as the node takes.
    pub async fn admin<R: AdminRequest>(
        &mut self,
        request: &R,
        timeout: Option<Duration>,
    ) -> Result<R::Response, ClientError> {
        if !admin::KEYS
            .iter()
            .any(|key| self.versions.contains_key(key))
        {
            return Err(ClientError::NotDoppel {
                address: self.address.clone(),
            });
        }
        let version = self.highest_common(R::KEY, 0..=0)?;
        self.keep_session().await?;
        let frame = self
            .next_head(R::KEY, version)
            .frame(256, |body| serde_json::to_writer(body, request));
        let frame = frame.map_err(|cause| self.bad_request(R::KEY, cause))?;
        let body = self
            .exchange(R::KEY, frame, 0, RESPONSE_BYTES, timeout)
            .await?;
        let answer =
            admin::decode_response(&body).map_err(|cause| self.malformed(R::KEY, cause))?;
        answer.map_err(ClientError::Admin)
    }

    fn highest_common(&self, api_key: i16, ours: RangeInclusive<i16>) -> Result<i16, ClientError> {
        let theirs = self.versions.get(&api_key);
        let highest = theirs.map(|theirs| (theirs, *theirs.end().min(ours.end())));
        match highest {
            Some((theirs, version)) if theirs.contains(&version) && ours.contains(&version) => {
                Ok(version)
            }
            _ => Err(ClientError::Unsupported {
                address: self.address.clone(),
                api_key,
                ours,
                theirs: theirs.cloned(),
            }),
        }
    }

    fn next_head(&mut self, api_key: i16, version: i16) -> RequestHead {
        self.correlation_id = self.correlation_id.checked_add(1).unwrap_or(0);
        let (correlation_id, client_id) = (self.correlation_id, self.options.client_id.clone());
        RequestHead {
            api_key,
            version,
            correlation_id,
            client_id,
        }
    }

    pub(super) fn encode<R: Request>(
        &mut self,
        request: &R,
        version: i16,
    ) -> Result<Bytes, ClientError> {
        let size = request.compute_size(version).unwrap_or(0);
        let frame = self
            .next_head(R::KEY, version)
            .frame(size, |body| request.encode(body, version));
        frame.map_err(|cause| self.bad_request(R::KEY, cause))
    }

    /// Sends the frame that was encoded last, and returns the body of its response.
    pub(super) async fn exchange(
        &mut self,
        api_key: i16,
        frame: Bytes,
        header_version: i16,
        limit: usize,
        timeout: Option<Duration>,
    ) -> Result<Bytes, ClientError> {
        self.begin()?;
        let round_trip = async {
            write_chunks(&mut self.stream, &[frame]).await?;
            read_frame(&mut self.stream, limit).await
        };
        let answer = match timeout {
            Some(after) => N::timeout(after, round_trip)
                .await
                .ok_or_else(|| self.timed_out(api_key, after))?,
            None => round_trip.await,
        };
        let mut body = match answer {
            Ok(Some(frame)) => frame,
            Ok(None) => return Err(self.lost("the broker closed it")),
            Err(FrameError::Length { claimed, limit }) => {
                return Err(match usize::try_from(claimed) {
                    Ok(size) => ClientError::Oversized {
                        address: self.address.clone(),
                        size,
                        limit,
                    },
                    Err(_) => self.malformed(api_key, WireError::Length("size")),
                });
            }
            Err(FrameError::Io(error)) if let Some(cause) = TlsError::within(&error) => {
                let address = self.address.clone();
                return Err(ClientError::Tls { address, cause });
            }
            Err(error) => return Err(self.lost(error)),
        };
        let answered = parse_response_head(&mut body, header_version)
            .map_err(|cause| self.malformed(api_key, cause))?;
        if answered != self.correlation_id {
            let cause = format!("it answers request {answered}, not {}", self.correlation_id);
            return Err(self.malformed(api_key, WireError::Decode(cause)));
        }
        self.usable = true;
        Ok(body)
    }

    fn begin(&mut self) -> Result<(), ClientError> {
        if std::mem::take(&mut self.usable) {
            Ok(())
        } else {
            Err(self.lost("an earlier call on it did not finish"))
        }
    }

    /// The error for a response that makes no sense. Its sender is not trusted with another call.
    pub(super) fn malformed(&mut self, api_key: i16, cause: WireError) -> ClientError {
        self.usable = false;
        ClientError::Malformed {
            address: self.address.clone(),
            api_key,
            cause,
        }
    }

    fn bad_request(&self, api_key: i16, cause: WireError) -> ClientError {
        ClientError::BadRequest {
            address: self.address.clone(),
            api_key,
            cause,
        }
    }

    fn timed_out(&self, api_key: i16, after: Duration) -> ClientError {
        ClientError::TimedOut {
            address: self.address.clone(),
            api_key,
            after,
        }
    }

    pub(super) fn give_up(&mut self) {
        self.usable = false;
    }

    pub(super) fn lost(&self, cause: impl ToString) -> ClientError {
        ClientError::Disconnected {
            address: self.address.clone(),
            cause: cause.to_string(),
        }
    }
}
