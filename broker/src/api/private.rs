//! The admin calls, in doppel's private key range. docs/admin-protocol.md has their schema.

use std::rc::Rc;

use bytes::Bytes;
use doppel_cluster::Operation::{Alter, Describe};
use doppel_net::admin::{self, AdminError, AdminRequest, DescribeShards, ImportUsers};
use doppel_net::{RequestHead, error_name};
use doppel_runtime::Gone;

use super::access::{Access, Resource};
use super::admin::import_users;
use super::audit::log_command;
use super::rules::private::AdminRule;
use crate::control::Control;
use crate::node::shutting_down;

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

/// The command line repeats these until their work is done.
const POLLED: &[i16] = &[
    admin::PromoteMirror::KEY,
    admin::ReverseMirror::KEY,
    admin::HandOver::KEY,
];

/// `None` if this is no admin call.
pub(super) async fn answer(access: &Access<'_>, head: &RequestHead, body: Bytes) -> Option<Bytes> {
    if head.version != 0 {
        return None;
    }
    let (node, correlation_id) = (&access.shard.node, head.correlation_id);
    let call = Call {
        access,
        correlation_id,
        body,
    };
    macro_rules! route {
        ($($request:ident => $owner:ident.$method:ident;)*) => {
            match head.api_key {
                $(admin::$request::KEY => {
                    Box::pin(call.run::<admin::$request, _>(async |c, it| c.$owner.$method(it).await)).await
                })*
                admin::ListMirrors::KEY => {
                    call.run::<admin::ListMirrors, _>(async |c, _| Ok(c.mirrors.list().await)).await
                }
                admin::DescribeNodes::KEY => {
                    let listener = node.settings.listeners[access.listener].name.clone();
                    let describe = async move |c: Rc<Control>, it| c.controller.describe_nodes(it, &listener).await;
                    Box::pin(call.run::<admin::DescribeNodes, _>(describe)).await
                }
                DescribeShards::KEY => {
                    let loads = async {
                        access.check(Describe, Resource::Cluster)?;
                        node.on_shards(async |shard| shard.load().0).await.map_err(gone)
                    };
                    admin::encode_response(correlation_id, &loads.await)
                }
                ImportUsers::KEY => {
                    let outcomes = async {
                        access.check(Alter, Resource::Cluster)?;
                        Ok(import_users::answer(access, admin::decode_request(call.body)?).await?)
                    };
                    admin::encode_response(correlation_id, &Box::pin(outcomes).await)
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
        CatchUp => controller.answer_catch_up;
        DescribePlacement => controller.describe_placement;
        MovePartitions => controller.move_partitions;
        Rebalance => controller.rebalance;
        AddVoter => controller.add_voter;
        RemoveVoter => controller.remove_voter;
    })
}

struct Call<'a> {
    access: &'a Access<'a>,
    correlation_id: i32,
    body: Bytes,
}

impl Call<'_> {
    /// The JSON is read and written on the control core too, since a description can be large.
    async fn run<R: AdminRule + 'static, F>(
        self,
        serve: impl FnOnce(Rc<Control>, R) -> F + Send + 'static,
    ) -> Bytes
    where
        F: Future<Output = Result<R::Response, AdminError>> + 'static,
    {
        let Self {
            access,
            correlation_id,
            mut body,
        } = self;
        let refuse = |error| admin::encode_response::<()>(correlation_id, &Err(error));
        if access.rights.are_restricted()
            && let Err(error) = R::admit(access, &mut body)
        {
            return refuse(error);
        }
        let (node, who) = (&access.shard.node, access.to_string());
        if NEED_LATEST_METADATA.contains(&R::KEY)
            && let Err(refused) = node.catch_up(None).await
        {
            return refuse(refused.into());
        }
        let answered = node.control.call(async move |control| {
            let result = async {
                let request: R = admin::decode_request(body)?;
                let Some(change) = request.change() else {
                    return serve(control, request).await;
                };
                // First, so that a crash cannot lose it. An error's message may quote a setting.
                log_command(format!("{who} asks to {change}"), POLLED.contains(&R::KEY));
                serve(control, request).await.inspect_err(|error| {
                    tracing::info!("{who} could not {change}: {}", error_name(error.code));
                })
            };
            admin::encode_response(correlation_id, &result.await)
        });
        answered.await.unwrap_or_else(|error| refuse(gone(error)))
    }
}

fn gone(error: Gone) -> AdminError {
    shutting_down(error).into()
}
