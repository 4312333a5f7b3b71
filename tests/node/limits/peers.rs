//! The peer port. Most of these run its listener in this process, to decide when a call is answered.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use doppel_harness::Voters;
use doppel_net::peer::{CallError, Link, Service, listen};
use doppel_runtime::limits::*;
use doppel_runtime::{Signal, raise_open_file_limit, run_control};
use doppel_security::Principal;
use doppel_security::scram::{Credential, Hash};
use futures::future::{join, join_all};
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

use super::Capped;
use super::waits::lasting;
use crate::rig::{PATIENCE, assert_names};

/// A frame before the greeting's answer.
pub(super) const OPENING_BYTES: usize = 64 * 1024;
pub(super) const METADATA_WAIT_MS: u64 = 30_000;

/// Answers a call with as many bytes as its first four say, once it is not held.
#[derive(Default)]
struct Gate {
    calls: Cell<usize>,
    is_held: Cell<bool>,
    changed: Signal,
}

impl Service for Gate {
    type Caller = ();

    fn scram_credential(&self, _: &str, _: Hash) -> Option<Credential> {
        None
    }

    fn authorize(&self, _: &Principal) -> Result<(), String> {
        Ok(())
    }

    fn admit(&self, _: &[u8]) -> Result<(), String> {
        Ok(())
    }

    async fn answer(&self, (): (), body: Bytes) -> Result<Vec<u8>, CallError> {
        self.calls.update(|it| it + 1);
        self.changed.raise();
        self.changed.until(|| !self.is_held.get()).await;
        Ok(vec![
            0;
            u32::from_be_bytes(*body.first_chunk().unwrap())
                as usize
        ])
    }
}

impl Gate {
    /// Waits for so many calls, and sees no further one come for a moment.
    async fn holds(&self, calls: usize) {
        self.changed.until(|| self.calls.get() >= calls).await;
        sleep(Duration::from_millis(200)).await;
        assert_eq!(self.calls.get(), calls);
    }

    fn hold(&self, is_held: bool) {
        self.is_held.set(is_held);
        self.changed.raise();
    }
}

fn with_listener(test: impl AsyncFnOnce(&Gate, &str)) {
    let run = async {
        let (listener, gate) = (
            TcpListener::bind("127.0.0.1:0").await.unwrap(),
            Rc::<Gate>::default(),
        );
        let address = listener.local_addr().unwrap().to_string();
        spawn_local(listen(listener, Default::default(), gate.clone()));
        timeout(PATIENCE, test(&gate, &address)).await.unwrap();
    };
    run_control(run).unwrap();
}

async fn greet(address: &str, bytes: usize) -> Result<Link, CallError> {
    let link = Link::new(vec![0; bytes], Default::default(), PATIENCE);
    link.connect(|| vec![address.to_owned()])
        .await
        .map(|()| link)
}

async fn call(link: &Link, bytes: usize, answer_bytes: usize) -> Result<usize, CallError> {
    let mut body = vec![0; bytes];
    body[..4].copy_from_slice(&(answer_bytes as u32).to_be_bytes());
    link.call(body).await.map(|answer| answer.len())
}

#[test]
#[ignore = "moves hundreds of megabytes"]
fn greetings_calls_and_answers_may_have_their_full_sizes() {
    with_listener(async |gate, address| {
        assert!(greet(address, OPENING_BYTES + 1).await.is_err());
        let link = greet(address, OPENING_BYTES).await.unwrap();
        let most = PEER_FRAME_BYTES;
        assert_eq!(call(&link, most, most).await, Ok(most));
        assert!(matches!(
            call(&link, most + 1, 0).await,
            Err(CallError::Unreached(_))
        ));
        assert!(matches!(
            call(&link, 4, most + 1).await,
            Err(CallError::Unanswered(_))
        ));

        gate.calls.set(0);
        gate.hold(true);
        let (count, other) = (PEER_CALL_BYTES / most, greet(address, 0).await.unwrap());
        let filling = join_all((0..count).map(|_| call(&link, most, 0)));
        let further = async {
            gate.holds(count).await;
            let sizes = [SMALL_PEER_CALL_BYTES, SMALL_PEER_CALL_BYTES + 1];
            let release = async {
                gate.holds(count + 1).await;
                gate.hold(false);
            };
            join(join_all(sizes.map(|it| call(&other, it, 0))), release)
                .await
                .0
        };
        let (filling, further) = join(filling, further).await;
        assert!(filling.iter().chain(&further).all(Result::is_ok));
    });
}

#[test]
#[ignore = "outwaits a time-out"]
fn a_call_past_those_under_way_waits_and_is_then_refused() {
    let test = async |gate: &Gate, address: &str| {
        let link = greet(address, 0).await.unwrap();
        gate.hold(true);
        let under_way = join_all((0..PEER_CALLS).map(|_| call(&link, 4, 0)));
        let further = async {
            gate.holds(PEER_CALLS).await;
            assert!(matches!(
                call(&link, 4, 0).await,
                Err(CallError::Unreached(_))
            ));
            let release = async {
                gate.holds(PEER_CALLS).await;
                gate.hold(false);
            };
            join(call(&link, 4, 0), release).await.0
        };
        let (under_way, further) = join(under_way, further).await;
        assert!(under_way.iter().chain([&further]).all(Result::is_ok));
    };
    lasting(PEER_SILENCE_MS, || with_listener(test));
}

#[test]
#[ignore = "takes 2,000 descriptors"]
fn the_peer_port_takes_so_many_connections() {
    raise_open_file_limit();
    with_listener(async |_, address| {
        let mut links = Vec::new();
        for _ in 0..PEER_CONNECTIONS {
            links.push(greet(address, 0).await.unwrap());
        }
        assert!(greet(address, 0).await.is_err());
        assert_eq!(call(&links[0], 4, 1).await, Ok(1));
        links.pop();
        while greet(address, 0).await.is_err() {
            sleep(Duration::from_millis(10)).await;
        }
    });
}

#[test]
#[ignore = "outwaits a time-out"]
fn a_call_waits_so_long_for_metadata_that_its_receiver_lacks() {
    let voters = Voters::reserve(1).unwrap();
    let _node = Capped::with(128, |node| voters.enrol(1, node));
    let link = async |greeting: Value| {
        let link = Link::new(greeting.to_string().into(), Default::default(), PATIENCE);
        link.connect(|| vec![voters.address(1)]).await.unwrap();
        link
    };
    let ask = async {
        let status = link(Value::Null).await.call(r#""Status""#.into()).await;
        let addressee = serde_json::from_slice(&status.unwrap()).unwrap();
        // A metadata version that never comes, and a name of no bytes.
        let call = [&br#""Call""#[..], &u64::MAX.to_be_bytes(), &[0]].concat();
        timeout(PATIENCE, link(addressee).await.call(call))
            .await
            .unwrap()
    };
    let refusal = lasting(METADATA_WAIT_MS, || run_control(ask).unwrap()).unwrap_err();
    assert_names(&refusal.to_string(), &["has not caught up"]);
}
