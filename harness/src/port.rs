//! Loopback ports that stay free while their owner restarts.
//!
//! The kernel gives ports of its ephemeral range to outgoing connections, so a server that got one
//! by binding port 0 can lose it between two runs. These ports come from outside that range.

use std::net::{Ipv4Addr, TcpListener};
use std::ops::RangeInclusive;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use anyhow::{Result, bail};

/// Above the ports that well-known servers use.
const CANDIDATES: RangeInclusive<u16> = 12_000..=u16::MAX;
const LINUX_DEFAULT_EPHEMERAL: RangeInclusive<u16> = 32_768..=60_999;
const ATTEMPTS: usize = 2000;

/// A free port that no other harness on this host picks until it is dropped.
#[derive(Debug)]
pub struct Port {
    number: u16,
    /// An abstract socket named after the port: a lock that needs no file and dies with us.
    _claim: UnixDatagram,
}

impl Port {
    pub fn reserve() -> Result<Self> {
        let ephemeral = ephemeral_range().unwrap_or(LINUX_DEFAULT_EPHEMERAL);
        // Its own generator, since two processes may have seeded the global one alike.
        let mut rng = fastrand::Rng::with_seed(fastrand::u64(..) ^ u64::from(std::process::id()));
        for attempt in 0..ATTEMPTS {
            let number = rng.u16(CANDIDATES);
            // Some hosts make every port ephemeral. There, any free port has to do.
            if ephemeral.contains(&number) && attempt < ATTEMPTS / 2 {
                continue;
            }
            let name = SocketAddr::from_abstract_name(format!("doppel-port-{number}"))?;
            if let Ok(claim) = UnixDatagram::bind_addr(&name)
                && TcpListener::bind((Ipv4Addr::LOCALHOST, number)).is_ok()
            {
                return Ok(Self {
                    number,
                    _claim: claim,
                });
            }
        }
        bail!("found no free port on 127.0.0.1 in {ATTEMPTS} tries; is the loopback interface up?")
    }

    pub fn number(&self) -> u16 {
        self.number
    }

    /// `127.0.0.1:PORT`.
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.number)
    }
}

fn ephemeral_range() -> Option<RangeInclusive<u16>> {
    let text = std::fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range").ok()?;
    let mut ends = text.split_whitespace();
    Some(ends.next()?.parse().ok()?..=ends.next()?.parse().ok()?)
}
