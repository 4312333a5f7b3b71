//! Opening a connection: dialling, TLS, and learning what the other end speaks.

use std::io;
use std::time::Instant;

use doppel_runtime::Network;
use doppel_security::tls::{Stream, TlsClient, TlsError};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiVersionsRequest, ApiVersionsResponse};
use kafka_protocol::protocol::{Request, StrBytes};

use super::address::{host_of, parse_address};
use super::{ClientError, ClientOptions, Connection};
use crate::decode;

/// The version asked for first. Later ones add nothing that we use, and cost most brokers a retry.
const FIRST_VERSION: i16 = 3;
/// An ApiVersions response. Text read as a length is far more, which is how it is recognised.
const HANDSHAKE_BYTES: usize = 1024 * 1024;

impl<N: Network> Connection<N> {
    /// Connects to `host:port`, negotiates versions and logs in.
    pub async fn connect(address: &str, options: &ClientOptions) -> Result<Self, ClientError> {
        if let Some(cause) = &options.security.fault {
            return Err(ClientError::Credentials(cause.clone()));
        }
        let address = parse_address(address)?;
        let stream = dial::<N>(&address, options).await?;
        let stream = match &options.security.tls {
            Some(tls) => Box::pin(Self::secure(tls, stream, &address, options)).await?,
            None => Stream::Plain(stream),
        };
        let mut connection = Self::negotiate(stream, address, options).await?;
        Box::pin(connection.log_in()).await?;
        Ok(connection)
    }

    async fn secure(
        tls: &TlsClient,
        stream: N::Stream,
        address: &str,
        options: &ClientOptions,
    ) -> Result<Stream<N::Stream>, ClientError> {
        let (address, after) = (address.to_owned(), options.connect_timeout);
        let failure = match N::timeout(after, tls.connect(host_of(&address), stream)).await {
            Some(Ok(stream)) => return Ok(stream),
            Some(Err(TlsError::Closed)) => ClientError::ClosedAtOnce {
                address: address.clone(),
            },
            Some(Err(cause)) => return Err(ClientError::Tls { address, cause }),
            None => ClientError::Silent {
                address: address.clone(),
                after,
            },
        };
        // A broker without TLS takes our first bytes for a length. Only ApiVersions is sent this way.
        let plain = async {
            Self::negotiate(
                Stream::Plain(dial::<N>(&address, options).await?),
                address.clone(),
                options,
            )
            .await
        };
        Err(match plain.await {
            Ok(_) => ClientError::NoTls { address },
            Err(_) => failure,
        })
    }

    async fn negotiate(
        stream: Stream<N::Stream>,
        address: String,
        options: &ClientOptions,
    ) -> Result<Self, ClientError> {
        let is_encrypted = stream.is_encrypted();
        let mut connection = Self::over(stream, address.clone(), options.clone());
        let versions = connection
            .ask_versions()
            .await
            .map_err(|error| match error {
                ClientError::TimedOut { address, after, .. } => {
                    ClientError::Silent { address, after }
                }
                ClientError::Disconnected { address, .. } if is_encrypted => {
                    ClientError::ClosedAfterTls { address }
                }
                ClientError::Oversized { address, size, .. }
                    if matches!((size as u32).to_be_bytes(), [0x15 | 0x16, 0x03, ..]) =>
                {
                    ClientError::WantsTls { address }
                }
                ClientError::Disconnected { address, .. } => ClientError::ClosedAtOnce { address },
                ClientError::Oversized { address, size, .. } => ClientError::NotKafka {
                    address,
                    protocol: recognise((size as u32).to_be_bytes()),
                },
                ClientError::Malformed { address, .. } => ClientError::NotKafka {
                    address,
                    protocol: UNRECOGNISED,
                },
                other => other,
            })?;
        if versions.error_code != 0 {
            let (api_key, code) = (ApiVersionsRequest::KEY, versions.error_code);
            return Err(ClientError::Broker {
                address,
                api_key,
                code,
            });
        }
        let ranges = versions.api_keys.iter();
        connection.versions = ranges
            .map(|api| (api.api_key, api.min_version..=api.max_version))
            .collect();
        Ok(connection)
    }

    async fn ask_versions(&mut self) -> Result<ApiVersionsResponse, ClientError> {
        let too_new = ResponseError::UnsupportedVersion.code();
        let request = ApiVersionsRequest::default()
            .with_client_software_name(StrBytes::from_static_str("doppel"))
            .with_client_software_version(StrBytes::from_static_str(env!("CARGO_PKG_VERSION")));
        let mut version = FIRST_VERSION;
        loop {
            let frame = self.encode(&request, version)?;
            let (api_key, timeout) = (ApiVersionsRequest::KEY, Some(self.options.connect_timeout));
            let body = self
                .exchange(api_key, frame, 0, HANDSHAKE_BYTES, timeout)
                .await?;
            if version == 0 || !body.starts_with(&too_new.to_be_bytes()) {
                return decode(body, version).map_err(|cause| self.malformed(api_key, cause));
            }
            // This refusal always has version 0. From Kafka 2.4 on, it says what to ask for.
            let refusal = decode::<ApiVersionsResponse>(body, 0).unwrap_or_default();
            let offered = refusal.api_keys.iter().find(|api| api.api_key == api_key);
            version = offered.map_or(0, |api| api.max_version.clamp(0, version - 1));
        }
    }
}

async fn dial<N: Network>(
    address: &str,
    options: &ClientOptions,
) -> Result<N::Stream, ClientError> {
    let (started, after) = (Instant::now(), options.connect_timeout);
    let unknown_host = |cause| ClientError::UnknownHost {
        address: address.to_owned(),
        cause,
    };
    let candidates = N::timeout(after, N::resolve(address))
        .await
        .ok_or_else(|| unknown_host(format!("no answer in {after:?}")))?
        .map_err(|error| unknown_host(error.to_string()))?;

    let mut failure = unknown_host("it has no address".to_owned());
    for (tried, candidate) in candidates.iter().enumerate() {
        // One address that drops packets must leave time for the name's others.
        let share = after.saturating_sub(started.elapsed()) / (candidates.len() - tried) as u32;
        let address = address.to_owned();
        let error = match N::timeout(share, N::open(*candidate, options.receive_buffer_bytes)).await
        {
            Some(Ok(stream)) => return Ok(stream),
            Some(Err(error)) if error.kind() == io::ErrorKind::ConnectionRefused => {
                ClientError::ConnectionRefused { address }
            }
            Some(Err(error)) => ClientError::ConnectFailed {
                address,
                cause: error.to_string(),
            },
            None => ClientError::ConnectTimedOut { address, after },
        };
        // A refusal says more than that this machine lacks a route for the other IP version.
        if !matches!(failure, ClientError::ConnectionRefused { .. }) {
            failure = error;
        }
    }
    Err(failure)
}

const UNRECOGNISED: &str = "another protocol";

/// Names a protocol by the first bytes that its server sends.
fn recognise(first: [u8; 4]) -> &'static str {
    match &first {
        // Some servers answer a request that they cannot parse with a bare error page.
        b"HTTP" | [b'<', ..] => "HTTP",
        b"SSH-" => "SSH",
        _ => UNRECOGNISED,
    }
}
