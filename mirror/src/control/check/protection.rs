//! Which of the source's topics would a failover not have?

use doppel_cluster::{Image, Topic};
use doppel_net::admin::{PartitionState, Question, Role, Verdict};

use super::Findings;
use super::survey::{Local, Remote};
use crate::control::unknown_state;

const QUESTION: Question = Question::Protection;

pub(super) fn check(local: &Local, remote: &Remote, image: &Image, findings: &mut Findings) {
    let is_of_this_source = |topic: &Topic| {
        let mirror = topic
            .running_mirror()
            .and_then(|tie| image.mirror(&tie.name));
        mirror.is_some_and(|it| it.source_cluster_id == local.mirror.source_cluster_id)
    };
    let (mut missing, mut unselected, mut partial, mut closed) =
        <(Vec<_>, Vec<_>, Vec<_>, Vec<_>)>::default();
    let (mut protected, mut unstarted) = (0, Vec::new());
    for there in remote
        .metadata
        .topics
        .iter()
        .filter(|it| !remote.is_copy(it.id))
    {
        let name = there.name.clone();
        if let Some(Role::Closed(_)) = remote.roles.get(&there.id) {
            closed.push(name.clone());
        }
        match image.topic(&name) {
            Some(here) if is_of_this_source(here) => {
                let (ours, theirs) = (here.partitions.len(), there.partitions.len());
                protected += 1;
                if ours < theirs {
                    partial.push(format!("{name} ({ours} of {theirs})"));
                }
            }
            // It has been failed over, and is a question of growth.
            _ if local.topic(&name).is_some() => {}
            _ if local.selects(&name) => missing.push(name),
            _ if local.awaits_start(&name) => unstarted.push(name),
            _ => unselected.push(name),
        }
    }
    let text =
        "these are selected but not mirrored; `doppel mirror start` adds them or says why not";
    findings.about(QUESTION, Verdict::Problem, text, missing);
    let text = "only some partitions of these are mirrored; `doppel mirror start` adds the others";
    findings.about(QUESTION, Verdict::Problem, text, partial);
    let text = format!(
        "a `reverse` has closed these at the source; `doppel mirror reverse {}` finishes it",
        local.mirror.name
    );
    findings.about(QUESTION, Verdict::Problem, &text, closed);
    check_states(local, findings);
    let text = "these are not protected until `doppel mirror start`, which would select them";
    findings.about(QUESTION, Verdict::Warning, text, unstarted);
    let text = "these topics of the source are not selected, and so not protected";
    findings.about(QUESTION, Verdict::Warning, text, unselected);
    let text = format!("no topic of the source is left out; mirrored: {protected}");
    findings.unless_answered(QUESTION, Verdict::Ok, &text);
}

/// The part that needs no source.
pub(super) fn check_states(local: &Local, findings: &mut Findings) {
    let failed = local.statuses.iter();
    let failed = failed.filter(|status| status.state == PartitionState::Failed);
    let failed = failed.map(|status| format!("{}-{}", status.topic, status.partition));
    let text = "these partitions have FAILED; `doppel mirror describe --failed` says why";
    findings.about(QUESTION, Verdict::Problem, text, failed.collect());
    let unled = local
        .statuses
        .iter()
        .filter(|it| unknown_state(it).is_some());
    let unled = unled.map(|status| format!("{}-{}", status.topic, status.partition));
    let text = "these partitions have no working leader here; `doppel mirror describe` says why";
    findings.about(QUESTION, Verdict::Problem, text, unled.collect());
    let paused = local.running().filter(|topic| !topic.is_syncing());
    let paused = paused.map(|topic| topic.name.to_string());
    let text = "these are paused, so their new records are not protected";
    findings.about(QUESTION, Verdict::Warning, text, paused.collect());
}
