//! A fetcher's life on one connection: request, read the response into the logs, repeat. Writes
//! are not awaited, so the next request leaves while they are in flight.

use std::time::{Duration, Instant};

use doppel_net::throttle::Ask;
use doppel_net::{ClientError, Connection, error_name, printable, throttle_time};
use doppel_runtime::limits::{BATCH_BYTES, FETCH_SESSION_PARTITIONS};
use doppel_runtime::{Network, ShardNetwork, now_ms};
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::ReplicaState;

use super::plan::{FIRST_WITH_REPLICA_STATE, FIRST_WITH_TOPIC_IDS};
use super::quota::Quota;
use super::throttled::Pauses;
use super::{Expected, Fetcher, ReadBuffer, Response, ResponseError};

/// Generous room for the fields of one partition in a response.
const PARTITION_FIELDS_BYTES: usize = 400;

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Client(#[from] ClientError),
    #[error(transparent)]
    Response(#[from] ResponseError),
    #[error("it answered a Fetch with {}", error_name(*.0))]
    Refused(i16),
}

impl Fetcher {
    /// Fetches until no partition is left, or says why it could not.
    pub(super) async fn connect_and_fetch(&self) -> Result<(), String> {
        let address = self.address.borrow().clone();
        self.fetch_from(&address)
            .await
            .map_err(|failure| match failure {
                Failure::Client(error) => error.to_string(),
                other if self.options().follower.is_some() => {
                    format!("the leader at {} failed: {other}", printable(&address))
                }
                other => format!("source broker {} failed: {other}", printable(&address)),
            })
    }

    async fn fetch_from(&self, address: &str) -> Result<(), Failure> {
        let client = self.options().client.clone();
        let mut connection = Connection::<ShardNetwork>::connect(address, &client).await?;
        let found = connection.cluster_id().await?;
        if found != self.options().cluster_id {
            let (address, expected) = (address.to_owned(), self.options().cluster_id.clone());
            return Err(ClientError::WrongCluster {
                address,
                expected,
                found,
            }
            .into());
        }
        let mut buffer = ReadBuffer::default();
        let mut session_errors = 0;
        let mut quota = Quota::default();
        let mut pauses = Pauses::default();
        let (mut last_response_bytes, mut asked_at_ms, mut is_first) = (0, now_ms(), true);
        while !self.is_idle() && self.connects_as(&client) {
            self.await_acknowledgement(last_response_bytes).await;
            let options = self.options();
            let most = Ask {
                response_bytes: self
                    .mix
                    .borrow()
                    .response_bytes(quota.max_bytes(options.response_max_bytes), Instant::now()),
                partition_bytes: options.partition_max_bytes,
            };
            let Some(ask) = self
                .size_request(&mut connection, most, &mut pauses)
                .await?
            else {
                continue;
            };
            self.note_stall(asked_at_ms);
            let sent_at = Instant::now();
            asked_at_ms = now_ms();
            let (expected, wait) = self.send_request(&mut connection, ask).await?;
            let answer = Response::open(connection.stream_mut(), &mut buffer, expected);
            let Some(mut response) = self.unless_hastened(wait, answer).await.transpose()? else {
                return Ok(());
            };
            // A late answer would pass for fresh news. The first is taken, so that a slow leader gets through.
            if !std::mem::take(&mut is_first) && self.note_stall(asked_at_ms) {
                return Ok(());
            }
            let (head, waited) = (response.head, sent_at.elapsed());
            let leftovers = self.read_partitions(&mut response).await?;
            last_response_bytes = leftovers.bytes;
            if leftovers.had_records {
                self.tally.latencies.record(sent_at.elapsed());
                (self.tally.received_bytes).update(|all| all + leftovers.bytes as u64);
            }
            self.with_allowance(|allowance| allowance.answered(waited));
            match Code::try_from_code(head.error_code) {
                None => session_errors = 0,
                // The source has evicted the session, or has lost track of it.
                Some(
                    Code::FetchSessionIdNotFound
                    | Code::InvalidFetchSessionEpoch
                    | Code::FetchSessionTopicIdError,
                ) if session_errors == 0 => {
                    session_errors += 1;
                    self.slots.borrow_mut().plan.restart();
                }
                Some(_) => return Err(Failure::Refused(head.error_code)),
            }
            self.slots.borrow_mut().plan.answered(head.session_id);
            // A throttled reply is empty, which says nothing about the partitions.
            let throttle = throttle_time(head.throttle_time_ms);
            let withheld = !throttle.is_zero() && !leftovers.had_records;
            if let Some(cause) = quota.answered(withheld) {
                self.note_outage(cause.to_owned());
            } else if !withheld && head.error_code == 0 {
                self.answered_at_ms.set(now_ms());
                if self.outage.take().is_some() {
                    tracing::info!("{} is fetching again", client.client_id);
                }
            }
            if throttle.is_zero() && head.error_code == 0 {
                self.look_into_holes(&mut connection, leftovers.had_records)
                    .await?;
            }
            self.halt_out_of_range(&mut connection, leftovers).await?;
            self.report_if_mixed();
            if !throttle.is_zero() {
                // The pause belongs to the connection's client ID.
                let outdated = self.nudged.until(|| !self.connects_as(&client));
                let paused_at = Instant::now();
                ShardNetwork::timeout(throttle, outdated).await;
                (self.tally.throttled_by_source).update(|all| all + paused_at.elapsed());
            }
        }
        Ok(())
    }

    /// Also gives how long the broker may hold the request.
    async fn send_request(
        &self,
        connection: &mut Connection<ShardNetwork>,
        ask: Ask,
    ) -> Result<(Expected, Duration), Failure> {
        let options = self.options();
        let by_id = self.slots.borrow().without_id == 0;
        let newest = if by_id {
            i16::MAX
        } else {
            FIRST_WITH_TOPIC_IDS - 1
        };
        let oldest = options.follower.map_or(0, |_| FIRST_WITH_REPLICA_STATE);
        let version = connection.version_within::<FetchRequest>(oldest..=newest)?;
        let may_wait = self.acknowledge() && self.allowance.borrow().may_wait();
        let mut request = {
            let slots = &mut *self.slots.borrow_mut();
            let (request, asked) = slots.plan.request(version, ask.partition_bytes);
            let new = asked
                .iter()
                .filter(|id| !slots.by_id[id].asked.replace(true));
            // A partition that is new should hear its first answer at once, even an empty one.
            request.with_max_wait_ms(if new.count() > 0 || !may_wait {
                0
            } else {
                // Partitions come in waves, and the next would sit out this request's wait.
                let since_added_ms = self.added_at.get().elapsed().as_millis();
                (options.max_wait_ms as u128).min(since_added_ms / 2 + 1) as i32
            })
        };
        request.min_bytes = options.min_bytes.min(ask.response_bytes);
        request.max_bytes = ask.response_bytes;
        if let Some(follower) = options.follower {
            request.replica_state = ReplicaState::default()
                .with_replica_id(follower.node.0.into())
                .with_replica_epoch(follower.epoch.0);
        }
        let wait = Duration::from_millis(request.max_wait_ms as u64);
        let expected = Expected {
            is_encrypted: options.client.security.tls.is_some(),
            version,
            correlation_id: connection.send(&request, version).await?,
            max_bytes: options.response_max_bytes as usize
                + BATCH_BYTES
                + FETCH_SESSION_PARTITIONS * PARTITION_FIELDS_BYTES,
            silence_limit: options.client.request_timeout + wait,
        };
        Ok((expected, wait))
    }
}
