//! A router that holds every IP packet for a fixed time.
//!
//! netem would do, but not every kernel has it. VDE's wirefilter carries no frame over 1,514 bytes,
//! and at that size it needs a whole core for less than MirrorMaker can copy on a good one.

use std::io::{ErrorKind, Read};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use socket2::{Domain, Protocol, Socket, Type};

/// The name of its threads.
pub const THREAD: &str = "delay-line";
/// The packets on their way, in both directions. Beyond that they are dropped, as by any router.
const PACKETS: usize = 65_536;
/// Holds the burst of a whole window while the line's thread waits for its CPU.
const BUFFER_BYTES: usize = 256 << 20;
/// Packets that are due within this time leave together, which saves wake-ups.
const GRAIN: Duration = Duration::from_micros(250);
const STOP_CHECK: Duration = Duration::from_millis(100);
const ETH_P_IP: u16 = 0x0800;
const IPPROTO_RAW: i32 = 255;
/// Where an IPv4 header has the destination address.
const DESTINATION_AT: usize = 16;

struct Packet {
    due: Instant,
    to: Ipv4Addr,
    bytes: Vec<u8>,
}

pub struct DelayLine {
    stopping: Arc<AtomicBool>,
    threads: Vec<JoinHandle<()>>,
}

impl DelayLine {
    /// Forwards what arrives for one of `ends`, in the caller's namespace and on its CPUs.
    pub fn start(delay: Duration, mtu: usize, ends: [Ipv4Addr; 2]) -> Result<Self> {
        let ip_packets = Protocol::from(i32::from(ETH_P_IP.to_be()));
        let input = Socket::new(Domain::PACKET, Type::DGRAM, Some(ip_packets))
            .context("cannot open a packet socket")?;
        rustix::net::sockopt::set_socket_recv_buffer_size_force(&input, BUFFER_BYTES)?;
        input.set_read_timeout(Some(STOP_CHECK))?;
        let output = Socket::new(Domain::IPV4, Type::RAW, Some(IPPROTO_RAW.into()))
            .context("cannot open a raw socket")?;
        let (queue, due) = sync_channel(PACKETS);
        let stopping = Arc::new(AtomicBool::new(false));
        let stop = stopping.clone();
        let named = || thread::Builder::new().name(THREAD.into());
        let threads = vec![
            named().spawn(move || deliver(&due, &output))?,
            named().spawn(move || collect(input, (delay, mtu, ends), &queue, &stop))?,
        ];
        Ok(Self { stopping, threads })
    }
}

impl Drop for DelayLine {
    fn drop(&mut self) {
        self.stopping.store(true, Ordering::Relaxed);
        self.threads
            .drain(..)
            .for_each(|thread| drop(thread.join()));
    }
}

fn collect(
    mut input: Socket,
    (delay, mtu, ends): (Duration, usize, [Ipv4Addr; 2]),
    queue: &SyncSender<Packet>,
    stopping: &AtomicBool,
) {
    let mut buffer = vec![0; mtu];
    while !stopping.load(Ordering::Relaxed) {
        let packet = match input.read(&mut buffer) {
            Ok(length) => &buffer[..length],
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
            {
                continue;
            }
            Err(error) => return eprintln!("the delay line has stopped: {error}"),
        };
        let address = packet.get(DESTINATION_AT..DESTINATION_AT + 4);
        if let Some(&to) = ends.iter().find(|end| address == Some(&end.octets())) {
            let (due, bytes) = (Instant::now() + delay, packet.to_vec());
            drop(queue.try_send(Packet { due, to, bytes }));
        }
    }
}

fn deliver(queue: &Receiver<Packet>, output: &Socket) {
    for packet in queue {
        let early = packet.due.saturating_duration_since(Instant::now());
        if !early.is_zero() {
            thread::sleep(early.max(GRAIN));
        }
        // A packet that cannot be sent is a lost one, which TCP makes up for.
        drop(output.send_to(&packet.bytes, &SocketAddrV4::new(packet.to, 0).into()));
    }
}
