//! `check`: the rehearsal. It only reads, here and at the source.

mod access;
mod disk;
mod loss;
mod protection;
mod rights;
mod survey;

use std::rc::Rc;

use doppel_net::admin::{AdminError, CheckMirror, Checked, Finding, Question, Verdict};
use doppel_net::printable;
use doppel_runtime::{NodeId, PartitionId};
use futures::future::join_all;
use serde::{Deserialize, Serialize};

use super::refresh::SyncKind;
use super::{ControlHost, Errand, MirrorControl, Report, parse_topics};

/// What `check` needs from the rest of the node.
#[expect(async_fn_in_trait, reason = "no future here needs to be Send")]
pub trait CheckHost {
    /// Fails if the node does not answer.
    async fn room(&self, node: NodeId, replicas: Vec<PartitionId>) -> Result<Room, String>;
}

#[derive(Serialize, Deserialize)]
pub struct Room {
    /// Of all the data folders' disks.
    pub free_bytes: Result<u64, String>,
    /// In the order asked, and 0 for a log that is offline.
    pub log_bytes: Vec<u64>,
}

#[derive(Default)]
struct Findings(Vec<Finding>);

impl Findings {
    fn add(&mut self, question: Question, verdict: Verdict, text: impl AsRef<str>) -> &mut Finding {
        self.0.push(Finding {
            question,
            verdict,
            message: printable(text.as_ref()).into_owned(),
            subjects: Vec::new(),
            amount: None,
        });
        self.0.last_mut().expect("it was just added")
    }

    /// With no subjects there is nothing to say.
    fn about(&mut self, question: Question, verdict: Verdict, text: &str, subjects: Vec<String>) {
        if !subjects.is_empty() {
            self.add(question, verdict, text).subjects = subjects;
        }
    }

    fn unless_answered(&mut self, question: Question, verdict: Verdict, text: &str) {
        if self.0.iter().all(|finding| finding.question != question) {
            self.add(question, verdict, text);
        }
    }
}

impl<H: ControlHost> MirrorControl<H> {
    pub async fn check(self: &Rc<Self>, request: CheckMirror) -> Result<Checked, AdminError> {
        let mirror = self.mirror(&request.name)?;
        let list = parse_topics(request.topics.as_deref())?;
        let (mut findings, mut warnings) = (Findings::default(), Vec::new());
        let local = self.local_side(mirror, list).await?;
        match self.visit_source(&local).await {
            Ok((mut source, remote)) => {
                warnings = remote.check_names(&local)?;
                let wanted = remote.wanted(&local);
                self.check_other_nodes(&local, &mut findings).await;
                let acls = self.check_wider_permissions(&mut source, &local, &mut findings);
                let acls = acls.await;
                let mut ends = access::check(&mut source, &remote, &wanted, &mut findings).await;
                self.check_disk(&mut source, &local, &wanted, &mut findings)
                    .await;
                self.check_syncs(&local, &mut findings);
                protection::check(&local, &remote, &self.host.image(), &mut findings);
                self.check_rights(&mut source, &local, &acls, &mut findings)
                    .await;
                ends.extend(loss::ends_of_stopped(&mut source, &local, &remote).await);
                loss::check(&local, Some((&remote, &ends)), &mut findings);
                self.check_groups(&local, true, &mut findings).await;
            }
            Err(error) => {
                findings.add(Question::Source, Verdict::Problem, error.message);
                protection::check_states(&local, &mut findings);
                loss::check(&local, None, &mut findings);
                self.check_groups(&local, false, &mut findings).await;
                use Question::{Disk, Groups, Permissions, Protection, Versions};
                for question in [Versions, Permissions, Disk, Protection, Groups] {
                    findings.unless_answered(
                        question,
                        Verdict::Unknown,
                        "not known without the source",
                    );
                }
            }
        }
        let mut findings = findings.0;
        findings.sort_by_key(|finding| finding.question);
        Ok(Checked { findings, warnings })
    }

    /// Each node fetches for itself, so one behind a firewall is as bad as a source that is down.
    async fn check_other_nodes(&self, local: &survey::Local, findings: &mut Findings) {
        let image = self.host.image();
        let others = image
            .members()
            .filter(|it| !it.is_fenced() && it.id() != self.node());
        let tries = others.map(async |member| {
            let (node, mirror) = (member.id(), &local.mirror.name);
            (
                node,
                self.host.ask_node(node, mirror, Errand::ReachSource).await,
            )
        });
        for (node, report) in join_all(tries).await {
            match report.map(Report::done) {
                Ok(Ok(())) => {}
                Ok(Err(cause)) => {
                    let text = format!("node {node} cannot reach all of the source: {cause}");
                    findings.add(Question::Source, Verdict::Problem, text);
                }
                Err(cause) => {
                    let text = format!("not every node here could try the source: {cause}");
                    findings.add(Question::Source, Verdict::Unknown, text);
                }
            }
        }
    }

    fn check_syncs(&self, local: &survey::Local, findings: &mut Findings) {
        if !local.topics.iter().any(|topic| topic.is_syncing()) {
            return;
        }
        let syncs = local.notes.sync_statuses().into_iter();
        for sync in syncs.filter(|sync| sync.failing) {
            let question = match sync.name == SyncKind::GroupOffsets.name() {
                true => Question::Groups,
                false => Question::Protection,
            };
            let cause = sync.last_error.unwrap_or_default();
            let text = format!("the last {} sync failed: {cause}", sync.name);
            let verdict = match sync.name == SyncKind::Acls.name() && !self.enforces_acls() {
                true => Verdict::Warning,
                false => Verdict::Problem,
            };
            findings.add(question, verdict, text);
        }
    }

    async fn check_groups(&self, local: &survey::Local, has_source: bool, findings: &mut Findings) {
        let question = Question::Groups;
        if let Some(unknown) = &local.notes.unknown {
            findings.add(question, Verdict::Unknown, unknown);
        }
        let skipped = local.notes.skipped_groups.iter();
        let skipped = skipped.map(|it| format!("{} ({})", it.group, it.reason));
        let text = "the last sync left these groups' offsets alone";
        findings.about(question, Verdict::Warning, text, skipped.collect());
        for text in local.notes.unsynced_share_settings() {
            findings.add(question, Verdict::Warning, text);
        }
        if !has_source {
            return;
        }
        findings.unless_answered(question, Verdict::Ok, "no group is skipped");
        let running = Vec::from_iter(local.running().cloned());
        match self.groups_consuming(&local.mirror, &running).await {
            Ok(groups) => {
                let text = "these are consuming at the source, and `promote` would wait for them";
                findings.about(question, Verdict::Ok, text, groups);
            }
            Err(cause) => {
                let text = format!("the source's groups cannot be read: {cause}");
                findings.add(question, Verdict::Problem, text);
            }
        }
    }
}
