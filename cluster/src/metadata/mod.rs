//! The metadata records, and the image that they are folded into. No I/O happens here.

mod alter;
mod apply;
mod image;
mod mirror;
mod record;
#[cfg(test)]
pub(crate) mod tests;
mod topic;

pub(crate) use image::Changes;
pub use image::{Delta, Image};
pub use mirror::{Mirror, Selection, Selector};
pub use record::{Applied, CreateTopic, Record, Refusal, SettingsOf};
pub use topic::{Desired, Partition, Topic, TopicMirror};
