//! ImportUsers, the admin call that stores credentials as another cluster has kept them.

use std::collections::HashSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use doppel_cluster::{Credentials, Record, check_credential};
use doppel_net::admin::{ImportOutcome, ImportUsers, ImportedUser};
use doppel_replica::Refused;
use doppel_runtime::yield_if_needed;
use doppel_security::scram::{Credential, Hash};
use kafka_protocol::ResponseError::UnacceptableCredential;

use super::proposal::{propose_some, refused};
use super::users::{named_twice, prepare, unknown_mechanism};
use crate::api::access::Access;
use crate::api::audit::shown;

/// One user that is malformed fails them all, before anything is stored.
pub(in crate::api) async fn answer(
    access: &Access<'_>,
    request: ImportUsers,
) -> Result<Vec<ImportOutcome>, Refused> {
    prepare(access.shard, request.users.len()).await?;
    let (mut trial, mut seen, mut plans) = (access.shard.image(), HashSet::new(), Vec::new());
    for user in &request.users {
        let about =
            |it: Refused| Refused::new(it.code, format!("user '{}': {it}", shown(&user.name)));
        if !seen.insert(&user.name) {
            return Err(about(named_twice()));
        }
        let given = credentials(user).map_err(about)?;
        let outcome = match trial.user(&user.name) {
            None => ImportOutcome::Added,
            Some(held) if **held == given => ImportOutcome::Unchanged,
            Some(_) if request.replace => ImportOutcome::Replaced,
            Some(_) => ImportOutcome::Kept,
        };
        let record = matches!(outcome, ImportOutcome::Added | ImportOutcome::Replaced).then(|| {
            let changes = Hash::ALL
                .map(|hash| (hash, given.get(&hash).cloned()))
                .into();
            let name = user.name.clone();
            Record::AlterUser { name, changes }
        });
        if let Some(record) = &record {
            trial.apply(record).map_err(refused)?;
        }
        plans.push(Ok((outcome, record)));
        yield_if_needed().await;
    }
    if !request.dry_run {
        propose_some(access.shard, &mut plans, |(_, record)| record.clone()).await;
        let stored = plans.iter().flatten().filter(|it| it.1.is_some()).count();
        tracing::info!("{access} has imported the credentials of {stored} users");
    }
    plans.into_iter().map(|plan| Ok(plan?.0)).collect()
}

fn credentials(user: &ImportedUser) -> Result<Credentials, Refused> {
    let unacceptable = |cause: &str| Refused::new(UnacceptableCredential, cause);
    let bytes = |text: &str| {
        (BASE64_STANDARD.decode(text)).map_err(|_| unacceptable("a salt or a key is not Base64"))
    };
    if user.credentials.is_empty() {
        return Err(unacceptable("it has no credential"));
    }
    let each = user.credentials.iter().map(|(mechanism, given)| {
        let hash = Hash::named(mechanism).ok_or_else(unknown_mechanism)?;
        let credential = Credential {
            salt: bytes(&given.salt)?,
            stored_key: bytes(&given.stored_key)?,
            server_key: bytes(&given.server_key)?,
            iterations: given.iterations,
        };
        check_credential(&user.name, hash, &credential).map_err(|cause| unacceptable(&cause))?;
        Ok((hash, credential))
    });
    each.collect()
}
