//! The metadata records, and the image that they are folded into. No I/O happens here.

#[cfg(test)]
mod admin_tests;
mod alter;
mod apply;
mod apply_mirrors;
mod apply_runs;
mod delete;
mod drained;
mod image;
mod mirror;
mod quotas;
mod record;
#[cfg(test)]
mod run_tests;
#[cfg(test)]
pub(crate) mod tests;
mod topic;

pub use drained::Drained;
pub(crate) use image::Changes;
pub use image::{Delta, Image};
pub use mirror::{Mirror, Selection, Selector};
pub use quotas::{ANONYMOUS, ClientQuota, QuotaEntity, QuotaKey, QuotaName, QuotaValue, Quotas};
pub use record::{Applied, CreateTopic, MirrorAgain, Record, Refusal, SettingsOf};
pub use topic::{Cut, CutCause, DeletedTopic, Desired, Partition, Run, Topic, TopicMirror};
