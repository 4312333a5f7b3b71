//! DescribeUserScramCredentials and AlterUserScramCredentials, v0.

use doppel_cluster::{Credentials, Image, Record, check_credential};
use doppel_replica::Refused;
use doppel_runtime::limits::ALTERED_USERS;
use doppel_runtime::yield_if_needed;
use doppel_security::scram::{Credential, Hash};
use hashlink::LinkedHashMap;
use kafka_protocol::ResponseError::{
    DuplicateResource, PolicyViolation, ResourceNotFound, UnacceptableCredential,
    UnsupportedSaslMechanism,
};
use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use kafka_protocol::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
use kafka_protocol::messages::describe_user_scram_credentials_response::{
    CredentialInfo, DescribeUserScramCredentialsResult,
};
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse,
    DescribeUserScramCredentialsRequest, DescribeUserScramCredentialsResponse,
};

use super::proposal::{on_the_wire, propose, refused};
use super::topic_change::once_each;
use crate::api::audit::shown;
use crate::api::{Caller, text};
use crate::shard::Shard;

pub(super) async fn describe(
    Caller { shard, .. }: Caller<'_>,
    request: DescribeUserScramCredentialsRequest,
) -> DescribeUserScramCredentialsResponse {
    let (image, mut results) = (shard.image(), Vec::new());
    let asked = once_each(request.users.iter().flatten(), |user| &user.name);
    for (name, credentials) in image.users().take_while(|_| asked.is_empty()) {
        results.push(described(name, Ok(credentials)));
        yield_if_needed().await;
    }
    for (user, once) in asked {
        let missing = || Refused::new(ResourceNotFound, "there is no such user");
        let found = (once.map_err(|_| named_twice()))
            .and_then(|()| image.user(&user.name).map(|it| &**it).ok_or_else(missing));
        results.push(described(&user.name, found));
        yield_if_needed().await;
    }
    DescribeUserScramCredentialsResponse::default().with_results(results)
}

fn described(
    name: &str,
    found: Result<&Credentials, Refused>,
) -> DescribeUserScramCredentialsResult {
    let (code, message) = on_the_wire(&found);
    let infos = found.into_iter().flatten().map(|(hash, credential)| {
        CredentialInfo::default()
            .with_mechanism(hash.code())
            .with_iterations(credential.iterations as i32)
    });
    DescribeUserScramCredentialsResult::default()
        .with_user(text(name))
        .with_error_code(code)
        .with_error_message(message)
        .with_credential_infos(infos.collect())
}

/// As in Kafka, a request changes one credential of each user.
pub(super) async fn alter(
    Caller { shard, access, .. }: Caller<'_>,
    request: AlterUserScramCredentialsRequest,
) -> AlterUserScramCredentialsResponse {
    let current = prepare(shard, request.deletions.len() + request.upsertions.len()).await;
    let deletions = (request.deletions.iter()).map(|it| (it.name.as_str(), it.mechanism, None));
    let upsertions =
        (request.upsertions.iter()).map(|it| (it.name.as_str(), it.mechanism, Some(it)));
    let (image, mut plans) = (shard.image(), LinkedHashMap::new());
    for (name, mechanism, upsertion) in deletions.chain(upsertions) {
        let plan = match plans.get(name) {
            None => (current.clone()).and_then(|()| plan(&image, name, mechanism, upsertion)),
            Some(Ok(_)) => Err(named_twice()),
            Some(Err(_)) => continue,
        };
        plans.replace(name, plan);
        yield_if_needed().await;
    }
    let (names, mut plans): (Vec<_>, Vec<_>) = plans.into_iter().unzip();
    propose(shard, &mut plans, Record::clone).await;
    let results = names.into_iter().zip(plans).map(|(name, plan)| {
        if plan.is_ok() {
            tracing::info!(
                "{access} has changed the credentials of user '{}'",
                shown(name)
            );
        }
        altered(name, &plan)
    });
    AlterUserScramCredentialsResponse::default().with_results(results.collect())
}

pub(super) async fn prepare(shard: &Shard, users: usize) -> Result<(), Refused> {
    if users > ALTERED_USERS {
        let cause = format!("one request changes at most {ALTERED_USERS} users; make several");
        return Err(Refused::new(PolicyViolation, cause));
    }
    shard.node.catch_up(None).await
}

pub(super) fn named_twice() -> Refused {
    Refused::new(DuplicateResource, "the request names the user twice")
}

pub(super) fn unknown_mechanism() -> Refused {
    let cause = "the mechanism must be SCRAM-SHA-256 or SCRAM-SHA-512";
    Refused::new(UnsupportedSaslMechanism, cause)
}

fn plan(
    image: &Image,
    name: &str,
    mechanism: i8,
    upsertion: Option<&ScramCredentialUpsertion>,
) -> Result<Record, Refused> {
    if name.is_empty() {
        return Err(Refused::new(UnacceptableCredential, "the user has no name"));
    }
    let hash = Hash::from_code(mechanism).ok_or_else(unknown_mechanism)?;
    let credential = upsertion.map(|it| {
        let iterations = it.iterations.max(0) as u32;
        Credential::from_salted_password(hash, &it.salted_password, it.salt.to_vec(), iterations)
    });
    match &credential {
        Some(credential) => check_credential(name, hash, credential)
            .map_err(|cause| Refused::new(UnacceptableCredential, cause))?,
        None if image.user(name).is_some_and(|it| it.contains_key(&hash)) => {}
        None => {
            return Err(Refused::new(
                ResourceNotFound,
                "the user has no such credential",
            ));
        }
    }
    let (name, changes) = (name.to_owned(), [(hash, credential)].into());
    let record = Record::AlterUser { name, changes };
    image.check_level_for(&record).map_err(refused)?;
    Ok(record)
}

pub(in crate::api) fn altered<T>(
    name: &str,
    outcome: &Result<T, Refused>,
) -> AlterUserScramCredentialsResult {
    let (code, message) = on_the_wire(outcome);
    AlterUserScramCredentialsResult::default()
        .with_user(text(name))
        .with_error_code(code)
        .with_error_message(message)
}
