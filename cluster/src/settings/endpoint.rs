//! `host:port`, with or without a listener's name before it.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

use doppel_runtime::limits::HOST_BYTES;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    /// A name or an address, without brackets. In a listener, empty means all interfaces.
    pub host: String,
    /// In a listener, 0 means a free port.
    pub port: u16,
}

impl Endpoint {
    /// The host to bind, which is never empty.
    pub fn bind_host(&self) -> &str {
        if self.host.is_empty() {
            "0.0.0.0"
        } else {
            &self.host
        }
    }

    /// Whether the host stands for all interfaces, so that nobody can connect to it.
    pub(super) fn is_wildcard(&self) -> bool {
        self.bind_host()
            .parse()
            .is_ok_and(|address: IpAddr| address.is_unspecified())
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (host, port) = text.rsplit_once(':')?;
        let is_plain = |text: &str| text.chars().all(crate::names::is_name_char);
        let host = match host.strip_prefix('[') {
            Some(rest) => {
                let inner = rest.strip_suffix(']')?;
                let (address, zone) = inner.split_once('%').unwrap_or((inner, ""));
                (address.parse::<Ipv6Addr>().is_ok() && is_plain(zone)).then_some(inner)?
            }
            None => is_plain(host).then_some(host)?,
        };
        let port = port.parse().ok()?;
        (host.len() <= HOST_BYTES).then(|| Self {
            host: host.to_owned(),
            port,
        })
    }

    /// Parses `NAME://host:port`. The name comes back in capitals, as Kafka compares it.
    pub(super) fn parse_named(text: &str) -> Option<(String, Self)> {
        let (name, address) = text.split_once("://")?;
        let valid = !name.is_empty() && name.chars().all(crate::names::is_name_char);
        valid.then_some((name.to_ascii_uppercase(), Self::parse(address)?))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(f, "[{}]:{}", self.host, self.port)
        } else {
            write!(f, "{}:{}", self.host, self.port)
        }
    }
}
