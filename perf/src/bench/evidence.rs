//! What the kernel can tell about where a pass spent its time. What it does not offer is left out.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::net::{TcpStream, ToSocketAddrs};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use doppel_harness::Node;
use rustix::fs::{major, minor};

use crate::usage::cpu_busy;

/// Fewer looks than this say nothing about a share.
const FEWEST_LOOKS: u32 = 5;

/// Each time is a part of `span`.
#[derive(Clone, Debug, Default)]
pub(super) struct Evidence {
    pub span: Duration,
    /// Of each of the shards' CPUs, whoever used it.
    pub cpus_busy: Vec<Duration>,
    /// With a request in flight.
    pub disk_busy: Option<Duration>,
    /// What the busiest network interface received, at its stated speed.
    pub interface_busy: Option<Duration>,
    pub looks: u32,
    /// The looks at which data lay unread in a socket to the source, for the worst of them.
    pub unread_looks: u32,
}

impl Evidence {
    pub fn add(&mut self, next: Self) {
        let sum = |a: Option<Duration>, b| a.zip(b).map(|(a, b)| a + b);
        self.span += next.span;
        (self.cpus_busy.iter_mut().zip(next.cpus_busy)).for_each(|(sum, more)| *sum += more);
        self.disk_busy = sum(self.disk_busy, next.disk_busy);
        self.interface_busy = sum(self.interface_busy, next.interface_busy);
        self.looks += next.looks;
        self.unread_looks += next.unread_looks;
    }

    pub fn share(&self, time: Duration) -> f64 {
        time.div_duration_f64(self.span).min(1.0)
    }

    pub fn unread_share(&self) -> Option<f64> {
        (self.looks >= FEWEST_LOOKS).then(|| f64::from(self.unread_looks) / f64::from(self.looks))
    }
}

pub(super) struct Observer {
    began: Instant,
    pid: u32,
    /// The node's own, in the notation of /proc/net/tcp.
    port: String,
    cpus: Vec<(usize, Duration)>,
    disk: Option<(PathBuf, Duration)>,
    interfaces: HashMap<PathBuf, Duration>,
    looks: u32,
    /// By the socket's inode.
    unread_looks: HashMap<String, u32>,
}

impl Observer {
    pub fn start(node: &Node, cpus: &[usize]) -> Result<Self> {
        let device = fs::metadata(node.data_dir())?.dev();
        let stat = PathBuf::from(format!(
            "/sys/dev/block/{}:{}/stat",
            major(device),
            minor(device)
        ));
        let port = node.address().parse::<std::net::SocketAddr>()?.port();
        Ok(Self {
            began: Instant::now(),
            pid: node.pid(),
            port: format!(":{port:04X}"),
            cpus: Result::from_iter(
                cpus.iter()
                    .map(|&cpu| cpu_busy(cpu).map(|busy| (cpu, busy))),
            )?,
            disk: disk_busy(&stat).map(|busy| (stat, busy)),
            interfaces: interfaces_busy(),
            looks: 0,
            unread_looks: HashMap::new(),
        })
    }

    /// Notes which of the node's connections to the source hold data that it has not read.
    pub fn look(&mut self) {
        let tables = ["tcp", "tcp6"].map(|it| fs::read_to_string(format!("/proc/net/{it}")).ok());
        if tables == [None, None] {
            return;
        }
        self.looks += 1;
        let unread = tables.iter().flatten().flat_map(|table| table.lines());
        let mut unread = HashSet::<_>::from_iter(unread.filter_map(|it| unread_in(it, &self.port)));
        let descriptors = fs::read_dir(format!("/proc/{}/fd", self.pid));
        for descriptor in descriptors.into_iter().flatten().flatten() {
            if unread.is_empty() {
                break;
            }
            let target = descriptor.path().read_link().unwrap_or_default();
            let inode =
                (target.to_str()).and_then(|it| it.strip_prefix("socket:[")?.strip_suffix(']'));
            if let Some(inode) = inode.filter(|inode| unread.remove(*inode)) {
                *self.unread_looks.entry(inode.to_owned()).or_default() += 1;
            }
        }
    }

    pub fn finish(self) -> Result<Evidence> {
        let since = |&(cpu, before): &(_, _)| cpu_busy(cpu).map(|now| now.saturating_sub(before));
        let interfaces = interfaces_busy().into_iter();
        let interfaces =
            interfaces.filter_map(|(it, now)| now.checked_sub(*self.interfaces.get(&it)?));
        Ok(Evidence {
            span: self.began.elapsed(),
            cpus_busy: self.cpus.iter().map(since).collect::<Result<_>>()?,
            disk_busy: (self.disk).and_then(|(stat, before)| disk_busy(&stat)?.checked_sub(before)),
            interface_busy: interfaces.max(),
            looks: self.looks,
            unread_looks: self.unread_looks.into_values().max().unwrap_or_default(),
        })
    }
}

/// The inode in a line of /proc/net/tcp, if that socket has unread data and is not on `port`.
fn unread_in<'a>(line: &'a str, port: &str) -> Option<&'a str> {
    let fields = Vec::from_iter(line.split_whitespace());
    let received = u64::from_str_radix(fields.get(4)?.split_once(':')?.1, 16).ok()?;
    (received > 0 && !fields[1].ends_with(port)).then_some(*fields.get(9)?)
}

fn disk_busy(stat: &std::path::Path) -> Option<Duration> {
    let stat = fs::read_to_string(stat).ok()?;
    Some(Duration::from_millis(
        stat.split_whitespace().nth(9)?.parse().ok()?,
    ))
}

/// For each interface that states a speed, the time that all it has received takes at that speed.
fn interfaces_busy() -> HashMap<PathBuf, Duration> {
    let busy = |entry: fs::DirEntry| {
        let number = |file| {
            fs::read_to_string(entry.path().join(file))
                .ok()?
                .trim()
                .parse::<u64>()
                .ok()
        };
        let bits = number("statistics/rx_bytes")?.saturating_mul(8);
        // Megabits a second are bits a microsecond.
        Some((
            entry.path(),
            Duration::from_micros(bits.checked_div(number("speed")?)?),
        ))
    };
    let interfaces = fs::read_dir("/sys/class/net").into_iter().flatten();
    interfaces.flatten().filter_map(busy).collect()
}

/// The quickest of a few TCP handshakes, which the broker's own speed plays no part in.
pub(super) fn round_trip(address: &str) -> Result<Duration> {
    let attempts = address.to_socket_addrs()?.flat_map(|target| [target; 3]);
    let times = attempts.filter_map(|target| {
        let began = Instant::now();
        let stream = TcpStream::connect_timeout(&target, Duration::from_secs(2));
        stream.ok().map(|_| began.elapsed())
    });
    (times.take(3).min()).with_context(|| format!("cannot reach {address:?} any more"))
}

#[test]
fn only_unread_data_on_an_outgoing_connection_counts() {
    let line = |queues| {
        format!("6: 0100007F:9AD0 0100007F:7A97 01 {queues} 00:00000000 00000000 0 0 4711 1")
    };
    let (sending, unread) = (line("00000010:00000000"), line("00000000:0001F000"));
    assert_eq!(unread_in(&unread, ":7A97"), Some("4711"));
    assert_eq!(unread_in(&unread, ":9AD0"), None);
    assert_eq!(unread_in(&sending, ":7A97"), None);
    assert_eq!(
        unread_in("sl local_address rem_address st tx_queue rx_queue", ":1"),
        None
    );
}
