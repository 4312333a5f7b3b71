//! A writable topic that has been compared with its source: its cuts or its refusal, in the user's words.

use std::sync::Arc;

use doppel_cluster::{Cut, CutCause, Topic};
use doppel_net::TopicMetadata;
use doppel_net::admin::{OffsetRange, PlannedCut, TopicsChanged};
use doppel_runtime::Offset;

use super::Again;
use super::start_rules::{Doubt, Findings, Verdict, judge};
use super::survey::Pair;

pub(super) struct Candidate<'a> {
    pub(super) local: Arc<Topic>,
    pub(super) source: &'a TopicMetadata,
    /// By index.
    pub(super) partitions: Vec<(Pair, Findings)>,
}

impl Candidate<'_> {
    /// The cuts, each with its partition's index. One partition's refusal is the whole topic's.
    pub(super) fn cuts(&self, how: Again) -> Result<Vec<(i32, Cut)>, String> {
        let (mut cuts, mut doubted) = (Vec::new(), None);
        for ((pair, found), partition) in self.partitions.iter().zip(&self.local.partitions) {
            let (offset, cause) = match judge(&pair.ours, &pair.theirs, found) {
                Verdict::Keep => continue,
                Verdict::Cut(offset, cause) => (offset, cause),
                Verdict::NeedsTruncate(offset, doubt) => {
                    doubted.get_or_insert((pair, offset, doubt));
                    (offset, CutCause::Truncate)
                }
                Verdict::Unproven => return Err(unproven(pair)),
            };
            let cut = Cut {
                number: partition.next_cut_number(),
                offset,
                cause,
            };
            cuts.push((pair.id.index, cut));
        }
        match doubted.filter(|_| !how.truncate) {
            Some((pair, offset, doubt)) => Err(needs_truncate(pair, offset, doubt)),
            None => Ok(cuts),
        }
    }

    /// Counts the topic as started.
    pub(super) fn report(&self, cuts: &[(i32, Cut)], changed: &mut TopicsChanged) {
        let topic = self.local.name.to_string();
        for &(partition, cut) in cuts {
            let (pair, _) = &self.partitions[partition as usize];
            let mut reason = match cut.cause {
                CutCause::Failback => "the source failed over without them",
                CutCause::OwnMarkers => "they are the markers that `stop` wrote",
                CutCause::Truncate => "--truncate allows it",
                // The log has no records.
                CutCause::Resync | CutCause::UncleanElection => continue,
            }
            .to_owned();
            if pair.is_compacted && cut.offset.is_some() {
                reason += "; if any of them has been through compaction here, the whole log goes";
            }
            changed.cuts.push(PlannedCut {
                topic: topic.clone(),
                partition,
                offsets: offsets(pair, cut.offset),
                reason,
            });
        }
        changed.warnings.extend(self.expiring(cuts));
        changed.topics.push(topic);
    }

    /// Nothing tells records that the source has deleted from those that never reached it, as after a
    /// `start --from` further up its route.
    fn expiring(&self, cuts: &[(i32, Cut)]) -> Option<String> {
        let mut all = self.partitions.iter().filter_map(|(pair, _)| {
            let cut = cuts.binary_search_by_key(&pair.id.index, |it| it.0);
            let kept_to = cut.map_or(pair.ours.end, |at| offsets(pair, cuts[at].1.offset).from);
            let (from, to) = (pair.ours.start, kept_to.min(pair.theirs.range.from));
            (from < to).then_some((pair.id.index, from, to + -1))
        });
        let (index, from, last) = all.next()?;
        let others = match all.count() {
            0 => String::new(),
            count => format!(", and the like in {count} more"),
        };
        Some(format!(
            "topic '{}' has records here that are older than the source's first: offsets {from} to \
             {last} of partition {index}{others}. They are deleted as the log start follows the \
             source's, unless mirror.delete.delay.ms holds that back",
            self.local.name
        ))
    }
}

fn offsets(pair: &Pair, from: Option<Offset>) -> OffsetRange {
    OffsetRange {
        from: from.unwrap_or_default().max(pair.ours.start),
        to: pair.ours.end,
    }
}

fn unproven(pair: &Pair) -> String {
    format!(
        "its partition {} shares no batch with the source's, and no topic ID shows that they are one \
         history; exclude it, or delete it here to copy the source's",
        pair.id.index
    )
}

fn needs_truncate(pair: &Pair, from: Option<Offset>, doubt: Doubt) -> String {
    let OffsetRange { from, to } = offsets(pair, from);
    let (index, last) = (pair.id.index, to + -1);
    let cause = match doubt {
        Doubt::FailedOverHere => {
            "this is no failback: it was failed over here after the last batch that both sides have"
                .to_owned()
        }
        Doubt::NoFailoverThere => {
            "this is no failback: nothing shows that the source failed over from this log"
                .to_owned()
        }
        Doubt::PastUnknown => {
            "this may be no failback: its leader was copied after its first records had expired, and cannot \
             tell whether it was failed over here"
                .to_owned()
        }
        Doubt::NeverCopied(before) => {
            format!("the source was mirrored from offset {before} on, and never had what is before")
        }
    };
    format!(
        "offsets {from} to {last} of its partition {index} would be cut, and {cause}. Check the mirror's \
         direction; `doppel mirror start NAME --topics {} --truncate` moves them to diverged/, and with \
         --dry-run lists all that would go",
        pair.topic.name
    )
}
