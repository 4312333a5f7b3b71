//! Whether what a follower truncates is kept in `diverged/`.
//!
//! Most of it was never committed, so no client was told of it, and it is dropped. It is kept if it may
//! have been committed, here or at a mirror's source, and may now exist nowhere else.

use doppel_cluster::Desired;
use doppel_runtime::{LeaderEpoch, Offset};

/// What a failover adds to the leader epoch, to cover the elections at the source that the mirror never saw.
pub const UNSEEN_ELECTIONS: i32 = 1000;

/// What the metadata says of how a partition came to be as it is.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Past {
    pub(super) unclean_in: Option<LeaderEpoch>,
    pub(super) mirror: Option<Desired>,
}

/// The end of a log that its leader does not have.
pub(super) struct Tail {
    pub(super) from: Offset,
    /// Of its first batch.
    pub(super) epoch: LeaderEpoch,
    /// The log's last producer reset record, which a failover writes.
    pub(super) last_reset: Option<Offset>,
}

impl Tail {
    pub(super) fn may_be_unique(
        &self,
        past: Past,
        leader_epoch: LeaderEpoch,
        high_watermark: Offset,
    ) -> bool {
        let is_before_failover = self.epoch.raised_by(UNSEEN_ELECTIONS) <= leader_epoch;
        past.unclean_in.is_some_and(|it| self.epoch < it)
            || match past.mirror {
                // A leader that is only shorter will fetch the same batches.
                Some(Desired::Mirroring) => self.from < high_watermark,
                Some(Desired::Paused) => true,
                Some(Desired::Stopped) => {
                    is_before_failover || self.last_reset.is_none_or(|it| it >= self.from)
                }
                // The mirror may have been deleted since.
                None => is_before_failover,
            }
    }
}

#[test]
fn a_tail_is_kept_only_if_it_may_have_been_committed_somewhere() {
    use Desired::{Mirroring, Paused, Stopped};
    // Its epoch, the last reset, the unclean election, the mirror, the leader epoch, the high watermark.
    let cases = [
        (3, None, None, None, 4, 200, false),
        (3, None, Some(4), None, 9, 200, true),
        (4, None, Some(4), None, 9, 200, false),
        (3, None, None, Some(Mirroring), 1020, 100, false),
        (3, None, None, Some(Mirroring), 20, 101, true),
        (3, None, None, Some(Paused), 20, 100, true),
        (3, None, None, Some(Stopped), 20, 100, true),
        (3, Some(7), None, Some(Stopped), 1020, 102, true),
        (3, None, None, None, 1020, 102, true),
        (1020, Some(50), None, Some(Stopped), 1021, 200, false),
    ];
    for case @ (epoch, last_reset, unclean_in, mirror, now, high_watermark, is_kept) in cases {
        let tail = Tail {
            from: Offset(100),
            epoch: LeaderEpoch(epoch),
            last_reset: last_reset.map(Offset),
        };
        let unclean_in = unclean_in.map(LeaderEpoch);
        let past = Past { unclean_in, mirror };
        let verdict = tail.may_be_unique(past, LeaderEpoch(now), Offset(high_watermark));
        assert_eq!(verdict, is_kept, "{case:?}");
    }
}
