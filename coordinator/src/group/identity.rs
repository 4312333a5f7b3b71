//! Which member a request speaks for. Both protocols fence static members alike.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError::{self, FencedInstanceId, UnknownMemberId};

use super::context::Id;

pub(super) fn identify<M>(
    by_id: &BTreeMap<Id, M>,
    by_instance: &BTreeMap<Id, Id>,
    id: &str,
    instance_id: Option<&str>,
) -> Result<Id, ResponseError> {
    if let Some(instance_id) = instance_id
        && **by_instance.get(instance_id).ok_or(UnknownMemberId)? != *id
    {
        return Err(FencedInstanceId);
    }
    let (id, _) = by_id.get_key_value(id).ok_or(UnknownMemberId)?;
    Ok(id.clone())
}
