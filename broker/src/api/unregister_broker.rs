//! UnregisterBroker, v0.

use doppel_cluster::{Record, Refusal};
use doppel_replica::Refused;
use doppel_runtime::NodeId;
use kafka_protocol::ResponseError::{BrokerIdNotRegistered, InvalidRequest, RequestTimedOut};
use kafka_protocol::messages::{UnregisterBrokerRequest, UnregisterBrokerResponse};

use super::{Caller, message};
use crate::control::Control;
use crate::node::shutting_down;

pub(super) async fn answer(
    Caller { shard, .. }: Caller<'_>,
    request: UnregisterBrokerRequest,
) -> UnregisterBrokerResponse {
    let id = NodeId(request.broker_id.0);
    let done = (shard.node.control).call(async move |control| unregister(&control, id).await);
    let response = UnregisterBrokerResponse::default().with_error_message(None);
    match done.await.map_err(shutting_down).flatten() {
        Ok(()) => response,
        Err(refused) => response
            .with_error_code(refused.code.code())
            .with_error_message(message(refused)),
    }
}

async fn unregister(control: &Control, id: NodeId) -> Result<(), Refused> {
    let refused = |refusal| match refusal {
        Refusal::UnknownNode(_) => Refused::new(BrokerIdNotRegistered, refusal),
        _ => Refused::new(InvalidRequest, refusal),
    };
    let (controller, record) = (&control.controller, Record::UnregisterNode(id));
    controller.image().apply(&record).map_err(refused)?;
    if controller.is_voter(id) {
        let cause = format!("node {id} is a voter; run `doppel cluster remove-voter` first");
        return Err(Refused::new(InvalidRequest, cause));
    }
    let proposed = controller.propose(vec![record]).await;
    let mut outcomes = proposed.map_err(|cause| Refused::new(RequestTimedOut, cause))?;
    outcomes.remove(0).map(drop).map_err(refused)
}
