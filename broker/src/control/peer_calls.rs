//! The calls that other nodes may make, by name.

use std::rc::Rc;

use doppel_runtime::NodeId;

use super::Control;
use crate::peers::{PeerCall, PeerError};

impl Control {
    pub(crate) async fn ask_peer<C: PeerCall>(
        &self,
        to: NodeId,
        _call: C,
    ) -> Result<C::Answer, PeerError> {
        Err(PeerError::Unreached(
            to,
            format!("UNBUILT(quorum): {}", C::NAME),
        ))
    }
}

/// The answer as JSON, or why the call cannot be read.
pub(super) async fn answer(
    control: Rc<Control>,
    name: &str,
    body: &[u8],
) -> Result<Vec<u8>, String> {
    macro_rules! route {
        ($($call:ty,)*) => {
            $(if name == <$call>::NAME {
                return Box::pin(serve::<$call>(control, body)).await;
            })*
        };
    }
    route! {
        // Membership.

        // Coordinators and positions.

        // Mirror states.

        // Mirror control.

        // Administration.
        super::catch_up::LatestVersion,
        crate::api::admin::AreStopped,
        crate::api::admin::DescribeNodeSettings,
    }
    Err(format!(
        "this node does not know the call {name:?}; upgrade it"
    ))
}

async fn serve<C: PeerCall>(control: Rc<Control>, body: &[u8]) -> Result<Vec<u8>, String> {
    let call: C = serde_json::from_slice(body).map_err(|error| error.to_string())?;
    serde_json::to_vec(&call.serve(control).await).map_err(|error| error.to_string())
}
