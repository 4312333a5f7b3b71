//! A client of a whole cluster, which finds brokers and makes sure that they all belong to it.

use std::collections::{BTreeMap, HashMap};

use doppel_runtime::{Network, NodeId};

use super::{ClientError, ClientOptions, ClusterMetadata, Connection, parse_bootstrap};

pub struct Cluster<N: Network> {
    options: ClientOptions,
    bootstrap: Vec<String>,
    /// Set before `connect` returns, and never changed afterwards.
    cluster_id: Option<String>,
    /// As the last Metadata answer listed them.
    brokers: BTreeMap<NodeId, String>,
    /// The connection for calls that any broker can answer.
    any: Option<Connection<N>>,
    /// Which of the known addresses is tried first.
    turn: usize,
    by_broker: HashMap<NodeId, Connection<N>>,
}

impl<N: Network> Cluster<N> {
    /// Connects through the first address of a comma list that answers. Without an expected
    /// cluster ID, the one found there is expected from then on.
    pub async fn connect(
        bootstrap: &str,
        options: &ClientOptions,
        expected_cluster_id: Option<String>,
    ) -> Result<Self, ClientError> {
        let mut cluster = Self {
            options: options.clone(),
            bootstrap: parse_bootstrap(bootstrap)?,
            cluster_id: expected_cluster_id,
            brokers: BTreeMap::new(),
            any: None,
            turn: 0,
            by_broker: HashMap::new(),
        };
        cluster.metadata(Some(&[])).await?;
        Ok(cluster)
    }

    pub fn cluster_id(&self) -> &str {
        self.cluster_id.as_deref().unwrap_or_default()
    }

    /// Whether the last Metadata answer listed more than one broker.
    pub fn has_several_brokers(&self) -> bool {
        self.brokers.len() > 1
    }

    /// The brokers of the last Metadata answer.
    pub fn broker_ids(&self) -> impl Iterator<Item = NodeId> {
        self.brokers.keys().copied()
    }

    /// The named topics, or all, from the first broker that answers. It never creates one.
    pub async fn metadata(
        &mut self,
        topics: Option<&[String]>,
    ) -> Result<ClusterMetadata, ClientError> {
        let mut failed_address = None;
        if let Some(connection) = self.any.take() {
            failed_address = Some(connection.address().to_owned());
            match self.ask(connection, topics).await {
                Err(error) if !is_final(&error) => tracing::debug!(%error, "trying other brokers"),
                answer => return answer,
            }
        }
        // The broker that just failed goes last, but is tried: it may only have dropped an idle
        // connection.
        let mut addresses = self.bootstrap.clone();
        addresses.extend(
            self.brokers
                .values()
                .filter(|known| !self.bootstrap.contains(known))
                .cloned(),
        );
        let first = self.turn % addresses.len();
        addresses.rotate_left(first);
        addresses.sort_by_key(|address| Some(address) == failed_address.as_ref());

        let mut failures = Vec::new();
        for address in addresses {
            let answer = match Connection::connect(&address, &self.options).await {
                Ok(connection) => match self.ask(connection, topics).await {
                    Err(error) => Err(Connection::<N>::explain(error, &self.options).await),
                    answer => answer,
                },
                Err(error) => Err(error),
            };
            match answer {
                Err(error) if !is_final(&error) => failures.push(error),
                answer => return answer,
            }
        }
        // A broker that answered wrongly says more about the cause than one that is down.
        let telling = failures.into_iter().min_by_key(ClientError::is_unreachable);
        Err(telling.expect("the bootstrap list is not empty"))
    }

    /// Sends the next Metadata request to another broker. One that is cut off from its controller
    /// keeps answering with the leaders that it last knew.
    pub fn ask_elsewhere(&mut self) {
        self.any = None;
        self.turn = self.turn.wrapping_add(1);
    }

    /// A connection to some broker of the cluster.
    pub async fn any(&mut self) -> Result<&mut Connection<N>, ClientError> {
        if !self.any.as_ref().is_some_and(Connection::is_usable) {
            self.metadata(Some(&[])).await?;
        }
        Ok(self
            .any
            .as_mut()
            .expect("a Metadata answer leaves its connection"))
    }

    /// A connection to one broker, at the address that Metadata last gave for it.
    pub async fn broker(&mut self, id: NodeId) -> Result<&mut Connection<N>, ClientError> {
        if !self.by_broker.get(&id).is_some_and(Connection::is_usable) {
            self.by_broker.remove(&id);
            if !self.brokers.contains_key(&id) {
                self.metadata(Some(&[])).await?;
            }
            let address = self
                .brokers
                .get(&id)
                .ok_or(ClientError::UnknownBroker(id))?;
            let mut connection = Connection::connect(address, &self.options).await?;
            let found = connection.cluster_id().await?;
            self.check_cluster_id(connection.address(), &found)?;
            self.by_broker.insert(id, connection);
        }
        Ok(self
            .by_broker
            .get_mut(&id)
            .expect("it was there or was just added"))
    }

    /// Makes a call that is safe to repeat, on one broker or on any. Brokers close idle
    /// connections, so one that turns out to be closed is opened again, once.
    pub(super) async fn read<T>(
        &mut self,
        broker: Option<NodeId>,
        call: impl AsyncFn(&mut Connection<N>) -> Result<T, ClientError>,
    ) -> Result<T, ClientError> {
        let mut reopened = false;
        loop {
            let connection = match broker {
                Some(id) => self.broker(id).await?,
                None => self.any().await?,
            };
            match call(connection).await {
                Err(ClientError::Disconnected { .. }) if !reopened => reopened = true,
                answer => return answer,
            }
        }
    }

    /// Asks for Metadata, and keeps the connection if it gave this cluster's.
    async fn ask(
        &mut self,
        mut connection: Connection<N>,
        topics: Option<&[String]>,
    ) -> Result<ClusterMetadata, ClientError> {
        let metadata = connection.metadata(topics).await?;
        self.check_cluster_id(connection.address(), &metadata.cluster_id)?;
        // A broker that is still starting lists no brokers, which is no reason to forget them.
        if !metadata.brokers.is_empty() {
            self.brokers.clone_from(&metadata.brokers);
            let listed = |id: &NodeId| metadata.brokers.get(id).map(String::as_str);
            self.by_broker
                .retain(|id, connection| listed(id) == Some(connection.address()));
        }
        self.any = Some(connection);
        Ok(metadata)
    }

    fn check_cluster_id(&mut self, address: &str, found: &str) -> Result<(), ClientError> {
        let expected = self.cluster_id.get_or_insert_with(|| found.to_owned());
        if expected == found {
            return Ok(());
        }
        Err(ClientError::WrongCluster {
            address: address.to_owned(),
            expected: expected.clone(),
            found: found.to_owned(),
        })
    }
}

/// Whether asking another broker would only hide the failure, or meet it again.
fn is_final(error: &ClientError) -> bool {
    matches!(
        error,
        ClientError::WrongCluster { .. } | ClientError::BadRequest { .. }
    )
}
