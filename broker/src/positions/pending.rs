//! The positions that wait for the end of a transaction.

use std::collections::HashSet;
use std::sync::Arc;

use doppel_cluster::Image;

use super::{Positions, unavailable};

impl Positions {
    /// At most one of each coordinator.
    pub(crate) async fn pending_groups(
        &self,
        topics: HashSet<String>,
        image: &Image,
    ) -> Result<Vec<String>, String> {
        let topics = Arc::new(topics);
        let found = self.coordinate_all(image, move |groups, _| {
            groups.group_with_pending_offset(&topics)
        });
        let found = found.await.into_iter().filter_map(Result::transpose);
        found.collect::<Result<_, _>>().map_err(unavailable)
    }
}
