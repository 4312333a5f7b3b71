//! What a change of direction waits for, in a few lines however many partitions share a cause.

use std::collections::BTreeMap;

use doppel_net::admin::{Obstacle, ObstacleKind};
use doppel_net::printable;

/// The subjects that a message names.
const NAMED: usize = 5;

#[derive(Default)]
pub(super) struct Obstacles(BTreeMap<(ObstacleKind, &'static str), Vec<String>>);

impl Obstacles {
    pub(super) fn add(&mut self, kind: ObstacleKind, cause: &'static str, subject: impl ToString) {
        let subjects = self.0.entry((kind, cause)).or_default();
        subjects.push(subject.to_string());
    }

    pub(super) fn one(kind: ObstacleKind, cause: &'static str, subject: impl ToString) -> Self {
        let mut obstacles = Self::default();
        obstacles.add(kind, cause, subject);
        obstacles
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn into_list(self) -> Vec<Obstacle> {
        let each = self.0.into_iter();
        Vec::from_iter(each.map(|((kind, cause), subjects)| Obstacle {
            kind,
            message: format!("{cause}: {}", some_of(&subjects)),
        }))
    }
}

pub(in crate::control) fn some_of(subjects: &[String]) -> String {
    let named = printable(&subjects[..subjects.len().min(NAMED)].join(", ")).into_owned();
    match subjects.len().saturating_sub(NAMED) {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}
