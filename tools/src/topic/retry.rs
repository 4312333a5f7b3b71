//! Which failures are worth another try, and for how long.

use std::time::Duration;

use anyhow::{Error, Result};
use doppel_net::{ClientError, error_name};
use kafka_protocol::ResponseError;
use tokio::time::{Instant, sleep};

use crate::output;

/// Long enough for a broker to restart or a leader to be elected.
const PATIENCE: Duration = Duration::from_secs(30);
const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// An error code from a broker, with the message that came with it.
#[derive(Debug, thiserror::Error)]
#[error("{}{}", error_name(*.code), .message.as_deref().or(needed_right(*.code)).map(|it| format!(": {it}")).unwrap_or_default())]
pub struct Refused {
    pub code: i16,
    message: Option<String>,
}

/// Most of Kafka's responses have no room for a message.
fn needed_right(code: i16) -> Option<&'static str> {
    Some(match ResponseError::try_from_code(code)? {
        ResponseError::TopicAuthorizationFailed => {
            "this user lacks a right on the topic: Describe to see it, Read to consume, Write to produce; see `doppel acl add`"
        }
        ResponseError::GroupAuthorizationFailed => {
            "this user lacks a right on the group: Describe to see it, Read to use it; see `doppel acl add`"
        }
        ResponseError::ClusterAuthorizationFailed => {
            "this user lacks a right on the cluster, or, to produce, Write on the topic; see `doppel acl add`"
        }
        _ => return None,
    })
}

impl Refused {
    pub fn check(code: i16, message: Option<&str>) -> Result<(), Self> {
        let message = message.filter(|it| !it.is_empty()).map(str::to_owned);
        if code == 0 {
            Ok(())
        } else {
            Err(Self { code, message })
        }
    }

    /// The change may or may not have been made.
    pub fn is_time_out(&self) -> bool {
        self.code == ResponseError::RequestTimedOut.code()
    }
}

impl From<ResponseError> for Refused {
    fn from(error: ResponseError) -> Self {
        Self {
            code: error.code(),
            message: None,
        }
    }
}

/// One run of failures. Make a new one after each success.
#[derive(Default)]
pub struct Retries {
    since: Option<Instant>,
    pause: Duration,
}

impl Retries {
    /// Waits before the next try, or gives the error back if there should be none.
    pub async fn pause_after(&mut self, error: Error) -> Result<()> {
        if !is_retriable(&error) {
            return Err(error);
        }
        if self.since.get_or_insert_with(Instant::now).elapsed() >= PATIENCE {
            return Err(error.context(format!("gave up after {} s", PATIENCE.as_secs())));
        }
        let pause = (self.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        if pause == LONGEST_PAUSE && self.pause < LONGEST_PAUSE {
            output::warn(format_args!("retrying: {}", output::one_line(&error)));
        }
        self.pause = pause;
        sleep(pause).await;
        Ok(())
    }
}

fn is_retriable(error: &Error) -> bool {
    let retriable = |code| ResponseError::try_from_code(code).is_some_and(|it| it.is_retriable());
    match (
        error.downcast_ref::<Refused>(),
        error.downcast_ref::<ClientError>(),
    ) {
        (Some(Refused { code, .. }), _) | (_, Some(ClientError::Broker { code, .. })) => {
            retriable(*code)
        }
        (_, Some(error)) => error.is_unreachable(),
        (None, None) => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_retriable_error_is_given_up_on_in_the_end() {
        let mut retries = Retries::default();
        let failure =
            || Error::from(Refused::from(ResponseError::NotLeaderOrFollower)).context("a-0");
        let mut tries = 0;
        let error = loop {
            match retries.pause_after(failure()).await {
                Ok(()) => tries += 1,
                Err(error) => break error,
            }
        };
        assert!(tries > 1);
        assert_eq!(
            output::one_line(&error),
            "gave up after 30 s: a-0: NOT_LEADER_OR_FOLLOWER"
        );
    }

    #[tokio::test]
    async fn a_final_error_comes_back_at_once_with_the_brokers_message() {
        let refused = Refused::check(ResponseError::PolicyViolation.code(), Some("read-only"));
        let error = Retries::default()
            .pause_after(refused.unwrap_err().into())
            .await;
        assert_eq!(
            error.unwrap_err().to_string(),
            "POLICY_VIOLATION: read-only"
        );
    }
}
