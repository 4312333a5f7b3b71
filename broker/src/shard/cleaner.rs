//! Retention and compaction of a shard's logs.

use std::rc::Rc;

use super::Shard;

#[derive(Default)]
pub(crate) struct Cleaner {}

impl Shard {
    /// Runs for as long as the shard does.
    pub(super) async fn clean(self: Rc<Self>) {}
}
