//! Compares a partition here with the same partition at the source.
//!
//! It relies on nothing that the mirror recorded: both logs are read, and any byte of the local
//! one may be damaged.

mod by_key;
mod cursor;
mod exact;
mod locate;
mod orphans;
mod remote;

use bytes::Bytes;
use doppel_net::admin::{Difference, OffsetRange, Verification};
use doppel_runtime::Offset;
use doppel_runtime::limits::VERIFY_KEYS;

use self::cursor::Cursor;
pub use self::remote::RemotePartition;

/// How often a comparison starts, when retention keeps deleting what it is about to read.
const ATTEMPTS: usize = 5;

/// One partition's log, on either side.
#[expect(async_fn_in_trait, reason = "no future here needs to be Send")]
pub trait BatchSource {
    /// From the log start offset to the high watermark, as they are now.
    async fn range(&mut self) -> Result<OffsetRange, ReadError>;

    /// One or more whole batches as they are stored, unchecked, from the one that holds `offset`,
    /// or else from the next. Empty if there is none. Damage is an error only if it keeps the first
    /// batch from being read.
    async fn read(&mut self, offset: Offset) -> Result<Bytes, ReadError>;
}

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize, thiserror::Error)]
pub enum ReadError {
    #[error("the offset is no longer in the log")]
    OutOfRange,
    /// What is stored makes no sense. In the local log that is a difference.
    #[error("{0}")]
    Damaged(String),
    #[error("{0}")]
    Failed(String),
}

#[derive(Clone, Debug)]
pub struct VerifyTarget {
    pub topic: String,
    pub partition: i32,
    /// Whether either side may have dropped or rewritten batches that are whole on the other.
    pub compacted: bool,
    /// From here on the two logs are each their own.
    pub failover_offset: Option<Offset>,
}

/// Why a comparison ended early.
enum Stop {
    Differs(Difference),
    /// One side no longer has what it had when the comparison began.
    Moved,
    Failed(String),
}

impl Stop {
    fn differs(offset: Offset, detail: impl Into<String>) -> Self {
        Self::Differs(Difference {
            offset,
            detail: detail.into(),
        })
    }

    fn at_source(error: ReadError) -> Self {
        match error {
            ReadError::OutOfRange => Self::Moved,
            error => Self::Failed(format!("cannot read the source: {error}")),
        }
    }

    fn here(error: ReadError, offset: Offset) -> Self {
        match error {
            ReadError::OutOfRange => Self::Moved,
            ReadError::Damaged(cause) => {
                Self::differs(offset, format!("the log here is damaged: {cause}"))
            }
            ReadError::Failed(cause) => Self::Failed(format!("cannot read the log here: {cause}")),
        }
    }
}

/// Compares the range that both sides hold, up to the first difference.
pub async fn verify_partition(
    source: &mut impl BatchSource,
    local: &mut impl BatchSource,
    target: &VerifyTarget,
) -> Verification {
    let mut attempt = 1;
    loop {
        let mut result = Verification {
            topic: target.topic.clone(),
            partition: target.partition,
            ..Verification::default()
        };
        match compare(source, local, target, &mut result).await {
            Ok(()) => {}
            Err(Stop::Differs(difference)) => result.difference = Some(difference),
            Err(Stop::Failed(message)) => result.error_message = Some(message),
            Err(Stop::Moved) if attempt < ATTEMPTS => {
                attempt += 1;
                continue;
            }
            Err(Stop::Moved) => {
                result.error_message = Some(format!(
                    "records were deleted while they were being compared, {ATTEMPTS} times over; raise the topic's retention, or verify when it is quieter"
                ));
            }
        }
        return result;
    }
}

async fn compare(
    source: &mut impl BatchSource,
    local: &mut impl BatchSource,
    target: &VerifyTarget,
    result: &mut Verification,
) -> Result<(), Stop> {
    // This side first, so that a running mirror never seems to be ahead of its source.
    let here = local.range().await;
    let here = here.map_err(|error| Stop::Failed(format!("cannot read the log here: {error}")))?;
    let there = source.range().await.map_err(Stop::at_source)?;
    let from = here.from.max(there.from);
    let to = here
        .to
        .min(there.to)
        .min(target.failover_offset.unwrap_or(here.to));
    result.compared = (from < to).then_some(OffsetRange { from, to });
    result.only_at_source = outside(there, result.compared);
    result.only_here = outside(here, result.compared);

    let Some(range) = result.compared else {
        return Ok(());
    };
    let (source, local) = (Cursor::new(source, range), Cursor::new(local, range));
    if target.compacted {
        by_key::compare(source, local, VERIFY_KEYS, result).await
    } else {
        exact::compare(source, local, result).await
    }
}

/// The parts of `whole` before and after `compared`.
fn outside(whole: OffsetRange, compared: Option<OffsetRange>) -> Vec<OffsetRange> {
    let mut parts = match compared {
        Some(compared) => vec![
            OffsetRange {
                from: whole.from,
                to: compared.from,
            },
            OffsetRange {
                from: compared.to,
                to: whole.to,
            },
        ],
        None => vec![whole],
    };
    parts.retain(|part| part.from < part.to);
    parts
}

#[cfg(test)]
mod tests;
