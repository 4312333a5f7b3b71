//! The rules of doppel's own calls. Changing a mirror takes ClusterAction on the cluster, and looking
//! takes Describe. Changing the cluster takes Alter, as with Kafka's calls of that kind.

use bytes::Bytes;
use doppel_cluster::Operation::{Alter, ClusterAction, Describe};
use doppel_net::admin::*;

use crate::api::access::Access;
use crate::api::access::Resource::{Cluster, Topic};
use crate::api::audit::shown;

pub(in crate::api) trait AdminRule: AdminRequest {
    /// It may take out of the body what is not allowed.
    fn admit(access: &Access<'_>, body: &mut Bytes) -> Result<(), AdminError>;

    /// What the call is to change, for the log. It has no setting's value.
    fn change(&self) -> Option<String>;
}

macro_rules! rules {
    ($($request:ty: $operation:ident, |$it:pat_param| $change:expr;)*) => {$(
        impl AdminRule for $request {
            fn admit(access: &Access<'_>, _: &mut Bytes) -> Result<(), AdminError> {
                Ok(access.check($operation, Cluster)?)
            }

            fn change(&self) -> Option<String> {
                let $it = self;
                $change
            }
        }
    )*};
}

rules! {
    CreateMirror: ClusterAction, |it| of("create", &it.name, None);
    AlterMirror: ClusterAction, |it| of("alter", &it.name, None);
    DeleteMirror: ClusterAction, |it| of("delete", &it.name, None);
    StartMirror: ClusterAction, |it| of("start", &it.name, it.topics.as_deref());
    RehearseStart: ClusterAction, |_| None;
    StopMirror: ClusterAction, |it| of("stop", &it.name, it.topics.as_deref());
    RecoverMirror: ClusterAction, |it| of("recover", &it.name, it.topics.as_deref());
    PauseMirror: ClusterAction, |it| of("pause", &it.name, it.topics.as_deref());
    ResumeMirror: ClusterAction, |it| of("resume", &it.name, it.topics.as_deref());
    ResyncMirror: ClusterAction, |it| of("resync", &it.name, it.topics.as_deref()).filter(|_| !it.dry_run);
    PromoteMirror: ClusterAction, |it| of("promote", &it.name, it.topics.as_deref()).filter(|_| !it.dry_run);
    ReverseMirror: ClusterAction, |it| of("reverse", &it.name, it.topics.as_deref()).filter(|_| !it.dry_run);
    CancelReverse: ClusterAction, |it| of("cancel the reversal of", &it.name, None);
    ReclaimTopics: ClusterAction, |it| Some(format!("reclaim the topics '{}'", shown(&it.topics)));
    ListMirrors: Describe, |_| None;
    DescribeMirrors: Describe, |_| None;
    VerifyMirror: Describe, |_| None;
    CheckMirror: Describe, |_| None;
    DescribeNodes: Describe, |_| None;
    DescribePlacement: Describe, |_| None;
    MovePartitions: Alter, |it| Some(format!("move {} partitions to a shard", it.partitions.len()));
    Rebalance: Alter, |it| (!it.dry_run).then(|| "rebalance the shards".to_owned());
    AddVoter: Alter, |it| Some(format!("make node {} a voter", it.node));
    RemoveVoter: Alter, |it| Some(format!("remove voter {}", it.node));
}

fn of(verb: &str, mirror: &str, topics: Option<&str>) -> Option<String> {
    let topics = topics.map(|it| format!(" for the topics '{}'", shown(it)));
    Some(format!(
        "{verb} mirror '{}'{}",
        shown(mirror),
        topics.unwrap_or_default()
    ))
}

/// Every command begins with it, and it tells nothing.
impl AdminRule for CatchUp {
    fn admit(_: &Access<'_>, _: &mut Bytes) -> Result<(), AdminError> {
        Ok(())
    }

    fn change(&self) -> Option<String> {
        None
    }
}

/// A mirror asks it of its source. A topic that it may not describe is left out, as an unknown one is.
impl AdminRule for DescribeHistory {
    fn admit(access: &Access<'_>, body: &mut Bytes) -> Result<(), AdminError> {
        let mut request: Self = decode_request(&*body)?;
        (request.topics).retain(|name| access.check(Describe, Topic(name)).is_ok());
        *body = serde_json::to_vec(&request)
            .expect("it came from JSON")
            .into();
        Ok(())
    }

    fn change(&self) -> Option<String> {
        None
    }
}

/// Another cluster's `reverse` sends it, and its `check` looks.
impl AdminRule for HandOver {
    fn admit(access: &Access<'_>, body: &mut Bytes) -> Result<(), AdminError> {
        if access.allows(ClusterAction, Cluster) {
            return Ok(());
        }
        let request: Self = decode_request(&*body)?;
        // A plan changes nothing, but has the node connect to an address of the caller's choice.
        if !matches!(request.action, HandOverAction::Look) {
            return Ok(access.check(ClusterAction, Cluster)?);
        }
        access.check(Describe, Cluster)?;
        for &id in &request.topics {
            let topic = (access.shard).with_image(|image| image.topic_by_id(id).cloned());
            match topic {
                Some(topic) => access.check(Describe, Topic(&topic.name))?,
                // The node may have learned of it by the time it answers.
                None => access.check(ClusterAction, Cluster)?,
            }
        }
        Ok(())
    }

    fn change(&self) -> Option<String> {
        let verb = match &self.action {
            HandOverAction::Look | HandOverAction::Plan(_) => return None,
            HandOverAction::Close => "close",
            HandOverAction::Reopen { .. } => "reopen",
            HandOverAction::Mirror { .. } => "mirror",
        };
        let (count, to) = (self.topics.len(), shown(&self.to));
        Some(format!(
            "{verb} {count} topics for the reversal by cluster '{to}'"
        ))
    }
}
