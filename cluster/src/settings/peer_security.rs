//! How a node secures its traffic with the others.

use std::collections::BTreeMap;

use doppel_security::{ClientSecurity, Principal, ServerSecurity};

use super::declaration::items;
use super::security::{Files, ListenerKeys, Role};
use super::values::Values;
use super::{AuthorizerSettings, Listener, SettingsError, listeners};

const INTER_NODE_MECHANISM: &str = "sasl.mechanism.inter.broker.protocol";

/// The default is plain text.
#[derive(Clone, Debug, Default)]
pub struct PeerSecurity {
    /// Both ends of the peer port.
    pub server: ServerSecurity,
    pub client: ClientSecurity,
    /// For the other nodes' inter-node listener.
    pub replication: ClientSecurity,
    authorizer: Option<AuthorizerSettings>,
}

/// The name that marks the peer port.
pub(super) fn controller_listener(values: &Values) -> String {
    let names: String = values.get("controller.listener.names");
    items(&names)
        .next()
        .unwrap_or_default()
        .to_ascii_uppercase()
}

impl PeerSecurity {
    /// A peer port without a protocol of its own is secured as the inter-node listener is.
    pub(super) fn read(
        values: &Values,
        (config, files): (&BTreeMap<String, String>, &Files),
        inter_node: &Listener,
        authorizer: Option<&AuthorizerSettings>,
    ) -> Result<Self, SettingsError> {
        let keys = |name, protocol| ListenerKeys {
            config,
            files,
            name,
            protocol,
        };
        let shared = keys(&inter_node.name, inter_node.security.protocol());
        let replication = shared.client(values, INTER_NODE_MECHANISM)?;
        let enabled = inter_node
            .security
            .sasl
            .iter()
            .flat_map(|it| it.mechanisms());
        if let Some(login) = replication
            .login
            .as_ref()
            .filter(|it| !Vec::from_iter(enabled).contains(&it.mechanism()))
        {
            let problem = format!(
                "it is {}, which listener {} lacks; add it to sasl.enabled.mechanisms",
                login.mechanism(),
                inter_node.name
            );
            return Err(SettingsError::unusable(INTER_NODE_MECHANISM, problem));
        }
        let name = controller_listener(values);
        let (port, client) =
            match listeners::protocol_of(values, &name).map(|protocol| keys(&name, protocol)) {
                Some(own) => {
                    let client = own.client(values, "sasl.mechanism.controller.protocol")?;
                    (own, client)
                }
                None => (shared, replication.clone()),
            };
        let security = Self {
            server: port.server(Role::Peers(&client))?,
            client,
            replication,
            authorizer: authorizer.cloned(),
        };
        let is_anonymous = |it: &ServerSecurity| {
            it.sasl.is_none() && !it.tls.as_ref().is_some_and(|it| it.asks_for_certificate())
        };
        if (is_anonymous(&security.server) || is_anonymous(&inter_node.security))
            && security.admit(&Principal::anonymous()).is_err()
        {
            let problem = "the nodes do not authenticate to each other, so the authorizer would refuse them; give the inter-node \
                           listener and the peer port SASL or ssl.client.auth=required, or add User:ANONYMOUS here";
            return Err(SettingsError::unusable("super.users", problem));
        }
        Ok(security)
    }

    /// The peer port can change any metadata, ACLs too, and is needed before a node knows any.
    pub(crate) fn admit(&self, principal: &Principal) -> Result<(), String> {
        match self
            .authorizer
            .as_ref()
            .is_none_or(|it| it.is_super_user(principal))
        {
            true => Ok(()),
            false => Err(format!(
                "{principal} may not use the peer port; add the nodes' principal to super.users"
            )),
        }
    }
}
