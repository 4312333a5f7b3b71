//! The log lines that say who was refused, and who changed a mirror.
//!
//! Anyone can be refused as often as they like, so those lines have a budget. Each core keeps its own.

use std::cell::RefCell;
use std::collections::HashSet;
use std::hash::{BuildHasher, Hash};
use std::time::{Duration, Instant};

use doppel_cluster::Operation;
use doppel_net::admin::call_name;
use doppel_net::{api_name, printable};
use doppel_runtime::limits::{
    LOGGED_NAME_BYTES, LOGGED_REFUSALS, LOGGED_REFUSALS_A_PRINCIPAL, REFUSAL_PERIOD_MS,
};

use super::access::{Access, Resource};

const PERIOD: Duration = Duration::from_millis(REFUSAL_PERIOD_MS);

thread_local! {
    static REFUSALS: RefCell<Budget> = RefCell::default();
    static LAST_COMMAND: RefCell<Option<(String, Instant)>> = const { RefCell::new(None) };
}

/// A client's text, fit for a log line.
pub(super) fn shown(text: &str) -> String {
    let kept = &text[..text.floor_char_boundary(LOGGED_NAME_BYTES)];
    let mark = if kept.len() < text.len() { "…" } else { "" };
    format!("{}{mark}", printable(kept))
}

pub(super) fn log_refusal(access: &Access<'_>, operation: Operation, resource: Resource<'_>) {
    let what = (access.host, access.api_key, operation, resource);
    match REFUSALS.with_borrow_mut(|it| it.spend(access.principal, what, Instant::now())) {
        Spent::OnALine => {
            let (kind, name) = resource.parts();
            tracing::warn!(
                "refused {} from {access}, who lacks {} on {} '{}'",
                call_name(access.api_key).map_or_else(|| api_name(access.api_key), str::to_owned),
                operation.name(),
                kind.name(),
                shown(name)
            );
        }
        Spent::Out => {
            tracing::warn!("too many refusals to log, the last of {access}; more may follow");
        }
        Spent::Nothing => {}
    }
}

/// The command line sends a call that `is_polled` until its work is done, and one line covers those.
pub(super) fn log_command(line: String, is_polled: bool) {
    let is_repeat = |(last, at): &(String, Instant)| *last == line && at.elapsed() < PERIOD;
    if !(is_polled && LAST_COMMAND.with_borrow(|last| last.as_ref().is_some_and(is_repeat))) {
        tracing::info!("{line}");
        LAST_COMMAND.set(Some((line, Instant::now())));
    }
}

#[derive(Debug, PartialEq)]
enum Spent {
    OnALine,
    /// It is the period's first to find no room.
    Out,
    Nothing,
}

#[derive(Default)]
struct Budget {
    began: Option<Instant>,
    /// The hashes of each logged principal and refusal.
    logged: HashSet<(u64, u64)>,
    has_run_out: bool,
}

impl Budget {
    fn spend(&mut self, principal: impl Hash, refusal: impl Hash, now: Instant) -> Spent {
        if self.began.is_none_or(|began| now - began >= PERIOD) {
            *self = Self::default();
            self.began = Some(now);
        }
        let hasher = self.logged.hasher();
        let key = (hasher.hash_one(principal), hasher.hash_one(refusal));
        let own = || self.logged.iter().filter(|it| it.0 == key.0).count();
        if self.logged.contains(&key) {
            Spent::Nothing
        } else if self.logged.len() < LOGGED_REFUSALS && own() < LOGGED_REFUSALS_A_PRINCIPAL {
            self.logged.insert(key);
            Spent::OnALine
        } else if std::mem::replace(&mut self.has_run_out, true) {
            Spent::Nothing
        } else {
            Spent::Out
        }
    }
}

#[test]
fn a_flood_gets_few_lines_and_leaves_room_for_other_principals() {
    let (mut budget, start) = (Budget::default(), Instant::now());
    let mut lines = |principals: std::ops::Range<u32>, now| {
        let all = principals.flat_map(|who| (0..1000).map(move |what| (who, what / 2)));
        let spent = all.map(|(who, what)| budget.spend(who, what, now));
        spent.filter(|it| *it != Spent::Nothing).count()
    };
    let own = LOGGED_REFUSALS_A_PRINCIPAL;
    assert_eq!(lines(0..1, start), own + 1);
    assert_eq!(lines(0..2, start), own);
    assert_eq!(lines(0..50, start), LOGGED_REFUSALS - 2 * own);
    assert_eq!(lines(0..1, start + PERIOD), own + 1);
}
