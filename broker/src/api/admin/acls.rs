//! DescribeAcls, CreateAcls and DeleteAcls, v1 to v3, as a Kafka without an authorizer answers
//! them. Tools take that answer to mean that there are no ACLs to show or copy.

use kafka_protocol::ResponseError::SecurityDisabled;
use kafka_protocol::messages::create_acls_response::AclCreationResult;
use kafka_protocol::messages::delete_acls_response::DeleteAclsFilterResult;
use kafka_protocol::messages::{
    CreateAclsRequest, CreateAclsResponse, DeleteAclsRequest, DeleteAclsResponse,
    DescribeAclsRequest, DescribeAclsResponse,
};

use crate::api::{Caller, message};

const CAUSE: &str = "there is no authorizer, so every client may do everything";

pub(super) async fn describe(_: Caller<'_>, _: DescribeAclsRequest) -> DescribeAclsResponse {
    DescribeAclsResponse::default()
        .with_error_code(SecurityDisabled.code())
        .with_error_message(message(CAUSE))
}

pub(super) async fn create(_: Caller<'_>, request: CreateAclsRequest) -> CreateAclsResponse {
    let result = AclCreationResult::default()
        .with_error_code(SecurityDisabled.code())
        .with_error_message(message(CAUSE));
    CreateAclsResponse::default().with_results(vec![result; request.creations.len()])
}

pub(super) async fn delete(_: Caller<'_>, request: DeleteAclsRequest) -> DeleteAclsResponse {
    let result = DeleteAclsFilterResult::default()
        .with_error_code(SecurityDisabled.code())
        .with_error_message(message(CAUSE));
    DeleteAclsResponse::default().with_filter_results(vec![result; request.filters.len()])
}
