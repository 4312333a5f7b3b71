//! A node's settings for the metadata quorum.

use std::collections::BTreeMap;
use std::time::Duration;

use doppel_runtime::NodeId;
use doppel_runtime::limits::VOTERS;

use super::declaration::Kind::{self, Form, Int, Long};
use super::declaration::{INT_MAX, LONG_MAX, Setting, TEXT, items};
use super::listeners::{self, Side};
use super::values::{Ignored, Values};
use super::{Endpoint, Listener, PeerSecurity, SettingsError, ValueType};

const KEY: &str = "controller.quorum.voters";
const VOTER_LIST: Kind = Form(ValueType::List, "a list of id@host:port", |text| {
    parse_voters(text).is_some()
});

#[derive(Clone, Debug)]
pub struct QuorumSettings {
    /// As the setting lists them. Once a cluster has formed, its log says who votes.
    pub voters: BTreeMap<NodeId, Endpoint>,
    /// `None` for a node that runs alone.
    pub peer_listener: Option<PeerListener>,
    pub security: PeerSecurity,
    pub fetch_timeout: Duration,
    pub election_timeout: Duration,
    pub request_timeout: Duration,
    pub snapshot_after_bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PeerListener {
    pub bind: Endpoint,
    /// Port 0 stands for the port that was bound.
    pub advertised: Endpoint,
}

impl QuorumSettings {
    pub(super) fn read(
        values: &Values,
        node: NodeId,
        inter_node: &Listener,
        secure: impl FnOnce() -> Result<PeerSecurity, SettingsError>,
        ignored: &mut Ignored,
    ) -> Result<Self, SettingsError> {
        let voters = voters(values)?;
        let mut unused = "a node without controller.quorum.voters has no peers".to_owned();
        let port = || {
            Ok((
                peer_listener(values, voters.get(&node), inter_node)?,
                secure()?,
            ))
        };
        let (peer_listener, security) = match (!voters.is_empty()).then(port).transpose() {
            Ok(found) => found.unzip(),
            // A file that names only this node is also what a lone Kafka broker has.
            Err(error) if voters.keys().eq([&node]) => {
                unused = format!("no other node can join this one: {error}");
                ignored.add(&unused, KEY);
                (None, None)
            }
            Err::<_, SettingsError>(error) => return Err(error),
        };
        if peer_listener.is_none() {
            for key in ["listeners", "advertised.listeners"] {
                for (name, _) in listeners::entries_of(values, key, Side::Peers) {
                    ignored.add(&unused, &format!("{name} in {key}"));
                }
            }
        }
        let millis = |name| Duration::from_millis(values.get(name));
        Ok(Self {
            voters,
            peer_listener,
            security: security.unwrap_or_default(),
            fetch_timeout: millis("controller.quorum.fetch.timeout.ms"),
            election_timeout: millis("controller.quorum.election.timeout.ms"),
            request_timeout: millis("controller.quorum.request.timeout.ms"),
            snapshot_after_bytes: values.get("metadata.log.max.record.bytes.between.snapshots"),
        })
    }

    /// How often the leader speaks to each node.
    pub(crate) fn heartbeat(&self) -> Duration {
        (self.fetch_timeout / 10).min(Duration::from_millis(500))
    }

    /// How long a change waits for a quorum: enough for several elections.
    pub(crate) fn patience(&self) -> Duration {
        5 * (self.fetch_timeout + self.election_timeout)
    }
}

fn parse_voters(text: &str) -> Option<Vec<(NodeId, Endpoint)>> {
    let voter = |voter: &str| {
        let (id, address) = voter.split_once('@')?;
        let id = id.parse().ok().filter(|&id| id >= 0)?;
        Some((NodeId(id), Endpoint::parse(address)?))
    };
    items(text).map(voter).collect()
}

fn is_reachable(address: &Endpoint) -> bool {
    !address.is_wildcard() && address.port != 0
}

fn voters(values: &Values) -> Result<BTreeMap<NodeId, Endpoint>, SettingsError> {
    let listed = values.given(KEY).and_then(parse_voters).unwrap_or_default();
    let mut voters = BTreeMap::new();
    for (id, address) in &listed {
        let problem = if listed.len() > VOTERS {
            format!("it names {} nodes; name at most {VOTERS}", listed.len())
        } else if listed.len() > 1 && !is_reachable(address) {
            format!("give node {id} a host and a port to which the others can connect")
        } else if voters.values().any(|other| other == address) {
            format!("two nodes have the address {address}; give each its own")
        } else if voters.insert(*id, address.clone()).is_some() {
            format!("it names node {id} twice; give each node its own ID")
        } else {
            continue;
        };
        return Err(SettingsError::unusable(KEY, problem));
    }
    Ok(voters)
}

fn peer_listener(
    values: &Values,
    own_entry: Option<&Endpoint>,
    inter_node: &Listener,
) -> Result<PeerListener, SettingsError> {
    if let Some(entry) = own_entry.filter(|entry| !is_reachable(entry)) {
        let problem = format!("no node can connect to {entry}; give this host's name and a port");
        return Err(SettingsError::unusable(KEY, problem));
    }
    let first = |key| {
        listeners::entries_of(values, key, Side::Peers)
            .into_iter()
            .next()
            .map(|it| it.1)
    };
    let free_port = Endpoint {
        host: inter_node.bind.host.clone(),
        port: 0,
    };
    let named = first("listeners").or_else(|| own_entry.cloned());
    let told = own_entry.cloned().or(first("advertised.listeners"));
    let mut advertised = told.or_else(|| named.clone()).unwrap_or(Endpoint {
        host: String::new(),
        port: 0,
    });
    if advertised.is_wildcard() {
        advertised.host = inter_node.advertised.host.clone();
    }
    Ok(PeerListener {
        bind: named.unwrap_or(free_port),
        advertised,
    })
}

#[rustfmt::skip]
pub(super) fn declarations() -> Vec<Setting> {
    vec![
        Setting::optional(KEY, VOTER_LIST,
            "Makes the node one of a cluster. It lists the first voters of the metadata, each with \
             the address of its peer port. Left out, the node runs alone."),
        Setting::new("controller.listener.names", TEXT, "CONTROLLER",
            "The name that marks the peer port in `listeners` and `advertised.listeners`. Without \
             such a listener, a voter binds its own entry of the voters, and another node a free port. Unless \
             `listener.security.protocol.map` has this name, the port is secured as the inter-node listener is."),
        Setting::new("controller.quorum.fetch.timeout.ms", Int(10, INT_MAX), 2000,
            "How long the metadata's leader may be silent before the voters elect another. A leader \
             resigns when a majority has been silent for one and a half times as long."),
        Setting::new("controller.quorum.election.timeout.ms", Int(10, INT_MAX), 1000,
            "How long an election may take before the next begins, at least."),
        Setting::new("controller.quorum.request.timeout.ms", Int(10, INT_MAX), 2000,
            "How long a node waits for another to accept a peer connection, or to answer a request \
             for its vote."),
        Setting::new("metadata.log.max.record.bytes.between.snapshots", Long(1, LONG_MAX), 4 << 20,
            "How far the metadata log grows before a snapshot replaces it, unless the last snapshot \
             was larger still."),
    ]
}

#[cfg(test)]
mod tests {
    use crate::NodeSettings;

    #[test]
    fn the_peer_port_comes_from_the_listeners_or_the_voters_or_is_a_free_one() {
        let voters = "controller.quorum.voters=1@a:1,2@b:2";
        let both = "listeners=PLAINTEXT://c:9,CONTROLLER://:7";
        let told = "advertised.listeners=CONTROLLER://d:8";
        let secure = "listener.security.protocol.map=CONTROLLER:SSL";
        let load = |given: &[&str]| {
            NodeSettings::load(None, &Vec::from_iter(given.iter().map(|&it| it.into())))
        };
        for (given, expected) in [
            (&[both][..], None),
            (&[voters], Some("a:1 a:1")),
            (&[voters, both], Some(":7 a:1")),
            (&[voters, "node.id=3"], Some("localhost:0 localhost:0")),
            (&[voters, "node.id=3", both], Some(":7 c:7")),
            (&[voters, "node.id=3", both, told], Some(":7 d:8")),
            (&["controller.quorum.voters=1@a:1", both, secure], None),
            (&["controller.quorum.voters=1@0.0.0.0:1"], None),
        ] {
            let (settings, warnings) = load(given).unwrap();
            let found = settings.quorum.peer_listener;
            let found = found.map(|it| format!("{} {}", it.bind, it.advertised));
            assert_eq!(found.as_deref(), expected, "{given:?}");
            assert_eq!(warnings.is_empty(), expected.is_some(), "{given:?}");
        }
        assert!(load(&[voters, both, secure]).is_err());
    }
}
