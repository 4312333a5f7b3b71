//! A source behind a proxy that can tamper with its frames.

use std::io::{self, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use doppel_harness::NodeBuilder;

use crate::rig::Doppel;
use crate::rig::wire::read_frame;

/// A frame on its way through, with its size in front.
pub struct Passing<'a> {
    pub api_key: i16,
    pub is_response: bool,
    pub bytes: &'a mut Vec<u8>,
}

/// What a tamperer did to a frame.
#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    Untouched,
    Changed,
    /// The proxy hangs up after sending it.
    Last,
}

type Tamperer = Box<dyn FnMut(Passing) -> Verdict + Send>;

#[derive(Default)]
struct Shared {
    tamperer: Mutex<Option<Tamperer>>,
    changed_frames: AtomicUsize,
    spoilt_connections_ended: AtomicUsize,
}

pub struct ProxiedSource {
    /// A connection to its own address bypasses the proxy.
    pub node: Doppel,
    /// The proxy's address, which the node advertises as its own.
    pub address: String,
    shared: Arc<Shared>,
}

impl ProxiedSource {
    pub fn start() -> Self {
        Self::start_with(|node| node)
    }

    pub fn start_with(adjust: impl FnOnce(NodeBuilder) -> NodeBuilder) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let advertised = format!("PLAINTEXT://{address}");
        let node = Doppel::start_with(|node| adjust(node).set("advertised.listeners", advertised));
        let shared = Arc::<Shared>::default();
        let (target, state) = (node.address().to_owned(), shared.clone());
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (target, state) = (target.clone(), state.clone());
                thread::spawn(move || state.serve(client, &target));
            }
        });
        Self {
            node,
            address,
            shared,
        }
    }

    pub fn tamper(&self, tamperer: impl FnMut(Passing) -> Verdict + Send + 'static) {
        *self.shared.tamperer.lock().unwrap() = Some(Box::new(tamperer));
    }

    pub fn changed_frames(&self) -> usize {
        self.shared.changed_frames.load(Ordering::SeqCst)
    }

    /// How many of the connections that carried a changed frame have ended.
    pub fn spoilt_connections_ended(&self) -> usize {
        self.shared.spoilt_connections_ended.load(Ordering::SeqCst)
    }
}

impl Shared {
    fn serve(&self, client: TcpStream, target: &str) {
        let mut spoilt = false;
        // Either side's hanging up is the ordinary end.
        let _ = self.relay(client, target, &mut spoilt);
        self.spoilt_connections_ended
            .fetch_add(spoilt.into(), Ordering::SeqCst);
    }

    fn relay(&self, client: TcpStream, target: &str, spoilt: &mut bool) -> io::Result<()> {
        let mut ends = [client, TcpStream::connect(target)?];
        let mut api_key = 0;
        for is_response in [false, true].into_iter().cycle() {
            let mut bytes = read_frame(&mut ends[usize::from(is_response)])?;
            if !is_response {
                api_key = i16::from_be_bytes([bytes[4], bytes[5]]);
            }
            let frame = Passing {
                api_key,
                is_response,
                bytes: &mut bytes,
            };
            let verdict = match &mut *self.tamperer.lock().unwrap() {
                Some(tamperer) => tamperer(frame),
                None => Verdict::Untouched,
            };
            if verdict != Verdict::Untouched {
                *spoilt = true;
                self.changed_frames.fetch_add(1, Ordering::SeqCst);
            }
            let onward = &mut ends[usize::from(!is_response)];
            onward.set_nodelay(true)?;
            onward.write_all(&bytes)?;
            if verdict == Verdict::Last {
                break;
            }
        }
        Ok(())
    }
}
