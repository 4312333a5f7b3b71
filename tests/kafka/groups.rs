//! What the scenarios of `protocol::groups` run on in this program.

#[path = "../rig/groups.rs"]
pub mod calls;

pub fn broker() -> crate::Broker {
    crate::Broker::start()
}
