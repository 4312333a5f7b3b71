//! `start`: mirror the chosen topics now, and have discovery look for more of them.

mod from;
mod plan;

use std::rc::Rc;

use doppel_cluster::{Mirror, MirrorSettings, Record};
use doppel_net::admin::{AdminError, RehearseStart, StartMirror, TopicsChanged};
use doppel_net::{Cluster, TopicMetadata, printable};
use doppel_runtime::TokioNetwork;
use kafka_protocol::ResponseError;

pub(super) use self::from::left_out;
use self::plan::Choice;
use super::align::Again;
use super::permissions::{hidden_topics, warnings_at_start};
use super::{ControlHost, MirrorControl, from_source, refuse, settings_of};

/// One `start`, once the source has answered.
struct Start<'a> {
    request: &'a StartMirror,
    /// It adds to the mirror's selection, and revives a mirror that was stopped.
    select: Record,
    settings: MirrorSettings,
    choice: Choice,
    source: Cluster<TokioNetwork>,
    /// All the source's, and the named ones that it hides.
    topics: Vec<TopicMetadata>,
}

impl Start<'_> {
    async fn warn_of_permissions(&mut self, changed: &mut TopicsChanged) {
        let lacks = warnings_at_start(&mut self.source, &self.settings, &changed.topics).await;
        changed.warnings.extend(lacks);
    }
}

impl<H: ControlHost> MirrorControl<H> {
    pub async fn start_topics(
        self: &Rc<Self>,
        request: StartMirror,
    ) -> Result<TopicsChanged, AdminError> {
        let (name, mirror) = (&request.name, self.mirror(&request.name)?);
        let mut start = self.prepare_start(&request, &mirror).await?;
        let select = start.select.clone();
        // A start that is refused outright must neither revive a mirror nor add to its selection.
        let is_refused =
            |changed: &TopicsChanged| changed.topics.is_empty() && !changed.refused.is_empty();
        if mirror.stopped {
            let rehearsed = self.carry_out(&mut start, true).await?;
            if is_refused(&rehearsed) {
                return Ok(rehearsed);
            }
            // Storing a selection revives a mirror. One that it has already adds nothing yet.
            let earlier = mirror
                .selection
                .first()
                .map(|selection| Record::SelectTopics {
                    mirror: name.clone(),
                    selection: selection.clone(),
                });
            self.propose_one(earlier.unwrap_or_else(|| select.clone()))
                .await?;
        }
        let before = self.host.image();
        let started = async {
            let changed = self.carry_out(&mut start, false).await?;
            if self.mirror(name)?.stopped {
                let message = format!("mirror '{name}' has been stopped meanwhile; start it again");
                return Err(refuse(ResponseError::InvalidRequest, message));
            }
            // Last, so that discovery cannot get to a topic before `--from` does, even after a crash.
            if !is_refused(&changed) {
                self.propose_one(select).await?;
            }
            Ok(changed)
        };
        let started = started.await;
        self.rouse(name);
        let mut changed = started?;
        start.warn_of_permissions(&mut changed).await;

        // A new topic has the source's partitions and settings. The others get them now.
        let mut topics = changed.topics.iter();
        if topics.any(|topic| before.topic(topic).is_some())
            && let Err(cause) = self.refresh_now(name).await
        {
            changed
                .warnings
                .push(format!("the refresh failed, and is tried again: {cause}"));
        }
        Ok(changed)
    }

    pub async fn rehearse_start(
        self: &Rc<Self>,
        RehearseStart(request): RehearseStart,
    ) -> Result<TopicsChanged, AdminError> {
        let mirror = self.mirror(&request.name)?;
        let mut start = self.prepare_start(&request, &mirror).await?;
        let mut changed = self.carry_out(&mut start, true).await?;
        start.warn_of_permissions(&mut changed).await;
        Ok(changed)
    }

    async fn prepare_start<'a>(
        &self,
        request: &'a StartMirror,
        mirror: &Mirror,
    ) -> Result<Start<'a>, AdminError> {
        let settings = settings_of(mirror)?;
        let choice = Choice::new(request, mirror, &settings)?;
        let select = Record::SelectTopics {
            mirror: mirror.name.clone(),
            selection: choice.selection(mirror),
        };
        let fits = self.host.image().apply(&select);
        fits.map_err(|refusal| refuse(ResponseError::InvalidRequest, refusal))?;
        let mut source = self.connect(mirror).await?;
        let listing = source.metadata(None).await.map_err(from_source)?;
        let hidden = hidden_topics(&mut source, &listing, choice.names()).await;
        let topics = [listing.topics, hidden.map_err(from_source)?].concat();
        Ok(Start {
            request,
            select,
            settings,
            choice,
            source,
            topics,
        })
    }

    async fn carry_out(
        self: &Rc<Self>,
        start: &mut Start<'_>,
        dry_run: bool,
    ) -> Result<TopicsChanged, AdminError> {
        let (request, source) = (start.request, &mut start.source);
        let mirror = &*self.mirror(&request.name)?;
        let mut plan = start
            .choice
            .plan(&self.host.image(), mirror, &start.topics)?;
        // Without IDs only the batches can tell whether a local topic is the source's.
        for wanted in std::mem::take(&mut plan.new) {
            match &wanted.replaces {
                Some(local)
                    if wanted.topic.id.is_none() && self.check_empty(local).await.is_err() =>
                {
                    plan.again.push((wanted.topic, local.clone()));
                }
                _ => plan.new.push(wanted),
            }
        }
        let skips = match request.from {
            None => Vec::new(),
            Some(from) => {
                self.plan_starts(&mirror.name, source, from, &mut plan)
                    .await?
            }
        };

        let mut changed = plan.changed;
        if !dry_run {
            for outcome in self.propose(skips).await? {
                outcome.map_err(|refusal| refuse(ResponseError::InvalidRequest, refusal))?;
            }
        }
        (changed.topics).extend(plan.running.iter().map(|(topic, _)| topic.name.clone()));
        if !plan.again.is_empty() {
            let how = Again {
                truncate: request.truncate,
                dry_run,
            };
            self.mirror_again(mirror, &plan.again, how, &mut changed)
                .await?;
        }
        self.adopt(
            mirror,
            &start.settings,
            source,
            plan.new,
            dry_run,
            &mut changed,
        )
        .await?;
        changed.topics.sort_unstable();
        if !dry_run && request.from.is_some() {
            for warning in &changed.warnings {
                tracing::info!("mirror {}: {}", mirror.name, printable(warning));
            }
        }
        Ok(changed)
    }
}
