//! A mirrored partition's place in a fetcher, and what it hears from there.

use std::rc::Rc;
use std::time::Instant;

use doppel_replica::fetcher::{Assignment, Fetcher, Pace, Report, Slot};
use doppel_runtime::now_ms;
use doppel_storage::Log;

use super::driver::Mirrored;
use super::source::Class;
use crate::machine::Scene;
use crate::source_view::Lead;

pub(super) struct Fetch {
    pub(super) fetcher: Rc<Fetcher>,
    pub(super) slot: Rc<Slot>,
    pub(super) lead: Lead,
    pub(super) class: Class,
}

impl Mirrored {
    pub(super) fn begin_fetch(self: &Rc<Self>, lead: Lead, compare: bool) -> Result<(), String> {
        let log = self.partition.log().map_err(|error| error.to_string())?;
        let (source, class) = (self.source(), self.class.get());
        let fetcher = source.fetcher(lead.broker, class)?;
        let (mirrored, reported_log) = (Rc::downgrade(self), log.clone());
        let report = move |report| {
            if let Some(mirrored) = mirrored.upgrade() {
                mirrored.take_report(report, lead, &reported_log);
            }
        };
        let stored_at_ms = (self.machine.borrow().record())
            .and_then(|it| it.source_end.map(|end| end.at_ms).or(it.heard_at_ms));
        let slot = fetcher.add(Assignment {
            partition: self.partition.clone(),
            log: log.clone(),
            by_id: self.source_topic_id.get().is_some(),
            source_epoch: source.view.borrow().fencing_epoch(lead),
            compare,
            behind_since_ms: self.behind_since_ms.get(),
            heard_at_ms: (self.heard_before.get().map(|end| end.at_ms)).or(stored_at_ms),
            report: Box::new(report),
        });
        self.fetch.replace(Some(Fetch {
            fetcher,
            slot,
            lead,
            class,
        }));
        Ok(())
    }

    pub(super) fn end_fetch(&self) {
        self.heard_before.set(self.source_end());
        if let Some(fetch) = self.fetch.take() {
            self.behind_since_ms.set(fetch.slot.behind_since_ms());
            fetch.fetcher.remove(&fetch.slot);
        }
    }

    fn take_report(self: &Rc<Self>, report: Report, lead: Lead, log: &Log) {
        let end = log.end_offset();
        match report {
            Report::Appended(bytes) => {
                let source = self.source();
                (source.context.mirrored_bytes).update(|total| total + bytes as u64);
                source.counts.bytes.update(|total| total + bytes as u64);
                self.partition.traffic.count(bytes, Instant::now());
                return self.machine.borrow_mut().progressed(end);
            }
            Report::Aligned => {
                let machine = &mut *self.machine.borrow_mut();
                machine.aligned();
                machine.progressed(end);
            }
            Report::Mixed(pace) => {
                let is_catching_up = pace == Pace::Backlog;
                self.class.update(|class| Class {
                    is_catching_up,
                    ..class
                });
            }
            Report::Halted(halt) => {
                let start = log.start_offset();
                let scene = Scene { lead, start, end };
                if self.machine.borrow_mut().halted(halt, scene, now_ms()) {
                    self.source().look_up();
                }
            }
        }
        self.wake();
    }
}
