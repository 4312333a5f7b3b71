//! Would the same principals have the same rights after a failover?

use doppel_cluster::{Acl, Image};
use doppel_net::admin::{Question, Verdict};
use doppel_net::{Cluster, printable};
use doppel_runtime::TokioNetwork;
use doppel_security::scram::Hash;

use super::Findings;
use super::survey::Local;
use crate::control::permissions::{FOR_GROUPS, FOR_QUOTAS, are_quotas_denied, is_cluster_denied};
use crate::control::positions::denied_groups;
use crate::control::refresh::{Bindings, Notes, Selection, shown};
use crate::{ControlHost, MirrorControl};

const QUESTION: Question = Question::Protection;

pub(super) enum SourceAcls {
    NoAuthorizer,
    Unknown,
    Listed(Bindings),
}

impl<H: ControlHost> MirrorControl<H> {
    /// Comes after the other findings about protection, since it adds none that is `ok`.
    pub(super) async fn check_rights(
        &self,
        source: &mut Cluster<TokioNetwork>,
        local: &Local,
        theirs: &SourceAcls,
        findings: &mut Findings,
    ) {
        let image = self.host.image();
        check_users(source, &image, findings).await;
        let theirs = match theirs {
            _ if local.mirror.stopped => return,
            SourceAcls::Listed(theirs) => theirs,
            SourceAcls::NoAuthorizer if self.enforces_acls() => {
                let text = "this cluster has an authorizer and the source has none, so there are no \
                            ACLs to copy; create here those that the clients need after a failover";
                findings.add(QUESTION, Verdict::Warning, text);
                return;
            }
            SourceAcls::NoAuthorizer | SourceAcls::Unknown => return,
        };
        if !local.settings.acls_sync_enable {
            let text =
                "the source has ACLs, and acls.sync.enable=false keeps them from being copied";
            if !theirs.routes.is_empty() {
                findings.add(QUESTION, Verdict::Warning, text);
            }
            return;
        }
        if !self.enforces_acls() {
            let text = "the source has an authorizer and this cluster has none, so every client may \
                        do everything here; set authorizer.class.name, and the synced ACLs apply";
            findings.add(QUESTION, Verdict::Warning, text);
        }
        if let Some(problem) = &local.settings.acls_problem {
            findings.add(QUESTION, Verdict::Warning, problem.clone());
            return;
        }
        let selection = Selection::new(&image, &local.mirror.name, &local.settings);
        let lost = selection.choose(theirs.routes.keys()).await.lost_denials;
        let text = "these denials are not selected, so what is synced may allow more here than at \
                    the source; see acls.include and acls.exclude, or create here those on \
                    stopped topics";
        findings.about(QUESTION, Verdict::Warning, text, listed(lost));

        let extra = theirs.lacking(&image, &selection).await;
        let text = "these local ACLs are not at the source, and no sync removes them; delete those \
                    that have been revoked there";
        findings.about(QUESTION, Verdict::Warning, text, listed(extra));
    }

    /// The permissions on the cluster and on groups. Gives the source's ACLs, if it has an authorizer and
    /// shows them.
    pub(super) async fn check_wider_permissions(
        &self,
        source: &mut Cluster<TokioNetwork>,
        local: &Local,
        findings: &mut Findings,
    ) -> SourceAcls {
        let (question, settings) = (Question::Permissions, &local.settings);
        let (mut theirs, mut untried) = (SourceAcls::Unknown, Vec::new());
        match Bindings::read(source, self.host.cluster_id(), &mut Notes::default()).await {
            Ok(None) => return SourceAcls::NoAuthorizer,
            Ok(Some(found)) => theirs = SourceAcls::Listed(found),
            Err(error) if is_cluster_denied(&error) => {
                let is_needed = settings.reads_acls() && self.enforces_acls();
                let verdict = match is_needed && !local.mirror.stopped {
                    true => Verdict::Problem,
                    false => Verdict::Warning,
                };
                let text = "allow Describe on the cluster; without it the source gives no ACLs, users \
                            or sizes, and lists only the groups that the mirror may describe";
                findings.add(question, verdict, text);
            }
            Err(error) => untried.push(format!("ACLs ({error})")),
        }
        match are_quotas_denied(source, settings).await {
            Ok(true) => _ = findings.add(question, Verdict::Problem, FOR_QUOTAS.denial()),
            Ok(false) => {}
            Err(error) => untried.push(format!("quotas ({error})")),
        }
        match denied_groups(source, settings).await {
            Ok(groups) => findings.about(question, Verdict::Problem, FOR_GROUPS, groups),
            Err(error) => untried.push(format!("groups ({error})")),
        }
        findings.about(
            question,
            Verdict::Unknown,
            "these could not be tried",
            untried,
        );
        theirs
    }
}

fn listed(acls: Vec<&Acl>) -> Vec<String> {
    Vec::from_iter(acls.iter().map(|acl| printable(&shown(acl)).into_owned()))
}

/// No source gives out a credential, so a user cannot be synced.
async fn check_users(source: &mut Cluster<TokioNetwork>, image: &Image, findings: &mut Findings) {
    let users = match source.scram_users().await {
        Ok(users) => users.unwrap_or_default(),
        // That is a finding about permissions.
        Err(error) if is_cluster_denied(&error) => return,
        Err(error) => {
            let text = format!("the source's SCRAM users cannot be listed: {error}");
            findings.add(QUESTION, Verdict::Unknown, text);
            return;
        }
    };
    let mut missing = Vec::from_iter(users.iter().filter_map(|user| {
        let (here, theirs) = (image.user(&user.user), user.credential_infos.iter());
        let lacking = theirs.filter_map(|it| Hash::from_code(it.mechanism));
        let lacking = lacking.filter(|hash| here.is_none_or(|it| !it.contains_key(hash)));
        let lacking = Vec::from_iter(lacking.map(Hash::name)).join(", ");
        (!lacking.is_empty()).then(|| format!("{} ({lacking})", printable(&user.user)))
    }));
    missing.sort_unstable();
    let text = "these SCRAM users of the source could not log in here; add them with `doppel user import` or `user set`";
    findings.about(QUESTION, Verdict::Warning, text, missing);
}
