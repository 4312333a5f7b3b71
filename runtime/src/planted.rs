//! Bugs that a debug build has on request, to show that the fault run catches them.
//!
//! `DOPPEL_PLANTED_BUG` names one. A release build has none, whatever that says.

use std::sync::LazyLock;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Planted {
    /// The journal counts as synced once it is written, so writes are answered before the sync.
    NoSync,
    /// `acks=all` does not wait for the followers.
    EarlyAnswer,
    /// Consumers get records that are not committed.
    DirtyRead,
    /// A batch that its producer repeats is appended again.
    NoDeduplication,
    /// Consumers are not told which transactions were aborted.
    NoAbortList,
    /// A failover leaves the leader epoch as it is.
    NoEpochBump,
    /// A group's position may lie past the end of a mirrored log.
    NoPullBack,
    /// A mirrored partition takes writes, as the old source then does after a `reverse`.
    OpenMirror,
}

const NAMES: [(&str, Planted); 8] = [
    ("no-sync", Planted::NoSync),
    ("early-answer", Planted::EarlyAnswer),
    ("dirty-read", Planted::DirtyRead),
    ("no-deduplication", Planted::NoDeduplication),
    ("no-abort-list", Planted::NoAbortList),
    ("no-epoch-bump", Planted::NoEpochBump),
    ("no-pull-back", Planted::NoPullBack),
    ("open-mirror", Planted::OpenMirror),
];

static CHOSEN: LazyLock<Option<Planted>> = LazyLock::new(|| {
    let wanted = std::env::var("DOPPEL_PLANTED_BUG").ok()?;
    let found = NAMES.iter().find(|(name, _)| *name == wanted);
    match found {
        Some(_) => tracing::error!("DOPPEL_PLANTED_BUG has planted {wanted}; expect to lose data"),
        None => tracing::error!("DOPPEL_PLANTED_BUG names no bug: {wanted:?}"),
    }
    found.map(|&(_, bug)| bug)
});

impl Planted {
    #[inline]
    pub fn is_on(self) -> bool {
        cfg!(debug_assertions) && *CHOSEN == Some(self)
    }
}
