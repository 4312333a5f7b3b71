//! An ACL binding. The numbers are those of Kafka's protocol, and the names are stored.

use std::net::IpAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// As a literal name or a host, it stands for all.
pub const WILDCARD: &str = "*";
/// The name of the one resource of type `Cluster`.
pub const CLUSTER_NAME: &str = "kafka-cluster";

/// An address as Java prints it, which is how a binding must spell it.
pub fn acl_host(address: IpAddr) -> String {
    match address.to_canonical() {
        IpAddr::V4(address) => address.to_string(),
        IpAddr::V6(address) => address.segments().map(|it| format!("{it:x}")).join(":"),
    }
}

/// Sorted by resource first, so that the bindings of one resource lie together.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Acl {
    pub resource: ResourceType,
    pub pattern: PatternType,
    pub name: Arc<str>,
    /// With its type, as in `User:alice`.
    pub principal: Arc<str>,
    pub host: Arc<str>,
    pub operation: Operation,
    pub permission: Permission,
}

macro_rules! coded {
    ($kind:ident { $($variant:ident = $code:literal,)* }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum $kind {
            $($variant = $code,)*
        }

        impl $kind {
            pub const VALUES: &[Self] = &[$(Self::$variant,)*];

            pub fn code(self) -> i8 {
                self as i8
            }

            /// `None` also for the codes that only a filter may have.
            pub fn from_code(code: i8) -> Option<Self> {
                Self::VALUES.iter().copied().find(|it| it.code() == code)
            }

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => stringify!($variant),)*
                }
            }

            /// Takes `IdempotentWrite`, `IDEMPOTENT_WRITE` and `idempotent-write` alike.
            pub fn named(name: &str) -> Option<Self> {
                let name = name.trim().replace(['_', '-'], "");
                Self::VALUES.iter().copied().find(|it| it.name().eq_ignore_ascii_case(&name))
            }
        }
    };
}

coded!(ResourceType {
    Topic = 2,
    Group = 3,
    Cluster = 4,
    TransactionalId = 5,
    DelegationToken = 6,
    User = 7,
});

coded!(PatternType {
    Literal = 3,
    Prefixed = 4,
});

coded!(Operation {
    All = 2,
    Read = 3,
    Write = 4,
    Create = 5,
    Delete = 6,
    Alter = 7,
    Describe = 8,
    ClusterAction = 9,
    DescribeConfigs = 10,
    AlterConfigs = 11,
    IdempotentWrite = 12,
    CreateTokens = 13,
    DescribeTokens = 14,
    TwoPhaseCommit = 15,
});

coded!(Permission {
    Deny = 2,
    Allow = 3,
});
