//! DescribeUserScramCredentials and AlterUserScramCredentials. A password never leaves this process.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use doppel_security::scram::{Credential, Hash};
use kafka_protocol::ResponseError::ResourceNotFound;
use kafka_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use kafka_protocol::messages::describe_user_scram_credentials_request::UserName;
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, DescribeUserScramCredentialsRequest,
};

use crate::client::Client;
use crate::topic::retry::Refused;

/// The iterations of each credential, of one user or of all.
pub async fn describe(
    client: &mut Client,
    name: Option<&str>,
) -> Result<BTreeMap<String, BTreeMap<Hash, i32>>> {
    let users = name.map(|name| vec![UserName::default().with_name(name.to_owned().into())]);
    let request = DescribeUserScramCredentialsRequest::default().with_users(users);
    let response = client
        .persist(async |it| Ok(it.call(&request).await?))
        .await?;
    Refused::check(response.error_code, response.error_message.as_deref())?;
    let users = response.results.into_iter().map(|user| {
        Refused::check(user.error_code, user.error_message.as_deref())?;
        let infos = user.credential_infos.iter();
        let held = infos.filter_map(|it| Some((Hash::from_code(it.mechanism)?, it.iterations)));
        Ok((user.user.to_string(), held.collect()))
    });
    users.collect()
}

pub async fn set(
    client: &mut Client,
    name: &str,
    hash: Hash,
    password: &str,
    iterations: u32,
) -> Result<()> {
    let salt = Credential::random_salt();
    let upsertion = ScramCredentialUpsertion::default()
        .with_name(name.to_owned().into())
        .with_mechanism(hash.code())
        .with_iterations(iterations as i32)
        .with_salted_password(hash.salted_password(password, &salt, iterations).into())
        .with_salt(salt.into());
    let request = AlterUserScramCredentialsRequest::default().with_upsertions(vec![upsertion]);
    alter(client, &request).await
}

/// Says whether there was such a credential.
pub async fn delete(client: &mut Client, name: &str, hash: Hash) -> Result<bool> {
    let deletion = ScramCredentialDeletion::default()
        .with_name(name.to_owned().into())
        .with_mechanism(hash.code());
    let request = AlterUserScramCredentialsRequest::default().with_deletions(vec![deletion]);
    let is_missing = |it: &Refused| it.code == ResourceNotFound.code();
    match alter(client, &request).await {
        Err(error) if error.downcast_ref().is_some_and(is_missing) => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

async fn alter(client: &mut Client, request: &AlterUserScramCredentialsRequest) -> Result<()> {
    let altered = client.persist(async |connection| {
        let result = connection.call(request).await?.results.pop();
        let result = result.context("the broker's answer leaves out the user")?;
        Ok(Refused::check(
            result.error_code,
            result.error_message.as_deref(),
        )?)
    });
    altered.await
}
