//! The mirror admin calls, in doppel's private key range. docs/admin-protocol.md has their schema.

use std::rc::Rc;

use bytes::Bytes;
use doppel_net::RequestHead;
use doppel_net::admin::{
    self, AdminError, AdminRequest, AlterMirror, CreateMirror, DescribeMirrors, DescribeShards,
    ListMirrors, RecoverMirror, StartMirror, StopMirror, VerifyMirror,
};
use doppel_net::admin::{DescribePlacement, MovePartitions, Rebalance};
use doppel_runtime::Gone;

use crate::control::Control;
use crate::node::shutting_down;
use crate::shard::Shard;

/// `None` if this is no admin call.
pub(super) async fn answer(shard: &Shard, head: &RequestHead, body: Bytes) -> Option<Bytes> {
    if head.version != 0 {
        return None;
    }
    let call = Call { shard, head, body };
    Some(match head.api_key {
        CreateMirror::KEY => {
            call.run::<CreateMirror, _>(async |c, request| c.mirrors.create(request).await)
                .await
        }
        AlterMirror::KEY => {
            call.run::<AlterMirror, _>(async |c, request| c.mirrors.alter(request).await)
                .await
        }
        StartMirror::KEY => {
            call.run::<StartMirror, _>(async |c, request| c.mirrors.start_topics(request).await)
                .await
        }
        StopMirror::KEY => {
            call.run::<StopMirror, _>(async |c, request| c.mirrors.stop(request).await)
                .await
        }
        RecoverMirror::KEY => {
            call.run::<RecoverMirror, _>(async |c, request| c.mirrors.recover(request).await)
                .await
        }
        ListMirrors::KEY => {
            call.run::<ListMirrors, _>(async |c, _| Ok(c.mirrors.list().await))
                .await
        }
        DescribeMirrors::KEY => {
            call.run::<DescribeMirrors, _>(async |c, request| c.mirrors.describe(request).await)
                .await
        }
        VerifyMirror::KEY => {
            call.run::<VerifyMirror, _>(async |c, request| c.mirrors.verify(request).await)
                .await
        }
        DescribeShards::KEY => {
            let loads = shard.node.on_shards(async |shard| shard.load().0).await;
            admin::encode_response(head.correlation_id, &loads.map_err(gone))
        }
        DescribePlacement::KEY => {
            call.run::<DescribePlacement, _>(async |c, it| {
                c.controller.describe_placement(it).await
            })
            .await
        }
        MovePartitions::KEY => {
            call.run::<MovePartitions, _>(async |c, it| c.controller.move_partitions(it).await)
                .await
        }
        Rebalance::KEY => {
            call.run::<Rebalance, _>(async |c, it| c.controller.rebalance(it).await)
                .await
        }
        _ => return None,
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
