//! The rules of the APIs about ACLs and users.

use std::collections::BTreeSet;

use kafka_protocol::messages::describe_user_scram_credentials_response::DescribeUserScramCredentialsResult;
use kafka_protocol::messages::*;

use super::on_cluster;
use crate::api::admin::{acls, users};
use crate::api::message;

on_cluster!(DescribeAclsRequest, Describe, |_, _, refused| {
    acls::undescribed(&refused)
});

on_cluster!(CreateAclsRequest, Alter, |request, _, refused| {
    acls::uncreated(&request, &refused)
});

on_cluster!(DeleteAclsRequest, Alter, |request, _, refused| {
    acls::undeleted(&request, &refused)
});

on_cluster!(
    DescribeUserScramCredentialsRequest,
    Describe,
    |request, _, refused| {
        let code = refused.code.code();
        let each = DescribeUserScramCredentialsResult::default().with_error_code(code);
        DescribeUserScramCredentialsResponse::default()
            .with_error_code(code)
            .with_error_message(message(refused))
            .with_results(vec![each; request.users.map_or(0, |it| it.len())])
    }
);

on_cluster!(
    AlterUserScramCredentialsRequest,
    Alter,
    |request, _, refused| {
        let deleted = request.deletions.iter().map(|it| &it.name);
        let names =
            BTreeSet::from_iter(deleted.chain(request.upsertions.iter().map(|it| &it.name)));
        let outcome = Err::<(), _>(refused);
        let results = names.into_iter().map(|name| users::altered(name, &outcome));
        AlterUserScramCredentialsResponse::default().with_results(results.collect())
    }
);
