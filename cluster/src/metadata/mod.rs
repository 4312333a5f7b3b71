//! The metadata records, and the image that they are folded into. No I/O happens here.

#[cfg(test)]
mod admin_tests;
mod alter;
mod alter_held;
mod apply;
mod apply_members;
mod apply_mirrors;
mod apply_replicas;
mod apply_runs;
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
mod partition;
mod quotas;
mod record;
#[cfg(test)]
mod replica_tests;
#[cfg(test)]
mod run_tests;
#[cfg(test)]
pub(crate) mod tests;
mod topic;

pub use alter_held::AlterHeld;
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
pub use partition::{Cut, CutCause, Partition, Reassignment};
pub use quotas::{ANONYMOUS, ClientQuota, QuotaEntity, QuotaKey, QuotaName, QuotaValue, Quotas};
pub use record::{Applied, CreateTopic, MirrorAgain, Record, Refusal, SettingsOf};
pub use topic::{Desired, Run, Topic, TopicMirror};
