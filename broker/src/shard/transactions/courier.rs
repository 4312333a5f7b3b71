//! Takes what transactions have for other nodes to their client listeners, gathered into few requests.
//!
//! Each node has its own queues and connections, so one that is silent delays nothing for the others.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use doppel_cluster::{Member, NodeEpoch};
use doppel_net::{ClientOptions, Connection, Guarded};
use doppel_runtime::limits::{
    COURIER_CONNECTIONS, COURIER_PARTITIONS, COURIER_QUEUE, GATHERED_CALLS,
};
use doppel_runtime::{NodeId, ShardNetwork, spawn};
use doppel_security::ClientSecurity;
use futures::channel::oneshot;
use kafka_protocol::protocol::Request;

/// What doppel adds to Kafka's requests is in tagged fields with this number, each in big-endian.
pub(super) const TAG: i32 = 10_000;
/// What a request may take beyond the time that its receiver is given.
const SLACK: Duration = Duration::from_secs(5);
const IDLE_LIMIT: Duration = Duration::from_secs(60);

pub(super) type Tags = BTreeMap<i32, Bytes>;

pub(super) fn tagged(content: impl Into<Bytes>) -> Tags {
    Tags::from([(TAG, content.into())])
}

/// How long the receiver of a request with so many transactions may wait, if a courier has brought it.
pub(crate) fn peers_patience(tags: &Tags, transactions: usize) -> Option<Duration> {
    let ms = u32::from_be_bytes(tags.get(&TAG)?[..].try_into().ok()?);
    let patience = Duration::from_millis(ms.into()).min(Pace::Patient.patience());
    (transactions <= GATHERED_CALLS).then_some(patience)
}

/// A request is answered as a whole. So what waits for a slow replica is given up on soon, and is sent
/// again with its like.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Pace {
    Brisk,
    Patient,
}

impl Pace {
    pub(super) fn patience(self) -> Duration {
        match self {
            Self::Brisk => Duration::from_millis(500),
            Self::Patient => Duration::from_secs(5),
        }
    }
}

/// One transaction's part of a request.
pub(super) trait Parcel: Sized + 'static {
    type Request: Request<Response: Guarded>;
    type Answer: 'static;
    const VERSION: i16;

    fn partitions(&self) -> usize;

    fn pack(parcels: Vec<Self>, tags: Tags) -> Self::Request;

    /// One for each parcel, in their order.
    fn unpack(response: <Self::Request as Request>::Response) -> Vec<Self::Answer>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Undelivered {
    Unsent(String),
    /// It may have had its effect, or may still have it.
    Unanswered(String),
}

type Reply<P> = oneshot::Sender<Result<<P as Parcel>::Answer, Undelivered>>;
type Lanes<P> = HashMap<(NodeId, Pace), Rc<Lane<P>>>;

pub(super) struct Courier<P: Parcel>(RefCell<Lanes<P>>);

/// The way to one process.
struct Lane<P: Parcel> {
    epoch: NodeEpoch,
    address: String,
    security: ClientSecurity,
    pace: Pace,
    queue: RefCell<VecDeque<(P, Reply<P>)>>,
    /// The tasks that empty the queue, each over one connection.
    carriers: Cell<usize>,
    idle: RefCell<Vec<(Connection<ShardNetwork>, Instant)>>,
}

impl<P: Parcel> Default for Courier<P> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

impl<P: Parcel> Courier<P> {
    /// If it is dropped, the parcel may still arrive.
    pub(super) async fn send(
        &self,
        (to, security): (&Member, &ClientSecurity),
        pace: Pace,
        parcel: P,
    ) -> Result<P::Answer, Undelivered> {
        let (lane, (reply, answer)) = (self.lane(to, security, pace), oneshot::channel());
        if lane.queue.borrow().len() >= COURIER_QUEUE {
            let cause = format!(
                "{COURIER_QUEUE} transactions are waiting for node {}",
                to.id()
            );
            return Err(Undelivered::Unsent(cause));
        }
        lane.queue.borrow_mut().push_back((parcel, reply));
        if lane.carriers.get() < COURIER_CONNECTIONS {
            lane.carriers.update(|count| count + 1);
            spawn(lane.carry());
        }
        let short = |_| Undelivered::Unanswered("the answer leaves it out".to_owned());
        answer.await.map_err(short)?
    }

    /// Every 100 ms.
    pub(super) fn close_idle(&self) {
        self.0.borrow_mut().retain(|_, lane| {
            let mut idle = lane.idle.borrow_mut();
            idle.retain(|(_, since)| since.elapsed() < IDLE_LIMIT);
            lane.carriers.get() > 0 || !idle.is_empty()
        });
    }

    fn lane(&self, to: &Member, security: &ClientSecurity, pace: Pace) -> Rc<Lane<P>> {
        let mut lanes = self.0.borrow_mut();
        if let Some(lane) = lanes
            .get(&(to.id(), pace))
            .filter(|it| it.epoch >= to.epoch)
        {
            return lane.clone();
        }
        let lane = Rc::new(Lane {
            epoch: to.epoch,
            address: to.registration.address.to_string(),
            security: security.clone(),
            pace,
            queue: RefCell::default(),
            carriers: Cell::new(0),
            idle: RefCell::default(),
        });
        lanes.insert((to.id(), pace), lane.clone());
        lane
    }
}

impl<P: Parcel> Lane<P> {
    async fn carry(self: Rc<Self>) {
        while !self.queue.borrow().is_empty() {
            let kept = self.idle.borrow_mut().pop();
            let connected = match kept {
                Some((connection, _)) => Ok(connection),
                None => Box::pin(Connection::connect(&self.address, &self.options())).await,
            };
            match connected {
                Ok(connection) => self.deliver(connection).await,
                Err(error) => {
                    for (_, reply) in self.queue.take() {
                        drop(reply.send(Err(Undelivered::Unsent(error.to_string()))));
                    }
                }
            }
        }
        self.carriers.update(|count| count - 1);
    }

    async fn deliver(&self, mut connection: Connection<ShardNetwork>) {
        let (parcels, replies) = self.gather();
        if !parcels.is_empty() {
            let patience_ms = self.pace.patience().as_millis() as u32;
            let request = P::pack(parcels, tagged(patience_ms.to_be_bytes().to_vec()));
            match connection.call_at(&request, P::VERSION).await {
                Ok(response) => {
                    let answers = replies.into_iter().zip(P::unpack(response));
                    answers.for_each(|(reply, answer)| drop(reply.send(Ok(answer))));
                }
                Err(error) => {
                    let failure = Undelivered::Unanswered(error.to_string());
                    replies
                        .into_iter()
                        .for_each(|it| drop(it.send(Err(failure.clone()))));
                    // Whatever has ended this one has probably ended the others.
                    return self.idle.borrow_mut().clear();
                }
            }
        }
        self.idle.borrow_mut().push((connection, Instant::now()));
    }

    fn gather(&self) -> (Vec<P>, Vec<Reply<P>>) {
        let (mut parcels, mut replies, mut partitions) = (Vec::new(), Vec::new(), 0);
        while parcels.len() < GATHERED_CALLS
            && partitions < COURIER_PARTITIONS
            && let Some((parcel, reply)) = self.queue.borrow_mut().pop_front()
        {
            if !reply.is_canceled() {
                partitions += parcel.partitions();
                parcels.push(parcel);
                replies.push(reply);
            }
        }
        (parcels, replies)
    }

    fn options(&self) -> ClientOptions {
        ClientOptions {
            client_id: "doppel-transactions".to_owned(),
            request_timeout: self.pace.patience() + SLACK,
            security: self.security.clone(),
            ..ClientOptions::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use doppel_cluster::{MemberState, Registration};
    use doppel_runtime::{ShardOptions, run_shard};
    use futures::FutureExt;
    use kafka_protocol::messages::{ApiVersionsRequest, ApiVersionsResponse};

    use super::*;

    /// Of so many partitions. None is ever delivered.
    struct Weight(usize);

    impl Parcel for Weight {
        type Request = ApiVersionsRequest;
        type Answer = ();
        const VERSION: i16 = 0;

        fn partitions(&self) -> usize {
            self.0
        }

        fn pack(_: Vec<Self>, _: Tags) -> Self::Request {
            unreachable!("the node never answers")
        }

        fn unpack(_: ApiVersionsResponse) -> Vec<()> {
            unreachable!("the node never answers")
        }
    }

    #[test]
    fn a_lane_has_few_connections_a_bounded_queue_and_bounded_requests() {
        let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let mut registration = Registration::local(NodeId(2));
        registration.address.host = "127.0.0.1".into();
        registration.address.port = silent.local_addr().unwrap().port();
        let (epoch, state) = (NodeEpoch(1), MemberState::Active);
        let (to, security) = (
            &Member {
                registration,
                epoch,
                state,
            },
            &ClientSecurity::default(),
        );
        let test = async {
            let (courier, most) = (Courier::default(), COURIER_PARTITIONS);
            let send = |size| Box::pin(courier.send((to, security), Pace::Brisk, Weight(size)));
            let sizes = [most - 1, 1, most - 1, 2, most + 1]
                .into_iter()
                .chain(std::iter::repeat(1));
            let mut waiting = Vec::from_iter(sizes.take(COURIER_QUEUE).map(send));
            assert!(waiting.iter_mut().all(|it| it.now_or_never().is_none()));
            assert!(matches!(send(1).await, Err(Undelivered::Unsent(_))));

            let lane = courier.lane(to, security, Pace::Brisk);
            assert_eq!(lane.carriers.get(), COURIER_CONNECTIONS);
            let requests = [(); 4].map(|()| lane.gather().0.len());
            assert_eq!(requests, [2, 2, 1, GATHERED_CALLS]);
        };
        run_shard(ShardOptions::default(), test).unwrap();
    }
}
