//! The key and the response of each admin call.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::*;

/// A request in doppel's private API key range.
pub trait AdminRequest: Serialize + DeserializeOwned {
    const KEY: i16;
    type Response: Serialize + DeserializeOwned;
}

/// For the checks that must cover every call.
pub trait CallVisitor {
    fn visit<R: AdminRequest>(&mut self);
}

macro_rules! calls {
    ($($key:literal: $request:ty => $response:ty;)*) => {
        $(impl AdminRequest for $request {
            const KEY: i16 = $key;
            type Response = $response;
        })*

        /// The API key of every admin call. Each has version 0 alone.
        pub const KEYS: &[i16] = &[$($key),*];

        pub fn visit_calls(visitor: &mut impl CallVisitor) {
            $(visitor.visit::<$request>();)*
        }

        pub fn call_name(key: i16) -> Option<&'static str> {
            match key {
                $($key => Some(stringify!($request)),)*
                _ => None,
            }
        }
    };
}

calls! {
    32000: CreateMirror => MirrorCreated;
    32001: StartMirror => TopicsChanged;
    32002: StopMirror => TopicsChanged;
    32003: ListMirrors => Vec<MirrorSummary>;
    32004: DescribeMirrors => Description;
    32005: VerifyMirror => Vec<Verification>;
    32006: DescribeShards => Vec<ShardLoad>;
    32007: RecoverMirror => TopicsChanged;
    32008: AlterMirror => MirrorAltered;
    32010: DescribePlacement => NodePlacement;
    32011: MovePartitions => Vec<Moved>;
    32012: Rebalance => Vec<Moved>;
    32013: PauseMirror => TopicsChanged;
    32014: ResumeMirror => TopicsChanged;
    32015: ResyncMirror => TopicsChanged;
    32016: DeleteMirror => MirrorDeleted;
    32017: RehearseStart => TopicsChanged;
    32018: DescribeHistory => History;
    32019: PromoteMirror => Promoted;
    32020: ReverseMirror => Reversed;
    32021: HandOver => HandedOver;
    32022: CheckMirror => Checked;
    32030: CancelReverse => TopicsChanged;
    32031: ReclaimTopics => TopicsChanged;
    32040: AddVoter => Voters;
    32041: RemoveVoter => Voters;
    32042: DescribeNodes => ClusterState;
    32043: CatchUp => bool;
    32050: ImportUsers => Vec<ImportOutcome>;
}
