//! `promote` and `reverse`: the stops that first make sure that nothing is left behind.

mod drain;
mod ends;
mod hand_over;
mod inherited;
mod obstacles;
mod opposite;
mod plan;
mod promote;
mod reverse;
mod steps;
mod stored;

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use doppel_net::admin::LogEnds;
use doppel_runtime::PartitionId;
use tokio::sync::Mutex;

pub(super) use self::ends::{Ends, by_leader, source_ends};
pub(super) use self::obstacles::some_of;
pub(super) use self::reverse::closed_note;

/// What `reverse` needs from the rest of the node.
#[expect(async_fn_in_trait, reason = "no future here needs to be Send")]
pub trait SwapHost {
    fn advertised_address(&self) -> String;

    /// Some of the groups whose offsets in these topics an open transaction may still change.
    async fn pending_groups(&self, topics: HashSet<String>) -> Result<Vec<String>, String>;

    /// In the order asked, from the leaders. It waits out the appends under way. The end of a log that is
    /// not writable is durable and committed, unless it comes with a doubt.
    async fn log_ends(&self, partitions: Vec<PartitionId>) -> Vec<Result<LogEnds, String>>;
}

/// None of this is stored. What a `reverse` has done can be read from the two clusters' metadata.
#[derive(Default)]
pub(super) struct Swaps {
    sightings: RefCell<promote::Sightings>,
    /// By mirror.
    seats: RefCell<HashMap<String, Rc<reverse::Seat>>>,
    /// The changes that other clusters ask for take turns.
    handing: Mutex<()>,
}
