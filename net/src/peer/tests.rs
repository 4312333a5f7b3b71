use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use doppel_runtime::limits::{PEER_CALLS, PEER_FRAME_BYTES};
use doppel_runtime::{Signal, run_control};
use doppel_security::Principal;
use doppel_security::scram::{Credential, Hash};
use futures::future::{join, join_all};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, spawn_local};

use super::wire::{Frame, Kind};
use super::*;

/// Echoes, except that `hang` is never answered and `refuse` is refused.
#[derive(Default)]
struct Echo {
    hanging: Signal,
}

impl Service for Echo {
    type Caller = ();

    fn scram_credential(&self, _: &str, _: Hash) -> Option<Credential> {
        None
    }

    fn authorize(&self, _: &Principal) -> Result<(), String> {
        Ok(())
    }

    fn admit(&self, greeting: &[u8]) -> Result<(), String> {
        (greeting == b"friend").then_some(()).ok_or("who?".into())
    }

    async fn answer(&self, (): (), body: Bytes) -> Result<Vec<u8>, CallError> {
        match &body[..] {
            b"hang" => {
                self.hanging.raise();
                std::future::pending().await
            }
            b"refuse" => Err(CallError::Unreached("no".into())),
            _ => Ok(body.to_vec()),
        }
    }
}

async fn echo() -> (String, Rc<Echo>, JoinHandle<()>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, echo) = (listener.local_addr().unwrap(), Rc::new(Echo::default()));
    let task = spawn_local(listen(listener, Default::default(), echo.clone()));
    (address.to_string(), echo, task)
}

async fn link(greeting: &str, addresses: &[&str]) -> Result<Link, CallError> {
    let link = Link::new(greeting.into(), Default::default(), Duration::from_secs(60));
    let addresses = || addresses.iter().map(|&it| it.to_owned()).collect();
    link.connect(addresses).await.map(|()| link)
}

#[test]
fn calls_pass_one_that_hangs_and_only_that_one_is_in_doubt_when_the_peer_ends() {
    let test = async {
        let (address, echo, task) = echo().await;
        let link = link("friend", &[&address]).await.unwrap();
        let hanging = echo.hanging.next();
        let others = async {
            hanging.await;
            let sizes = (0..3 * PEER_CALLS).map(|n| if n % 500 == 7 { 300_000 + n } else { n });
            let bodies = Vec::from_iter(sizes.map(|size| vec![size as u8; size]));
            let answers = join_all(bodies.iter().map(|body| link.call(body.clone()))).await;
            assert!(answers.into_iter().map(Result::unwrap).eq(bodies));
            let refused = link.call("refuse".into()).await;
            assert_eq!(refused, Err(CallError::Unreached("no".into())));
            let too_large = link.call(vec![0; PEER_FRAME_BYTES + 1]).await;
            assert!(matches!(too_large, Err(CallError::Unreached(_))));
            task.abort();
        };
        let (hung, ()) = join(link.call("hang".into()), others).await;
        assert!(matches!(hung, Err(CallError::Unanswered(_))), "{hung:?}");
        let late = link.call("late".into()).await;
        assert!(matches!(late, Err(CallError::Unreached(_))), "{late:?}");
    };
    run_control(test).unwrap();
}

#[test]
fn a_link_takes_the_address_that_answers_and_names_a_refusal() {
    let test = async {
        let (address, _, _task) = echo().await;
        let mute = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mute = mute.local_addr().unwrap().to_string();
        link("friend", &[&mute, &address]).await.unwrap();
        let refused = link("stranger", &[&address]).await.err().unwrap();
        assert_eq!(refused, CallError::Unreached(format!("{address}: who?")));
    };
    run_control(test).unwrap();
}

#[test]
fn bytes_that_break_the_protocol_close_their_connection_alone() {
    let test = async {
        let (address, _, _task) = echo().await;
        let link = link("friend", &[&address]).await.unwrap();
        let greeting = Frame::opening(Kind::Greeting, 0, b"friend");
        let head = |kind: u8, length: u32| [&[kind][..], &[0; 8], &length.to_be_bytes()].concat();
        for bytes in [
            b"GET / HTTP/1.1\r\n\r\n".to_vec(),
            b"DPQ\x02".to_vec(),
            Frame::opening(Kind::Call, 0, b"friend"),
            [&greeting[..4], &head(1, 1 << 20)].concat(),
            [greeting.clone(), head(2, u32::MAX)].concat(),
            [greeting.clone(), head(3, 0)].concat(),
            [greeting.clone(), head(0, 1)].concat(),
            [greeting.clone(), head(99, 0)].concat(),
        ] {
            let mut stream = TcpStream::connect(&address).await.unwrap();
            stream.write_all(&bytes).await.unwrap();
            let mut answer = Vec::new();
            _ = stream.read_to_end(&mut answer).await;
            // An `Alive` frame would show that it was kept open.
            assert!(answer.len() <= Frame::opening(Kind::Answer, 0, &[]).len());
        }
        assert_eq!(link.call("still".into()).await.unwrap(), "still");
    };
    run_control(test).unwrap();
}
