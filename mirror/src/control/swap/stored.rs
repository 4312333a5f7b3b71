//! `reverse` in a cluster of several nodes. The command stores it in the metadata, and the mirror's node,
//! whichever that is at the time, takes the steps.
//!
//! Two nodes may take steps at once, so no lock can keep a stop from coming between a cancellation and its
//! reopening of the source. The stop names the reversal instead, and a cancellation ends that first.

use std::rc::Rc;
use std::time::Duration;

use doppel_cluster::{Mark, Mirror, Record, Reversal, ReversalStage};
use doppel_net::admin::{AdminError, ReverseMirror, ReverseStep, Reversed};
use doppel_runtime::TopicId;
use doppel_runtime::limits::STATUS_WAIT_MS;
use kafka_protocol::ResponseError::{InvalidRequest, NotLeaderOrFollower};
use tokio::time::sleep;

use super::plan::Plan;
use super::reverse::{CANCELLED, FIRST_PAUSE, LONGEST_PAUSE, Seat, is_passing, other_topics};
use crate::control::{ControlHost, Errand, MirrorControl, Report, refuse};

impl<H: ControlHost> MirrorControl<H> {
    /// A lone node keeps its `reverse` in memory, so that it can be cancelled on a full disk.
    pub(super) fn stores_reversals(&self, mirror: &Mirror) -> bool {
        !self.host.image().is_lone() || under_way(mirror).is_some()
    }

    pub(super) async fn reverse_stored(
        self: &Rc<Self>,
        mirror: &Mirror,
        request: ReverseMirror,
    ) -> Result<Reversed, AdminError> {
        let same = (mirror.reversal.as_ref()).filter(|it| it.topics == request.topics);
        if let Some(reversal) = same.filter(|_| request.follow && !request.dry_run) {
            return self.follow_stored(&mirror.name, reversal).await;
        }
        if same.is_none() && under_way(mirror).is_some() {
            return Err(other_topics(&mirror.name));
        }
        let (_, reversed) = self.plan_reverse(&request, !request.dry_run).await?;
        if !request.dry_run {
            let reversal = Reversal::new(&request, stage_at(reversed.step));
            let mirror = request.name;
            self.propose_one(Record::Mark(Mark::Reverse { mirror, reversal }))
                .await?;
        }
        Ok(reversed)
    }

    async fn follow_stored(
        self: &Rc<Self>,
        mirror: &str,
        reversal: &Reversal,
    ) -> Result<Reversed, AdminError> {
        if let ReversalStage::Failed(error) = &reversal.stage {
            return Err(error.clone());
        }
        let limit = Duration::from_millis(STATUS_WAIT_MS);
        let errand = Errand::Standing(reversal.ticket);
        let standing = match self.ask_briefly(mirror, errand, limit).await {
            Ok(Report::Standing(Some(standing))) => *standing,
            other => {
                let cause = other
                    .err()
                    .unwrap_or_else(|| "it is about to go on".to_owned());
                let message = format!("the `reverse` waits for the mirror's node: {cause}");
                Err(refuse(NotLeaderOrFollower, message))
            }
        };
        if reversal.stage != ReversalStage::Done {
            return standing;
        }
        let reversed = match standing {
            Ok(reversed) => reversed,
            Err(_) => {
                self.plan_reverse(&request_of(mirror, reversal), false)
                    .await?
                    .1
            }
        };
        Ok(Reversed {
            step: ReverseStep::Done,
            obstacles: Vec::new(),
            ..reversed
        })
    }

    /// On return no reversal that was stored before stops any topic.
    pub(super) async fn cancel_stored(&self, mirror: &str) -> Result<(), AdminError> {
        let (mirror, error) = (mirror.to_owned(), refuse(InvalidRequest, CANCELLED));
        let mark = Mark::Cancel { mirror, error };
        self.propose_one(Record::Mark(mark)).await.map(drop)
    }

    /// So that the next node does not close them again, which would undo a `reclaim`.
    pub(super) async fn store_closed(
        &self,
        mirror: &str,
        ticket: u64,
        closed: Vec<TopicId>,
    ) -> Result<(), AdminError> {
        let stored = self.advance(mirror, ticket, closed, ReversalStage::Draining);
        let stored = stored.await;
        let latest = self.mirror(mirror)?.reversal.clone();
        // The cancellation may have looked at the source before they were closed.
        if stored.is_err() && latest.is_some_and(|it| matches!(it.stage, ReversalStage::Failed(_)))
        {
            self.reopen_source(mirror).await?;
        }
        stored
    }

    /// Starts the task, if this node is to take the steps of a reversal and has none for it.
    pub(in crate::control) fn take_up_reversal(self: &Rc<Self>, mirror: &str) {
        if let Some(reversal) = self.own_reversal(mirror)
            && let Ok(seat) = self.seat(mirror)
            && !seat.has_task.replace(true)
        {
            let task = self
                .clone()
                .carry_on(seat, mirror.to_owned(), reversal.ticket);
            tokio::task::spawn_local(task);
        }
    }

    fn own_reversal(&self, mirror: &str) -> Option<Reversal> {
        let reversal = under_way(self.host.image().mirror(mirror)?).cloned();
        reversal.filter(|_| self.is_node_of(mirror))
    }

    async fn carry_on(self: Rc<Self>, seat: Rc<Seat>, mirror: String, ticket: u64) {
        let (mut progress, mut pause) = (None::<(Plan, Reversed)>, FIRST_PAUSE);
        while let Some(reversal) = self.own_reversal(&mirror).filter(|it| it.ticket == ticket) {
            let before = progress.as_ref().map(|(_, reversed)| reversed.step);
            let standing = self
                .take_stored_step(&mirror, &reversal, &mut progress)
                .await;
            let stage = match &standing {
                Ok(reversed) => stage_at(reversed.step),
                Err(error) if is_passing(error) => ReversalStage::Draining,
                Err(error) => ReversalStage::Failed(error.clone()),
            };
            // An end is shown only once it is stored, or the next node would go on after it.
            let is_news = stage != ReversalStage::Draining && stage != reversal.stage;
            if !is_news
                || self
                    .advance(&mirror, ticket, Vec::new(), stage)
                    .await
                    .is_ok()
            {
                if let Some(error) = standing.as_ref().err().filter(|_| is_news) {
                    tracing::warn!("mirror {mirror} cannot be reversed: {error}");
                }
                seat.show(ticket, reversal.topics, standing);
            }
            if before != progress.as_ref().map(|(_, reversed)| reversed.step) {
                pause = FIRST_PAUSE;
            }
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
        seat.leave();
        self.take_up_reversal(&mirror);
    }

    async fn take_stored_step(
        self: &Rc<Self>,
        mirror: &str,
        reversal: &Reversal,
        progress: &mut Option<(Plan, Reversed)>,
    ) -> Result<Reversed, AdminError> {
        let (plan, reversed) = match progress {
            Some(known) => known,
            None => progress.insert(
                self.plan_reverse(&request_of(mirror, reversal), false)
                    .await?,
            ),
        };
        plan.ticket = Some(reversal.ticket);
        plan.closed.extend(&reversal.closed);
        if reversal.stage == ReversalStage::Turning && reversed.step < ReverseStep::Stopping {
            // What has been discovered since the stop keeps its direction.
            let image = self.host.image();
            reversed.topics.retain(|name| {
                let topic = image.topic(name);
                topic
                    .is_some_and(|it| it.running_mirror().is_none() || plan.closed.contains(&it.id))
            });
            reversed.step = ReverseStep::Stopping;
        }
        // Another step at `Done` would only repeat the last.
        if reversed.step != ReverseStep::Done {
            self.try_step(plan, reversed).await?;
        }
        Ok(reversed.clone())
    }

    async fn advance(
        &self,
        mirror: &str,
        ticket: u64,
        closed: Vec<TopicId>,
        stage: ReversalStage,
    ) -> Result<(), AdminError> {
        let mark = Mark::Advance {
            mirror: mirror.to_owned(),
            ticket,
            closed,
            stage,
        };
        self.propose_one(Record::Mark(mark)).await.map(drop)
    }
}

pub(super) fn under_way(mirror: &Mirror) -> Option<&Reversal> {
    mirror.reversal.as_ref().filter(|it| it.is_under_way())
}

fn stage_at(step: ReverseStep) -> ReversalStage {
    match step {
        ReverseStep::Closing | ReverseStep::Draining => ReversalStage::Draining,
        ReverseStep::Stopping | ReverseStep::Starting => ReversalStage::Turning,
        ReverseStep::Done => ReversalStage::Done,
    }
}

fn request_of(mirror: &str, reversal: &Reversal) -> ReverseMirror {
    ReverseMirror {
        name: mirror.to_owned(),
        topics: reversal.topics.clone(),
        address: reversal.address.clone(),
        opposite: reversal.opposite.clone(),
        dry_run: false,
        follow: false,
    }
}
