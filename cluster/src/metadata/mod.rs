//! The metadata records, and the image that they are folded into. No I/O happens here.

mod acl;
mod acl_filter;
mod acl_index;
#[cfg(test)]
mod acl_tests;
#[cfg(test)]
mod admin_tests;
mod alter;
mod alter_held;
mod apply;
mod apply_acls;
mod apply_members;
mod apply_mirrors;
mod apply_replicas;
mod apply_runs;
mod apply_topics;
mod assign;
#[cfg(test)]
mod condition_tests;
mod conditions;
mod delete;
#[cfg(test)]
mod delete_tests;
mod drained;
mod features;
mod image;
mod marks;
mod member;
#[cfg(test)]
pub(crate) mod member_tests;
mod mirror;
mod outcome;
mod partition;
mod quota_entity;
mod quotas;
mod record;
#[cfg(test)]
mod replica_tests;
mod rights;
#[cfg(test)]
mod run_tests;
mod synced;
#[cfg(test)]
pub(crate) mod tests;
mod topic;
mod users;

pub use acl::{
    Acl, CLUSTER_NAME, Operation, PatternType, Permission, ResourceType, WILDCARD, acl_host,
};
pub use acl_filter::{AclFilter, PatternFilter};
pub use alter_held::AlterHeld;
pub use apply_acls::{AlterAcls, Owners};
pub use apply_replicas::{Election, IsrChange};
pub use conditions::Condition;
pub use delete::Removal;
pub use drained::Drained;
pub use features::{Feature, Levels};
pub(crate) use image::Changes;
pub use image::{Delta, Image};
pub use marks::{Closure, Mark, Reversal, ReversalStage};
pub use member::{Member, MemberState, NodeEpoch, Registration};
pub use mirror::{Mirror, Selection, Selector};
pub use outcome::{Applied, Refusal};
pub use partition::{Cut, CutCause, Partition, Reassignment};
pub use quotas::{ClientQuota, QuotaEntity, QuotaKey, QuotaName, QuotaValue, Quotas};
pub use record::{CreateTopic, MirrorAgain, Record, SettingsOf};
pub use rights::{AclsSeen, Rights};
pub use synced::{QuotaClaim, QuotaId, Route, SyncAccess};
pub use topic::{Desired, Run, Topic, TopicMirror};
pub use users::{Credentials, check_credential};
