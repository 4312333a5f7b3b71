//! Starts and ends this node's tasks for each mirror, as the metadata changes on any node.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use doppel_cluster::{Image, Topic};
use doppel_runtime::NodeId;
use tokio::time::sleep;

use super::{ControlHost, MirrorControl};

/// A look at an image costs a pass over all topics, so changes that follow closely share one.
pub(super) const IMAGE_INTERVAL: Duration = Duration::from_millis(50);

/// What an image asks of one node for one mirror. Elections and ISR changes leave it as it is.
#[derive(Debug, PartialEq, Eq)]
struct Duty {
    source_cluster_id: String,
    is_its_node: bool,
    /// A digest of all that the refresh and the syncs act on.
    orders: u64,
    /// One of the topics that the node has replicas of.
    held: u64,
}

impl<H: ControlHost> MirrorControl<H> {
    /// Whether this node does the mirror's refresh and syncs.
    pub(super) fn is_node_of(&self, mirror: &str) -> bool {
        is_node_of(&self.host.image(), mirror, self.node())
    }

    /// A lone node sees each change as it makes it, and its commands rouse what they concern.
    pub(super) async fn keep_duties(self: Rc<Self>) {
        let (mut known, mut version) = (BTreeMap::<String, Duty>::new(), 0);
        while let Some(image) = self.host.image_after(version).await {
            version = image.version();
            let duties = match image.is_lone() {
                true => BTreeMap::new(),
                false => duties(&image, self.node()),
            };
            for (name, duty) in &duties {
                match known.remove(name) {
                    // It has been deleted and created again.
                    Some(old) if old.source_cluster_id != duty.source_cluster_id => {
                        self.forget_source(name);
                        self.forget_syncs(name);
                        self.rouse(name);
                    }
                    Some(old)
                        if (old.is_its_node, old.orders) == (duty.is_its_node, duty.orders) =>
                    {
                        // The tasks end on any image that has the mirror elsewhere, and this may have missed one.
                        if duty.is_its_node && !(self.is_refreshing(name) && self.is_syncing(name))
                        {
                            self.rouse(name);
                        } else if old.held != duty.held {
                            self.look_up_source(name);
                        }
                    }
                    old => {
                        if duty.is_its_node && old.is_none_or(|it| !it.is_its_node) {
                            tracing::info!(
                                "this node does the refresh and the syncs of mirror {name}"
                            );
                        }
                        self.rouse(name);
                    }
                }
            }
            known.keys().for_each(|name| self.rouse(name));
            known = duties;
            (image.mirrors()).for_each(|mirror| self.take_up_reversal(&mirror.name));
            sleep(IMAGE_INTERVAL).await;
        }
    }
}

pub(super) fn is_node_of(image: &Image, mirror: &str, node: NodeId) -> bool {
    image.mirror(mirror).is_some()
        && (image.is_lone() || image.node_of_mirror(mirror) == Some(node))
}

/// Whether the node leads one of the topic's partitions, or may do so at any moment.
pub(super) fn holds(topic: &Arc<Topic>, node: NodeId) -> bool {
    (topic.partitions.iter()).any(|it| it.replicas.contains(&node))
}

fn duties(image: &Image, node: NodeId) -> BTreeMap<String, Duty> {
    let mut digests = BTreeMap::<&str, [DefaultHasher; 2]>::new();
    for topic in image.topics() {
        let Some(tie) = &topic.mirror else { continue };
        let [orders, held] = digests.entry(&tie.name).or_default();
        (
            topic.id,
            topic.created_in,
            topic.run.number,
            tie.desired as u8,
        )
            .hash(orders);
        (topic.partitions.iter()).for_each(|it| it.next_cut_number().hash(orders));
        holds(topic, node).hash(held);
    }
    let duties = image.mirrors().map(|mirror| {
        let [mut orders, held] = digests.remove(&*mirror.name).unwrap_or_default();
        let selections = mirror.selection.len();
        (
            &mirror.config,
            &mirror.credentials,
            selections,
            mirror.stopped,
            mirror.paused,
        )
            .hash(&mut orders);
        let duty = Duty {
            source_cluster_id: mirror.source_cluster_id.clone(),
            is_its_node: is_node_of(image, &mirror.name, node),
            orders: orders.finish(),
            held: held.finish(),
        };
        (mirror.name.clone(), duty)
    });
    duties.collect()
}
