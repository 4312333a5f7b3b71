//! Moving a partition's log start: at a client's word, or after a mirror's source.

use std::collections::VecDeque;

use doppel_runtime::limits::HELD_LOG_STARTS;
use doppel_runtime::{Offset, now_ms};
use kafka_protocol::ResponseError;

use crate::{Gate, Partition, Refused, Role, Term};

/// The source's log starts since the partition was opened. After a restart or a move they are heard
/// again, and so wait longer and never less.
#[derive(Default)]
pub(crate) struct SourceStarts {
    /// Ascending, each with when it was first heard.
    held: VecDeque<(Offset, i64)>,
    released: Offset,
    /// When the partition opened to writes, if files were being held back then.
    opened_at_ms: Option<i64>,
}

impl SourceStarts {
    fn hear(&mut self, start: Offset, now_ms: i64) {
        if start > self.held.back().map_or(self.released, |last| last.0) {
            self.held.truncate(HELD_LOG_STARTS - 1);
            self.held.push_back((start, now_ms));
        }
    }

    fn release(&mut self, heard_by_ms: i64) -> Offset {
        while let Some((start, _)) = self.held.pop_front_if(|held| held.1 <= heard_by_ms) {
            self.released = start;
        }
        self.released
    }
}

impl Partition {
    /// Makes `before`, or else the high watermark, the log's start. It is durable on return. Gives that
    /// offset, for [`Self::deleted_everywhere`].
    pub async fn delete_records(&self, before: Option<Offset>) -> Result<Offset, Refused> {
        self.check_writable()?;
        let log = self.log()?;
        let end = log.high_watermark();
        let offset = before.unwrap_or(end);
        if !(Offset(0)..=end).contains(&offset) {
            let message = format!("offset {offset} is not between 0 and the high watermark, {end}");
            return Err(Refused::new(ResponseError::OffsetOutOfRange, message));
        }
        log.raise_start(offset);
        log.sync().await?;
        Ok(offset)
    }

    /// Waits until every replica whose node is alive starts at `offset` or later, and gives the lowest start.
    pub async fn deleted_everywhere(&self, term: Term, offset: Offset) -> Result<Offset, Refused> {
        let low_watermark = || {
            let own = self.log()?.start_offset();
            let low = self.with_leadership(|it| it.low_watermark(own));
            Ok(low.unwrap_or(Some(own)).filter(|&low| low >= offset))
        };
        self.await_replicas(term, low_watermark).await
    }

    /// For a source whose log has been found to agree with this one.
    pub(crate) fn hear_source_start(&self, start: Offset, now_ms: i64) {
        self.source_starts.borrow_mut().hear(start, now_ms);
        self.follow_source_start(now_ms);
    }

    /// For a new run, whose source may be another.
    pub fn forget_source(&self) {
        self.source_starts.take();
        self.absence.take();
    }

    /// Moves the log's start to where the source's was `mirror.delete.delay.ms` ago.
    pub fn follow_source_start(&self, now_ms: i64) {
        if let Ok(log) = self.log()
            && matches!(*self.gate.borrow(), Gate::Mirrored(_))
        {
            let heard_by_ms = now_ms.saturating_sub(log.config().delete_delay_ms);
            let start = self.source_starts.borrow_mut().release(heard_by_ms);
            log.raise_start(start);
        }
    }

    /// Files stay from here on, even before the log's start. A mirror that its source's retention has
    /// overtaken must move its start at once, but holds back the removal all the same. A follower
    /// leaves that to its leader.
    pub fn removal_limit(&self) -> Offset {
        let delay_ms = self.log().map_or(0, |log| log.config().delete_delay_ms);
        let starts = self.source_starts.borrow();
        let is_recent = |at_ms| now_ms().saturating_sub(at_ms) < delay_ms;
        let mirrors =
            *self.gate.borrow() != Gate::Open && !matches!(self.role(), Role::Follower(_));
        match delay_ms > 0 && (mirrors || starts.opened_at_ms.is_some_and(is_recent)) {
            true => starts.released,
            false => Offset(i64::MAX),
        }
    }

    /// A failover is the likely answer to a mistake at the source, so it must not end the delay. Nor must
    /// the loss of the lead.
    pub(crate) fn hold_files_once_open(&self) {
        let starts = &mut *self.source_starts.borrow_mut();
        let has_held = self.log().is_ok_and(|log| {
            log.start_offset() > starts.released && log.has_expired(Offset(i64::MAX))
        });
        starts.opened_at_ms = has_held.then(now_ms);
    }
}

#[test]
fn a_start_is_never_released_early_however_many_are_held() {
    let mut starts = SourceStarts::default();
    for time in 1..10_000 {
        starts.hear(Offset(time), time);
        let released = starts.release(time - 1000).0;
        assert!(((time - 2000).max(0)..=(time - 1000).max(0)).contains(&released));
        assert!(starts.held.len() <= HELD_LOG_STARTS);
    }
    assert_eq!(starts.release(10_000), Offset(9999));
}

#[test]
fn only_a_start_past_the_limit_holds_back_the_one_before_it() {
    let limit = HELD_LOG_STARTS as i64;
    for (count, released) in [(limit, limit), (limit + 1, limit - 1)] {
        let mut starts = SourceStarts::default();
        (1..=count).for_each(|time| starts.hear(Offset(time), time));
        assert_eq!(starts.release(limit), Offset(released));
    }
}
