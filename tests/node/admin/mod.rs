//! Administration across restarts and crashes, beside mirrors, and where doppel differs from Kafka.

mod auto_creation;
mod deleting;
mod refusals;
mod restarts;

use crate::protocol::admin::calls::delete_request;
use crate::rig::Wire;

fn delete(wire: &mut Wire, topic: &str) -> i16 {
    wire.call(6, &delete_request(6, &[topic])).responses[0].error_code
}
