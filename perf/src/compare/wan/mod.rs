//! A long link between two network namespaces. Packets are delayed, not a TCP stream, so each end's
//! buffers and windows matter as they do between regions.
//!
//! The namespaces have no names and no way out. They end with the last process that uses them.

mod delay_line;

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use doppel_harness::run_to_end;

use self::delay_line::DelayLine;
pub use self::delay_line::THREAD;
use super::host::Host;
use super::report::LinkFigures;
use super::site::{Site, outcome};

pub const SOURCE: Ipv4Addr = Ipv4Addr::new(10, 77, 1, 2);
pub const DESTINATION: Ipv4Addr = Ipv4Addr::new(10, 77, 2, 2);
const ONE_WAY: Duration = Duration::from_millis(50);
const MTU: usize = 9000;
/// Kafka's sockets are left to the kernel's tuning, which stops at the last of these numbers.
const TCP_SETTINGS: &[(&str, &str)] = &[
    ("tcp_wmem", "4096 131072 67108864"),
    ("tcp_rmem", "4096 131072 67108864"),
    ("tcp_slow_start_after_idle", "0"),
    // Otherwise a turn would start with what the last one's connections had learned.
    ("tcp_no_metrics_save", "1"),
];
/// The best of several spans counts, since slow start or a loss can spoil any one.
const PROBE_SPAN: Duration = Duration::from_millis(700);
const PROBE_SPANS: usize = 7;
const PROBE_PATIENCE: Duration = Duration::from_secs(10);

pub struct Link {
    pub source: Arc<File>,
    pub destination: Arc<File>,
    pub figures: LinkFigures,
    _line: DelayLine,
}

impl Link {
    pub fn open(host: &Host) -> Result<Self> {
        Self::build(host).context(
            "cannot make the delayed link; run as root, with Debian's iproute2, ethtool and \
             util-linux or their like, or leave the wan scenarios out with --scenarios",
        )
    }

    fn build(host: &Host) -> Result<Self> {
        let site = |cpus: &[usize]| {
            let namespace = Some(Arc::new(new_namespace()?));
            let cpus = cpus.to_vec();
            anyhow::Ok(Site { cpus, namespace })
        };
        let (source, middle) = (site(&host.source_cpus)?, site(&host.source_cpus)?);
        let destination = site(&host.destination_cpus)?;
        connect(&middle, &source, "source", SOURCE)?;
        connect(&middle, &destination, "destination", DESTINATION)?;
        let line = middle.run(|| {
            // The delay line forwards, so the kernel must not.
            set_ipv4("ip_forward", "0")?;
            DelayLine::start(ONE_WAY, MTU, [SOURCE, DESTINATION])
        })?;
        Ok(Self {
            figures: probe(&source, &destination)?,
            source: source.namespace.expect("it was given one"),
            destination: destination.namespace.expect("it was given one"),
            _line: line,
        })
    }
}

fn new_namespace() -> Result<File> {
    let mut holder = Command::new("unshare")
        .args(["--net", "sh", "-c", "echo; read -r _"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .context("cannot run unshare")?;
    let pipe = holder.stdout.as_mut().expect("it is piped");
    let ready = pipe.read_exact(&mut [0]);
    let namespace = ready.and_then(|()| File::open(format!("/proc/{}/ns/net", holder.id())));
    let said = holder.wait_with_output()?.stderr;
    namespace
        .ok()
        .with_context(|| String::from_utf8_lossy(&said).trim().to_owned())
}

/// Joins an end to the middle by a veth pair, and routes all its traffic there.
fn connect(middle: &Site, end: &Site, name: &str, address: Ipv4Addr) -> Result<()> {
    let tool = |program, words: &str| run_to_end(Command::new(program).args(words.split(' ')));
    let gateway = Ipv4Addr::from_bits(address.to_bits() - 1);
    let descriptor = end.namespace.as_ref().expect("an end has one").as_raw_fd();
    let namespace = format!("/proc/{}/fd/{descriptor}", std::process::id());
    middle.run(|| {
        let peer = format!("peer name wan mtu {MTU} netns {namespace}");
        tool("ip", &format!("link add {name} mtu {MTU} type veth {peer}"))?;
        tool("ip", &format!("address add {gateway}/30 dev {name}"))?;
        tool("ip", &format!("link set {name} up"))
    })?;
    end.run(|| {
        tool("ip", "link set lo up")?;
        tool("ip", &format!("address add {address}/30 dev wan"))?;
        tool("ip", "link set wan up")?;
        tool("ip", &format!("route add 10.77.0.0/16 via {gateway}"))?;
        // The delay line needs packets as a wire has them: checksummed, and within the MTU.
        tool("ethtool", "--offload wan tx off")?;
        (TCP_SETTINGS.iter()).try_for_each(|(key, value)| set_ipv4(key, value))
    })
}

/// Affects only the calling thread's namespace.
fn set_ipv4(key: &str, value: &str) -> Result<()> {
    let path = format!("/proc/sys/net/ipv4/{key}");
    fs::write(&path, value).with_context(|| format!("cannot write {path}"))
}

/// The round trip, and what one bare TCP connection carries once its window has grown.
fn probe(source: &Site, destination: &Site) -> Result<LinkFigures> {
    let listener = source.run(|| Ok(TcpListener::bind((SOURCE, 0))?))?;
    let address = listener.local_addr()?;
    let (mut stream, round_trip, congestion_control) = destination.run(|| {
        let began = Instant::now();
        let stream = TcpStream::connect_timeout(&address, PROBE_PATIENCE)?;
        let round_trip = began.elapsed();
        let name = fs::read_to_string("/proc/sys/net/ipv4/tcp_congestion_control")?;
        Ok((stream, round_trip, name.trim().to_owned()))
    })?;
    let mut sender = listener.accept()?.0;
    sender.set_write_timeout(Some(PROBE_PATIENCE))?;
    stream.set_read_timeout(Some(PROBE_PATIENCE))?;
    let mb_per_sec = thread::scope(|scope| {
        let sending = scope.spawn(|| {
            source.enter()?;
            let zeros = vec![0; 1 << 20];
            // The receiver ends this, by closing.
            while sender.write_all(&zeros).is_ok() {}
            anyhow::Ok(())
        });
        let rate = destination.run(move || {
            let mut buffer = vec![0; 1 << 20];
            let mut receive = |length| {
                let (began, mut bytes) = (Instant::now(), 0);
                while began.elapsed() < length {
                    let count = stream.read(&mut buffer)?;
                    ensure!(count > 0, "the link's test connection ended");
                    bytes += count;
                }
                Ok(bytes as f64 / 1e6 / began.elapsed().as_secs_f64())
            };
            (0..PROBE_SPANS).try_fold(0.0, |best: f64, _| Ok(best.max(receive(PROBE_SPAN)?)))
        });
        outcome(sending).and(rate)
    })?;
    Ok(LinkFigures {
        round_trip_ms: round_trip.as_secs_f64() * 1e3,
        mb_per_sec,
        congestion_control,
    })
}
