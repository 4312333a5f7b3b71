//! Asks the authorizer on behalf of one request, and words its refusals.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use doppel_cluster::{CLUSTER_NAME, Operation, ResourceType, Rights};
use doppel_net::RequestHead;
use doppel_replica::Refused;
use doppel_security::Principal;
use kafka_protocol::ResponseError::{
    ClusterAuthorizationFailed, GroupAuthorizationFailed, TopicAuthorizationFailed,
    TransactionalIdAuthorizationFailed,
};

use super::{Client, audit};
use crate::shard::Shard;

/// What a response has in a field of operations that was not asked for.
const NOT_ASKED: i32 = i32::MIN;

#[derive(Clone, Copy, Hash)]
pub(super) enum Resource<'a> {
    Cluster,
    Topic(&'a str),
    Group(&'a str),
    TransactionalId(&'a str),
}

impl<'a> Resource<'a> {
    pub(super) fn parts(self) -> (ResourceType, &'a str) {
        match self {
            Self::Cluster => (ResourceType::Cluster, CLUSTER_NAME),
            Self::Topic(name) => (ResourceType::Topic, name),
            Self::Group(name) => (ResourceType::Group, name),
            Self::TransactionalId(name) => (ResourceType::TransactionalId, name),
        }
    }
}

/// Each question goes to the shard's image of that moment.
pub(super) struct Access<'a> {
    /// The index of the connection's listener.
    pub(super) listener: usize,
    pub(super) shard: &'a Shard,
    pub(super) rights: Rights,
    pub(super) principal: &'a Principal,
    pub(super) host: IpAddr,
    pub(super) api_key: i16,
    pub(super) version: i16,
}

impl<'a> Access<'a> {
    pub(super) fn of(client: &'a Client, head: &RequestHead) -> Self {
        Self::new(
            &client.shard,
            &client.principal,
            (client.peer, client.listener),
            head,
        )
    }

    /// For a caller that changes the client's sessions meanwhile.
    pub(super) fn new(
        shard: &'a Shard,
        principal: &'a Principal,
        (peer, listener): (SocketAddr, usize),
        head: &RequestHead,
    ) -> Self {
        let host = peer.ip().to_canonical();
        Self {
            listener,
            shard,
            rights: Rights::of(shard.node.settings.authorizer.as_ref(), principal, host),
            principal,
            host,
            api_key: head.api_key,
            version: head.version,
        }
    }

    /// For a list that is filtered, or a right that another can stand in for. It logs nothing.
    pub(super) fn allows(&self, operation: Operation, resource: Resource<'_>) -> bool {
        let (kind, name) = resource.parts();
        !self.rights.are_restricted()
            || (self.shard).with_image(|image| self.rights.allow(image, operation, kind, name))
    }

    /// The message does not name the resource, which a client may know only by its ID.
    pub(super) fn check(
        &self,
        operation: Operation,
        resource: Resource<'_>,
    ) -> Result<(), Refused> {
        if self.allows(operation, resource) {
            return Ok(());
        }
        audit::log_refusal(self, operation, resource);
        let (code, what) = match resource {
            Resource::Cluster => (ClusterAuthorizationFailed, "cluster"),
            Resource::Topic(_) => (TopicAuthorizationFailed, "topic"),
            Resource::Group(_) => (GroupAuthorizationFailed, "group"),
            Resource::TransactionalId(_) => {
                (TransactionalIdAuthorizationFailed, "transactional ID")
            }
        };
        let cause = format!(
            "{self} lacks {} on the {what}; see `doppel acl`",
            operation.name()
        );
        Err(Refused::new(code, cause))
    }

    /// Clears the bits of those operations that are not allowed.
    pub(super) fn narrow(&self, operations: &mut i32, resource: Resource<'_>) {
        if *operations == NOT_ASKED || !self.rights.are_restricted() {
            return;
        }
        for &operation in Operation::VALUES {
            let bit = 1 << operation.code();
            if *operations & bit != 0 && !self.allows(operation, resource) {
                *operations &= !bit;
            }
        }
    }

    /// Those on the cluster are shown only to one who may describe it.
    pub(super) fn narrow_cluster(&self, operations: &mut i32) {
        if *operations != NOT_ASKED && self.check(Operation::Describe, Resource::Cluster).is_err() {
            *operations = 0;
        }
        self.narrow(operations, Resource::Cluster);
    }
}

/// Who is asking.
impl fmt::Display for Access<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} at {}",
            audit::shown(self.principal.as_str()),
            self.host
        )
    }
}
