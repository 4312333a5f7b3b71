//! The syncs of ACLs and of client quotas. Each reads all that the source has, and stores the difference.

mod acls;
mod quotas;
mod selection;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::rc::Rc;

use bytes::Bytes;
use doppel_cluster::{
    Condition, Image, Mirror, MirrorSettings, Record, Refusal, Route, SyncAccess,
};
use doppel_net::ClientError;
use doppel_net::admin::told_route;
use doppel_runtime::limits::{ACCESS_STEP_BYTES, ROUTE_CLUSTERS};

pub(in crate::control) use self::acls::{Bindings, shown};
pub(in crate::control) use self::selection::Selection;
use super::syncs::Notes;
use super::{Link, SyncKind, discovers};
use crate::control::permissions::{FOR_ACLS, FOR_QUOTAS, is_cluster_denied};
use crate::control::settings_of;
use crate::control::swap::some_of;
use crate::{ControlHost, MirrorControl};

/// How often a sync is planned, if commands keep changing the mirror.
const PLANS: usize = 3;
/// What a change is taken to weigh, beside its strings.
const CHANGE_BYTES: usize = 128;

/// What a source has.
enum Listing {
    Acls(Bindings),
    Quotas(quotas::Quotas),
}

impl<H: ControlHost> MirrorControl<H> {
    pub(in crate::control) fn enforces_acls(&self) -> bool {
        self.host.settings().authorizer.is_some()
    }

    /// A warning for `reverse`. One of these may be an original whose copy has been deleted since.
    pub(in crate::control) async fn acls_only_here(&self, mirror: &Mirror) -> Option<String> {
        let settings = settings_of(mirror)
            .ok()
            .filter(MirrorSettings::reads_acls)?;
        let image = Some(self.host.image()).filter(|it| it.acls().next().is_some())?;
        let (mut source, mut notes) = (self.connect(mirror).await.ok()?, Notes::default());
        let theirs = Bindings::read(&mut source, self.host.cluster_id(), &mut notes).await;
        let selection = Selection::new(&image, &mirror.name, &settings);
        let lacking = theirs.ok()??.lacking(&image, &selection).await;
        let lacking = Vec::from_iter(lacking.into_iter().map(shown));
        (!lacking.is_empty()).then(|| {
            format!(
                "these local ACLs are not at the source, which will copy them; delete those that \
                 have been revoked there: {}",
                some_of(&lacking)
            )
        })
    }

    /// `kind` is `Acls` or `Quotas`.
    pub(super) async fn sync_access(
        self: &Rc<Self>,
        mirror: &Mirror,
        link: &mut Link,
        kind: SyncKind,
    ) -> Result<(), String> {
        let (name, mut notes) = (&mirror.name, Notes::default());
        let settings = settings_of(mirror).map_err(|error| error.message)?;
        if let Some(problem) = &settings.acls_problem
            && kind == SyncKind::Acls
        {
            return Err(problem.clone());
        }
        let source = link.open(self, mirror, &settings).await;
        let source = source.map_err(|error| self.cause_at_source(name, &error))?;
        let (listing, need) = match kind {
            SyncKind::Quotas => {
                let listed = quotas::read(source, self.host.cluster_id(), &mut notes).await;
                (listed.map(|it| it.map(Listing::Quotas)), FOR_QUOTAS)
            }
            _ if settings.acls_exclude.matches_all() => {
                (Ok(Some(Listing::Acls(Bindings::default()))), FOR_ACLS)
            }
            _ => {
                let listed = Bindings::read(source, self.host.cluster_id(), &mut notes).await;
                (listed.map(|it| it.map(Listing::Acls)), FOR_ACLS)
            }
        };
        let cause = |error: ClientError| match is_cluster_denied(&error) {
            true => need.denial(),
            false => self.cause_at_source(name, &error),
        };
        // A source that cannot list any has revoked nothing, so the copies stay.
        if let Some(listing) = listing.map_err(cause)? {
            self.follow(mirror, kind, &listing, &mut notes).await?;
        }
        self.replace_notes(name, kind, notes);
        Ok(())
    }

    async fn follow(
        &self,
        read_as: &Mirror,
        kind: SyncKind,
        listing: &Listing,
        notes: &mut Notes,
    ) -> Result<(), String> {
        let name = &read_as.name;
        let settings = settings_of(read_as).map_err(|error| error.message)?;
        let before = notes.clone();
        for _ in 0..PLANS {
            let image = self.host.image();
            let mirror = image.mirror(name).filter(|_| self.is_node_of(name));
            let Some(mirror) = mirror.filter(|it| follows_access(&image, it)) else {
                return Ok(());
            };
            if mirror.config != read_as.config {
                break;
            }
            notes.clone_from(&before);
            let steps = match listing {
                Listing::Acls(theirs) => {
                    let selection = Selection::new(&image, name, &settings);
                    acls::plan(&image, name, &selection, theirs, notes).await
                }
                Listing::Quotas(theirs) => quotas::plan(&image, name, theirs, notes),
            };
            match self.store_steps(&image, mirror, kind, steps).await? {
                Err(Refusal::MirrorChanged(_) | Refusal::UnknownMirror(_)) => {}
                outcome => return outcome.map_err(|refusal| refusal.to_string()),
            }
        }
        Err(Refusal::MirrorChanged(name.clone()).to_string())
    }

    /// No step is sent unless all before it have applied.
    async fn store_steps(
        &self,
        image: &Image,
        mirror: &Mirror,
        kind: SyncKind,
        steps: Vec<SyncAccess>,
    ) -> Result<Result<(), Refusal>, String> {
        let (name, mut trial) = (&mirror.name, image.clone());
        let basis = image.sync_basis(name);
        for step in steps {
            let acls = step.acls.iter().map(|it| it.1.is_some());
            let sets = acls.chain(step.quotas.iter().map(|it| it.1.is_some()));
            let set = sets.filter(|&it| it).count();
            let dropped = step.acls.len() + step.quotas.len() - set;
            let record = Record::SyncAccess(SyncAccess {
                mirror: name.clone(),
                basis,
                ..step
            });
            // A refused record is stored too, so one that would be refused at each refresh is never sent.
            if let Err(refusal) = trial.apply(&record) {
                return Ok(Err(refusal));
            }
            // What a frozen node has read must not replace what its successor has.
            let refreshes = Condition::Refreshes {
                mirror: name.clone(),
                node: self.node(),
            };
            let record = record.provided([refreshes, Condition::configured(mirror)]);
            if let Err(refusal) = self.host.propose(vec![record]).await?.remove(0) {
                return Ok(Err(refusal));
            }
            let kind = kind.name();
            tracing::info!(
                "mirror {name} follows the source's {kind}: {set} set, {dropped} dropped"
            );
        }
        Ok(Ok(()))
    }
}

pub(super) fn is_on(mirror: &Mirror, kind: SyncKind) -> bool {
    settings_of(mirror).is_ok_and(|settings| match kind {
        SyncKind::Quotas => settings.quotas_sync_enable,
        _ => settings.acls_sync_enable,
    })
}

/// Once all its topics have been stopped or paused by name, the groups' rights are no longer the source's
/// to change either.
pub(super) fn follows_access(image: &Image, mirror: &Mirror) -> bool {
    let mut topics = image.topics_of(&mirror.name).peekable();
    if topics.peek().is_none() {
        return discovers(mirror);
    }
    // A topic that is resumed by name leaves its mirror marked as paused.
    !mirror.stopped && topics.any(|topic| topic.is_syncing())
}

/// The route of a binding or a quota. Otherwise it is not copied, for a reason that may be worth telling.
fn route_in(tags: &BTreeMap<i32, Bytes>, own_cluster: &str) -> Result<Route, Option<String>> {
    match told_route(tags) {
        Some(route) if route.iter().any(|it| it == own_cluster) => Err(None),
        Some(route) => Ok(route),
        None => Err(Some(format!(
            "its route is unreadable, or has {ROUTE_CLUSTERS} mirrors, which is the limit"
        ))),
    }
}

fn route_bytes(route: &[String]) -> usize {
    route.iter().map(String::len).sum()
}

/// Cuts changes into steps, and keeps their order.
fn in_steps<T>(changes: Vec<T>, string_bytes: impl Fn(&T) -> usize) -> Vec<Vec<T>> {
    let (mut steps, mut bytes) = (Vec::<Vec<T>>::new(), 0);
    for change in changes {
        let weight = CHANGE_BYTES + string_bytes(&change);
        bytes += weight;
        match steps.last_mut() {
            Some(step) if bytes <= ACCESS_STEP_BYTES => step.push(change),
            _ => {
                steps.push(vec![change]);
                bytes = weight;
            }
        }
    }
    steps
}
