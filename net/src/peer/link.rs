//! The calling side: one connection to one peer, which is opened when it is needed.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::io;
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use doppel_runtime::limits::{PEER_CALLS, PEER_FRAME_BYTES};
use doppel_security::ClientSecurity;
use futures::future::select_ok;
use tokio::sync::{Mutex, Semaphore, mpsc, oneshot};
use tokio::time::timeout;

use super::CallError::{self, Unanswered, Unreached};
use super::login;
use super::wire::{Channel, Frame, Kind, QUEUED_FRAMES, Reader, SILENCE, invalid, write_frames};
use crate::printable;

type Heard = Rc<Cell<Option<Instant>>>;

/// Dropping it closes its connection.
pub struct Link {
    greeting: Vec<u8>,
    security: ClientSecurity,
    connect_timeout: Duration,
    /// When the connection's session is so near its end that another must take its place.
    renew_at: Cell<Option<Instant>>,
    connection: RefCell<Option<Connection>>,
    /// Held while connecting. It has the time and the cause of the last failure.
    connecting: Mutex<Option<(Instant, String)>>,
    heard: Heard,
}

#[derive(Clone)]
struct Connection {
    queue: mpsc::Sender<(Frame, ())>,
    calls: Rc<Calls>,
}

/// The calls that wait for their answers.
struct Calls {
    /// Closed with the connection.
    places: Semaphore,
    next_number: Cell<u64>,
    waiting: RefCell<HashMap<u64, oneshot::Sender<Result<Bytes, CallError>>>>,
}

/// Forgets a call whose caller has left.
struct Waiting<'a>(&'a Calls, u64);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.waiting.borrow_mut().remove(&self.1);
    }
}

impl Link {
    pub fn new(greeting: Vec<u8>, security: ClientSecurity, connect_timeout: Duration) -> Self {
        Self {
            greeting,
            security,
            renew_at: Cell::default(),
            connect_timeout,
            connection: RefCell::default(),
            connecting: Mutex::default(),
            heard: Rc::default(),
        }
    }

    pub fn is_connected(&self) -> bool {
        self.open_connection().is_some()
    }

    /// When the peer last sent anything on a connection that it had accepted.
    pub fn last_heard(&self) -> Option<Instant> {
        self.heard.get()
    }

    /// Unless it is connected, tries all the addresses and keeps the first that accepts the greeting.
    pub async fn connect(&self, addresses: impl FnOnce() -> Vec<String>) -> Result<(), CallError> {
        let began = Instant::now();
        // One caller renews, and the others go on over the old connection, which ends with its last call.
        let renews = self.renew_at.get().is_some_and(|at| at <= began);
        if renews {
            self.renew_at.set(Some(began + 2 * self.connect_timeout));
        } else if self.is_connected() {
            return Ok(());
        }
        let mut failure = self.connecting.lock().await;
        match &*failure {
            _ if self.is_connected() && !renews => return Ok(()),
            // Those who waited for one attempt share its outcome, or each would add a timeout.
            Some((at, cause)) if *at > began => return Err(Unreached(cause.clone())),
            _ => {}
        }
        let addresses = addresses();
        if addresses.is_empty() {
            return Err(Unreached("its address is not known".to_owned()));
        }
        let attempts = addresses.iter().map(|address| {
            Box::pin(async move {
                let late = || format!("no answer in {:?}", self.connect_timeout);
                let greeted = timeout(self.connect_timeout, self.greet(address)).await;
                let greeted = greeted.map_or_else(|_| Err(late()), |it| it.map_err(text));
                greeted.map_err(|cause| printable(&format!("{address}: {cause}")).to_string())
            })
        });
        match select_ok(attempts).await {
            Ok(((channel, renew_at), _)) => {
                self.renew_at.set(renew_at);
                self.heard.set(Some(Instant::now()));
                let connection = Connection::start(channel, self.heard.clone());
                self.connection.replace(Some(connection));
                Ok(())
            }
            Err(_) if self.is_connected() => Ok(()),
            Err(cause) => {
                *failure = Some((Instant::now(), cause.clone()));
                Err(Unreached(cause))
            }
        }
    }

    /// Makes a call on the open connection. It waits for as long as the peer shows signs of life, and
    /// may be dropped at any time.
    pub async fn call(&self, body: Vec<u8>) -> Result<Bytes, CallError> {
        let closed = || Unreached("the connection has closed".to_owned());
        if body.len() > PEER_FRAME_BYTES {
            return Err(Unreached(format!(
                "the call takes {} bytes, and the limit is {PEER_FRAME_BYTES}; ask for less at once",
                body.len()
            )));
        }
        let Connection { queue, calls } = self.open_connection().ok_or_else(closed)?;
        let busy = |_| Unreached(format!("{PEER_CALLS} calls to it are under way; try again"));
        let place = timeout(SILENCE, calls.places.acquire()).await;
        let _place = place.map_err(busy)?.map_err(|_| closed())?;
        let slot = queue.reserve().await.map_err(|_| closed())?;
        if calls.places.is_closed() {
            return Err(closed());
        }

        let number = calls.next_number.replace(calls.next_number.get() + 1);
        let (reply, answer) = oneshot::channel();
        calls.waiting.borrow_mut().insert(number, reply);
        let _waiting = Waiting(&calls, number);
        let kind = Kind::Call;
        slot.send((Frame { kind, number, body }, ()));
        let lost = |_| Err(Unanswered("the connection has closed".to_owned()));
        answer.await.unwrap_or_else(lost)
    }

    fn open_connection(&self) -> Option<Connection> {
        let connection = self.connection.borrow().clone();
        connection.filter(|it| !it.calls.places.is_closed())
    }

    async fn greet(&self, address: &str) -> io::Result<(Channel, Option<Instant>)> {
        let (mut channel, renew_at) = login::connect(address, &self.security).await?;
        channel.ask(Kind::Greeting, &self.greeting).await?;
        Ok((channel, renew_at))
    }
}

impl Connection {
    fn start(
        Channel {
            mut input,
            mut output,
        }: Channel,
        heard: Heard,
    ) -> Self {
        let (queue, mut unsent) = mpsc::channel(QUEUED_FRAMES);
        let calls = Rc::new(Calls {
            places: Semaphore::new(PEER_CALLS),
            next_number: Cell::new(1),
            waiting: RefCell::default(),
        });
        let connection = Self {
            queue,
            calls: calls.clone(),
        };
        tokio::task::spawn_local(async move {
            let (stream, heard) = (&mut input, &heard);
            let ended = tokio::select! {
                ended = calls.take_answers(Reader { stream, heard }) => ended,
                ended = write_frames(&mut output, &mut unsent) => ended,
            };
            calls.places.close();
            let cause = ended.err().map(text).unwrap_or_default();
            for (_, reply) in calls.waiting.take() {
                _ = reply.send(Err(Unanswered(cause.clone())));
            }
        });
        connection
    }
}

impl Calls {
    async fn take_answers(&self, mut reader: Reader<'_>) -> io::Result<()> {
        loop {
            let head = reader.next_head().await?;
            let Frame { kind, number, body } = reader.frame(head).await?;
            let cause = || printable(&String::from_utf8_lossy(&body)).to_string();
            let answer = match kind {
                Kind::Refusal => Err(Unreached(cause())),
                Kind::Failure => Err(Unanswered(cause())),
                Kind::Answer => Ok(body.into()),
                _ => return Err(invalid("it sent a frame that is no answer")),
            };
            if let Some(reply) = self.waiting.borrow_mut().remove(&number) {
                _ = reply.send(answer);
            }
        }
    }
}

fn text(error: io::Error) -> String {
    error.to_string()
}
