//! The cluster that a command talks to, as the shared flags name it.

use anyhow::Result;
use doppel_cluster::{read_command_config, read_properties};
use doppel_net::admin::{self, AdminRequest, CatchUp};
use doppel_net::{ClientError, ClientOptions, Cluster, Connection};
use doppel_runtime::{NodeId, TokioNetwork};

use crate::args::ClusterArgs;
use crate::output;
use crate::topic::retry::Refused;

const DEFAULT_BOOTSTRAP: &str = "localhost:9092";
/// Each goes to another node, if it can.
const TRIES: usize = 3;

/// The admin calls that do no harm if they are carried out twice.
const REPEATABLE: &[i16] = &[
    admin::ListMirrors::KEY,
    admin::DescribeMirrors::KEY,
    admin::CreateMirror::KEY,
    admin::AlterMirror::KEY,
    admin::PauseMirror::KEY,
    admin::ResumeMirror::KEY,
    admin::StopMirror::KEY,
    admin::RecoverMirror::KEY,
    admin::DescribeNodes::KEY,
    admin::AddVoter::KEY,
    admin::RemoveVoter::KEY,
];

/// Connects on first use, so that a command's own input is checked first.
pub struct Client {
    bootstrap: String,
    options: ClientOptions,
    cluster: Option<Cluster<TokioNetwork>>,
}

impl Client {
    pub fn at(bootstrap: &str) -> Self {
        Self {
            bootstrap: bootstrap.to_owned(),
            options: ClientOptions::default(),
            cluster: None,
        }
    }

    pub fn new(args: &ClusterArgs) -> Result<Self> {
        // A variable that is set but empty counts as unset.
        let bootstrap = args.bootstrap_server.as_deref().filter(|it| !it.is_empty());
        let mut client = Self::at(bootstrap.unwrap_or(DEFAULT_BOOTSTRAP));
        if let Some(path) = &args.command_config {
            let file = read_properties(path)?;
            let (security, warnings) = read_command_config(&file)?;
            file.warnings()
                .iter()
                .chain(&warnings)
                .for_each(output::warn);
            client.bootstrap = client
                .bootstrap
                .replace(&format!(",{}://", security.protocol().name()), ",");
            if let Some(rest) = client
                .bootstrap
                .strip_prefix(&format!("{}://", security.protocol().name()))
            {
                client.bootstrap = rest.to_owned();
            }
            client.options.security = security;
        }
        Ok(client)
    }

    pub async fn cluster(&mut self) -> Result<&mut Cluster<TokioNetwork>> {
        Ok(match &mut self.cluster {
            Some(cluster) => cluster,
            none => {
                let cluster = Cluster::connect(&self.bootstrap, &self.options, None).await?;
                let cluster = none.insert(cluster);
                // So that a command sees what the one before it did through another node. Kafka has no
                // such call, and a node without a controller still answers from what it knows.
                if cluster.has_several_brokers() {
                    let timeout = Some(self.options.connect_timeout);
                    _ = cluster.any().await?.admin(&CatchUp {}, timeout).await;
                }
                cluster
            }
        })
    }

    pub fn options(&self) -> &ClientOptions {
        &self.options
    }

    /// Makes a call that may be repeated. Where there are other nodes, it goes to one of them when its
    /// node is lost or reaches no controller.
    pub async fn persist<T>(
        &mut self,
        call: impl AsyncFn(&mut Connection<TokioNetwork>) -> Result<T>,
    ) -> Result<T> {
        let cluster = self.cluster().await?;
        for _ in 1..TRIES {
            match call(cluster.any().await?).await {
                Err(error) if cluster.has_several_brokers() && is_of_the_node(&error) => {
                    output::warn(format_args!("retrying: {}", output::one_line(&error)));
                    cluster.ask_elsewhere();
                }
                answer => return answer,
            }
        }
        call(cluster.any().await?).await
    }

    /// Sends the calls for any node to the one at `address` first.
    pub fn prefer(&mut self, address: &str) {
        let others = self.bootstrap.split(',').filter(|it| it.trim() != address);
        let all = Vec::from_iter(std::iter::once(address).chain(others));
        (self.bootstrap, self.cluster) = (all.join(","), None);
    }

    /// Makes an admin call to the node at an address, on a connection of its own.
    pub async fn admin_at<R: AdminRequest>(
        &self,
        address: &str,
        request: &R,
    ) -> Result<R::Response> {
        let mut connection = Connection::<TokioNetwork>::connect(address, &self.options).await?;
        let timeout = Some(self.options.request_timeout);
        Ok(connection.admin(request, timeout).await?)
    }

    /// How long a broker may work on a request, so that its own answer beats our time-out.
    pub fn broker_timeout_ms(&self) -> i32 {
        (self.options.request_timeout.as_millis() * 9 / 10) as i32
    }

    pub async fn admin<R: AdminRequest>(&mut self, request: &R) -> Result<R::Response> {
        let timeout = Some(self.options.request_timeout);
        if REPEATABLE.contains(&R::KEY) {
            let call = async |it: &mut Connection<_>| Ok(it.admin(request, timeout).await?);
            return self.persist(call).await;
        }
        Ok(self
            .cluster()
            .await?
            .any()
            .await?
            .admin(request, timeout)
            .await?)
    }

    /// As [`Self::admin`], waiting for as long as the node takes.
    pub async fn admin_unhurried<R: AdminRequest>(&mut self, request: &R) -> Result<R::Response> {
        self.admin_on(None, request).await
    }

    /// The same, to one node or to any.
    pub async fn admin_on<R: AdminRequest>(
        &mut self,
        node: Option<NodeId>,
        request: &R,
    ) -> Result<R::Response> {
        let cluster = self.cluster().await?;
        let connection = match node {
            Some(id) => cluster.broker(id).await?,
            None => cluster.any().await?,
        };
        Ok(connection.admin(request, None).await?)
    }
}

/// A command has two files that can say how to connect, and this error is about its own connection.
pub fn name_the_file(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref() {
        Some(ClientError::WantsTls { .. } | ClientError::WantsSasl { .. }) => {
            anyhow::anyhow!("{error:#}, in a file for --command-config")
        }
        _ => error,
    }
}

fn is_of_the_node(error: &anyhow::Error) -> bool {
    (error.downcast_ref()).is_some_and(ClientError::is_unreachable)
        || error.downcast_ref().is_some_and(Refused::is_time_out)
}
