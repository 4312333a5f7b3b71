//! The positions that wait for the end of a transaction.

use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;

use doppel_cluster::Image;
use doppel_runtime::PartitionId;
use serde::{Deserialize, Serialize};

use super::Positions;
use super::reach::{Outcomes, PATIENCE, all_coordinators, all_of};
use crate::control::Control;
use crate::peers::PeerCall;
use crate::shard::hosting::Intent;

#[derive(Serialize, Deserialize)]
pub(crate) struct FindPending {
    coordinators: Vec<(PartitionId, ())>,
    topics: Arc<HashSet<String>>,
}

impl PeerCall for FindPending {
    const NAME: &'static str = "FindPending";
    type Answer = Outcomes<Option<String>>;

    async fn serve(self, control: Rc<Control>) -> Self::Answer {
        let (positions, topics) = (&control.controller.positions, self.topics);
        let taken = positions.take_steps(self.coordinators, Intent::Any, move |groups, _, ()| {
            groups.group_with_pending_offset(&topics)
        });
        taken.await.committed().await
    }
}

impl Positions {
    /// At most one of each coordinator.
    pub(crate) async fn pending_groups(
        &self,
        topics: HashSet<String>,
        image: impl Fn() -> Image,
    ) -> Result<Vec<String>, String> {
        let topics = Arc::new(topics);
        let call = |coordinators, _: &Image| FindPending {
            coordinators,
            topics: topics.clone(),
        };
        let found = self.reach(&image, PATIENCE, all_coordinators(&image()), call);
        Ok(all_of(found.await)?.into_iter().flatten().collect())
    }
}
