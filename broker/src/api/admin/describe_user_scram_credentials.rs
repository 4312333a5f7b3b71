//! DescribeUserScramCredentials, v0, as a Kafka answers it on which no user has any.

use kafka_protocol::ResponseError::{DuplicateResource, ResourceNotFound};
use kafka_protocol::messages::describe_user_scram_credentials_response::DescribeUserScramCredentialsResult;
use kafka_protocol::messages::{
    DescribeUserScramCredentialsRequest, DescribeUserScramCredentialsResponse,
};
use kafka_protocol::protocol::StrBytes;

use super::topic_change::once_each;
use crate::api::Caller;

pub(super) async fn answer(
    _: Caller<'_>,
    request: DescribeUserScramCredentialsRequest,
) -> DescribeUserScramCredentialsResponse {
    let users = once_each(request.users.iter().flatten(), |user| &user.name);
    let results = users.into_iter().map(|(user, once)| {
        let (error, cause) = match once {
            Ok(()) => (ResourceNotFound, "no user has SCRAM credentials"),
            Err(_) => (DuplicateResource, "the request names the user twice"),
        };
        DescribeUserScramCredentialsResult::default()
            .with_user(user.name.clone())
            .with_error_code(error.code())
            .with_error_message(Some(StrBytes::from_static_str(cause)))
    });
    DescribeUserScramCredentialsResponse::default().with_results(results.collect())
}
