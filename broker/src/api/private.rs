//! The mirror admin calls, in doppel's private key range. docs/admin-protocol.md has their schema.

use std::rc::Rc;

use bytes::Bytes;
use doppel_net::RequestHead;
use doppel_net::admin::{self, AdminError, AdminRequest, DescribeShards};
use doppel_runtime::Gone;

use crate::control::Control;
use crate::node::shutting_down;
use crate::shard::Shard;

/// The calls that change a mirror, or by whose answers another cluster changes one. The others only report,
/// and also work on a node that reaches no controller.
const NEED_LATEST_METADATA: &[i16] = &[
    admin::CreateMirror::KEY,
    admin::AlterMirror::KEY,
    admin::StartMirror::KEY,
    admin::StopMirror::KEY,
    admin::RecoverMirror::KEY,
    admin::PauseMirror::KEY,
    admin::ResumeMirror::KEY,
    admin::ResyncMirror::KEY,
    admin::DeleteMirror::KEY,
    admin::DescribeHistory::KEY,
    admin::PromoteMirror::KEY,
    admin::ReverseMirror::KEY,
    admin::HandOver::KEY,
    admin::CancelReverse::KEY,
    admin::ReclaimTopics::KEY,
];

/// `None` if this is no admin call.
pub(super) async fn answer(shard: &Shard, head: &RequestHead, body: Bytes) -> Option<Bytes> {
    if head.version != 0 {
        return None;
    }
    let call = Call { shard, head, body };
    macro_rules! route {
        ($($request:ident => $owner:ident.$method:ident;)*) => {
            match head.api_key {
                $(admin::$request::KEY => {
                    Box::pin(call.run::<admin::$request, _>(async |c, it| c.$owner.$method(it).await)).await
                })*
                admin::ListMirrors::KEY => {
                    call.run::<admin::ListMirrors, _>(async |c, _| Ok(c.mirrors.list().await)).await
                }
                DescribeShards::KEY => {
                    let loads = shard.node.on_shards(async |shard| shard.load().0).await;
                    admin::encode_response(head.correlation_id, &loads.map_err(gone))
                }
                _ => return None,
            }
        };
    }
    Some(route! {
        CreateMirror => mirrors.create;
        AlterMirror => mirrors.alter;
        StartMirror => mirrors.start_topics;
        StopMirror => mirrors.stop;
        RecoverMirror => mirrors.recover;
        DescribeMirrors => mirrors.describe;
        VerifyMirror => mirrors.verify;
        PauseMirror => mirrors.pause;
        ResumeMirror => mirrors.resume;
        ResyncMirror => mirrors.resync;
        DeleteMirror => mirrors.delete;
        RehearseStart => mirrors.rehearse_start;
        DescribeHistory => mirrors.describe_history;
        PromoteMirror => mirrors.promote;
        ReverseMirror => mirrors.reverse;
        HandOver => mirrors.hand_over;
        CancelReverse => mirrors.cancel_reverse;
        ReclaimTopics => mirrors.reclaim;
        CheckMirror => mirrors.check;
        DescribeNodes => controller.describe_nodes;
        CatchUp => controller.answer_catch_up;
        DescribePlacement => controller.describe_placement;
        MovePartitions => controller.move_partitions;
        Rebalance => controller.rebalance;
        AddVoter => controller.add_voter;
        RemoveVoter => controller.remove_voter;
    })
}

struct Call<'a> {
    shard: &'a Shard,
    head: &'a RequestHead,
    body: Bytes,
}

impl Call<'_> {
    /// The JSON is read and written on the control core too, since a description can be large.
    async fn run<R: AdminRequest + 'static, F>(
        self,
        serve: impl FnOnce(Rc<Control>, R) -> F + Send + 'static,
    ) -> Bytes
    where
        F: Future<Output = Result<R::Response, AdminError>> + 'static,
    {
        let (correlation_id, body) = (self.head.correlation_id, self.body);
        if NEED_LATEST_METADATA.contains(&R::KEY)
            && let Err(refused) = self.shard.node.catch_up(None).await
        {
            return admin::encode_response::<()>(correlation_id, &Err(refused.into()));
        }
        let answered = self.shard.node.control.call(async move |control| {
            let result = async { serve(control, admin::decode_request(body)?).await };
            admin::encode_response(correlation_id, &result.await)
        });
        let refuse = |error| admin::encode_response::<()>(correlation_id, &Err(gone(error)));
        answered.await.unwrap_or_else(refuse)
    }
}

fn gone(error: Gone) -> AdminError {
    shutting_down(error).into()
}
