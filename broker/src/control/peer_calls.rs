//! The calls that other nodes may make, by name.

use std::rc::Rc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use doppel_net::peer::CallError;
use doppel_runtime::NodeId;
use tokio::time::timeout;

use super::{Control, mirror_host};
use crate::peers::{PeerCall, PeerError};

/// How long a call or an answer waits for its receiver's shards to have the sender's metadata.
const METADATA_WAIT: Duration = Duration::from_secs(30);

/// A call is its sender's metadata version in 8 bytes, its name after a length byte, and JSON. An answer is
/// the version, and JSON. A call with version 0 gets an answer with version 0, so neither waits.
impl Control {
    pub(crate) async fn ask_peer<C: PeerCall>(
        &self,
        to: NodeId,
        call: C,
    ) -> Result<C::Answer, PeerError> {
        let version = match C::WAITS_FOR_METADATA {
            true => self.controller.image().version(),
            false => 0,
        };
        let name_bytes = const { [C::NAME.len() as u8] };
        let mut body = [&version.to_be_bytes()[..], &name_bytes, C::NAME.as_bytes()].concat();
        let written = serde_json::to_writer(&mut body, &call);
        written.map_err(|error| PeerError::Unreached(to, error.to_string()))?;
        let unanswered = |cause: String| PeerError::Unanswered(to, cause);
        let mut answer = match self.controller.log.ask(to, &body).await {
            Ok(answer) => answer,
            Err(CallError::Unreached(cause)) => return Err(PeerError::Unreached(to, cause)),
            Err(CallError::Unanswered(cause)) => return Err(unanswered(cause)),
        };
        let version = answer
            .try_get_u64()
            .map_err(|error| unanswered(error.to_string()))?;
        self.catch_up(version).await.map_err(unanswered)?;
        serde_json::from_slice(&answer).map_err(|error| unanswered(error.to_string()))
    }

    pub(super) fn serve_peers(self: &Rc<Self>) {
        let control = self.clone();
        let server = Rc::new(move |body| Box::pin(control.clone().serve_peer(body)) as _);
        self.controller.log.serve_calls(server);
    }

    async fn serve_peer(self: Rc<Self>, body: Bytes) -> Result<Vec<u8>, CallError> {
        let parts = body.split_first_chunk().and_then(|(&version, rest)| {
            let (&length, rest) = rest.split_first()?;
            let (name, json) = rest.split_at_checked(length.into())?;
            Some((
                u64::from_be_bytes(version),
                str::from_utf8(name).ok()?,
                json,
            ))
        });
        let malformed = || CallError::Unreached("the call is malformed".to_owned());
        let (version, name, json) = parts.ok_or_else(malformed)?;
        self.catch_up(version).await.map_err(CallError::Unreached)?;
        let json = answer(self.clone(), name, json).await?;
        let own = match version {
            0 => 0,
            _ => self.controller.image().version(),
        };
        Ok([&own.to_be_bytes()[..], &json].concat())
    }

    async fn catch_up(&self, version: u64) -> Result<(), String> {
        match timeout(METADATA_WAIT, self.controller.published(version)).await {
            Ok(published) => published.map_err(|gone| gone.to_string()),
            Err(_) => Err(format!(
                "node {} has not caught up with the metadata in {METADATA_WAIT:?}; see its log",
                self.controller.node.id()
            )),
        }
    }
}

/// The answer as JSON, or why the call cannot be read.
async fn answer(control: Rc<Control>, name: &str, body: &[u8]) -> Result<Vec<u8>, CallError> {
    macro_rules! route {
        ($($call:ty,)*) => {
            $(if name == <$call>::NAME {
                return Box::pin(serve::<$call>(control, body)).await;
            })*
        };
    }
    route! {
        // Membership.
        super::membership::TakeMetadata,

        // Coordinators and positions.
        crate::positions::ReadLogEnds,
        crate::positions::StorePositions,
        crate::positions::FindSynced,
        crate::positions::AdvancePositions,
        crate::positions::AgePositions,
        crate::positions::FindPending,
        crate::positions::PullPositionsBack,

        // Share groups.
        crate::shard::shares::ShareStates,
        crate::api::ReadHighWatermarks,

        // Mirror states.
        crate::shard::state_calls::MirrorStates,

        // Mirror control.
        mirror_host::MirrorErrand,
        mirror_host::MeasureRoom,
        mirror_host::ToLeader<mirror_host::Status>,
        mirror_host::ToLeader<mirror_host::Recover>,
        mirror_host::ToLeader<mirror_host::Outline>,
        mirror_host::ToLeader<mirror_host::Range>,
        mirror_host::ToLeader<mirror_host::Read>,
        mirror_host::ToLeader<mirror_host::Ends>,

        // Repairs.
        crate::shard::scrub::ReadCopy,

        // Administration.
        super::catch_up::LatestVersion,
        crate::api::admin::AreStopped,
        crate::api::admin::DescribeNodeSettings,
    }
    Err(CallError::Unreached(format!(
        "it does not know the call {name:?}; upgrade it"
    )))
}

async fn serve<C: PeerCall>(control: Rc<Control>, body: &[u8]) -> Result<Vec<u8>, CallError> {
    let call = serde_json::from_slice::<C>(body);
    let call = call.map_err(|error| CallError::Unreached(error.to_string()))?;
    let answer = serde_json::to_vec(&call.serve(control).await);
    answer.map_err(|error| CallError::Unanswered(error.to_string()))
}
