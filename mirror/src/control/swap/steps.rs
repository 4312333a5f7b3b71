//! The steps of `reverse`. Which one is next follows from the two clusters' metadata alone, so a
//! crash of either loses nothing.
//!
//! | at the source | here | next |
//! |---|---|---|
//! | writable | mirrored | close it there |
//! | closed | mirrored | drain, sync, and stop it here |
//! | closed | stopped | mirror it there |
//!
//! This side stops only what it has just seen closed, and only a cancellation, which finds the topic
//! still mirrored here, reopens it. So the two are never both writable.

use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;

use doppel_cluster::{Mirror, Topic};
use doppel_net::admin::{
    AdminError, HandOverAction, HandedOver, LogEnds, ObstacleKind, PartitionState, ReverseStep,
    Reversed, Role,
};
use doppel_net::printable;
use kafka_protocol::ResponseError::InvalidRequest;

use super::drain::{Statuses, names_of};
use super::inherited::{carried_over, selection};
use super::obstacles::Obstacles;
use super::plan::{Plan, cannot_hand_over, in_doubt};
use crate::control::{ControlHost, MirrorControl, refuse};

impl<H: ControlHost> MirrorControl<H> {
    pub(super) async fn take_step(
        self: &Rc<Self>,
        plan: &mut Plan,
        reversed: &mut Reversed,
    ) -> Result<Obstacles, AdminError> {
        let mirror = self.mirror(&plan.mirror)?;
        let covered = self.covered(&plan.mirror, plan.topics.as_deref())?;
        let (left_out, mut topics): (Vec<_>, Vec<_>) =
            (covered.topics.into_iter()).partition(|topic| plan.left_out.contains(&topic.id));
        let has_stopped = reversed.step >= ReverseStep::Stopping;
        if has_stopped {
            // What is discovered from here on keeps its direction.
            let stopped: HashSet<_> = reversed.topics.iter().map(String::as_str).collect();
            topics.retain(|topic| stopped.contains(&*topic.name));
        }
        reversed.topics = names_of(&topics);
        let running = topics.iter().filter(|it| it.running_mirror().is_some());
        let running = Vec::from_iter(running.cloned());
        if running.is_empty() {
            let selection = selection(&mirror, covered.list.as_ref(), &left_out)?;
            return self
                .turn_round(&mirror, &topics, selection, plan, reversed)
                .await;
        }

        if has_stopped {
            let name = &running[0].name;
            let message = format!("another command has made topic '{name}' mirrored here again");
            return Err(refuse(InvalidRequest, message));
        }

        let open = running.iter().filter(|it| !plan.closed.contains(&it.id));
        let open = Vec::from_iter(open.cloned());
        if !open.is_empty() {
            let close = HandOverAction::Close;
            self.ask_source(&mirror, &mut plan.source, &open, close)
                .await?;
            let closed = Vec::from_iter(open.iter().map(|topic| topic.id));
            if let Some(ticket) = plan.ticket {
                self.store_closed(&mirror.name, ticket, closed.clone())
                    .await?;
            }
            plan.closed.extend(closed);
        }
        reversed.step = ReverseStep::Draining;
        let mut found = self.look_at_drain(&mirror, &running, plan).await?;
        if found.is_empty() {
            found = self.last_sync(&mirror.name, &running).await;
        }
        if found.is_empty() {
            found = self.look_at_drain(&mirror, &running, plan).await?;
        }
        if found.is_empty() {
            let list = covered.list.as_ref();
            let skipped = self.left_behind(&mirror.name, &running, list.is_none());
            let skipped = skipped.await;
            found = self
                .stop_drained(&mirror, &running, list, plan.ticket)
                .await?;
            if found.is_empty() {
                reversed.step = ReverseStep::Stopping;
                reversed.warnings.extend(skipped);
            }
        }
        Ok(found)
    }

    async fn look_at_drain(
        self: &Rc<Self>,
        mirror: &Mirror,
        running: &[Arc<Topic>],
        plan: &mut Plan,
    ) -> Result<Obstacles, AdminError> {
        let seen = self.ask_source(mirror, &mut plan.source, running, HandOverAction::Look);
        let HandedOver {
            roles,
            pending_groups,
            ..
        } = seen.await?;
        let mut all = running.iter().zip(&roles);
        if let Some((topic, role)) = all.find(|(_, role)| !matches!(role, Role::Closed(_))) {
            let mut error = cannot_hand_over(topic, role);
            error.message += &format!(
                "; others may still be closed there, so repeat the command, or give up with \
                 `doppel mirror reverse {} --cancel`",
                mirror.name
            );
            return Err(error);
        }
        let mut found = self.undrained(&mirror.name, running, &roles).await;
        for group in pending_groups {
            let cause = "a transaction at the source has offsets of these groups";
            found.add(ObstacleKind::OpenTransaction, cause, group);
        }
        Ok(found)
    }

    /// What keeps these topics from holding all that the source will ever have.
    pub(super) async fn undrained(
        self: &Rc<Self>,
        mirror: &str,
        topics: &[Arc<Topic>],
        roles: &[Role],
    ) -> Obstacles {
        let (statuses, mut found) = (self.statuses_by_topic(mirror).await, Obstacles::default());
        for (topic, role) in topics.iter().zip(roles) {
            let (Role::Writable(theirs) | Role::Closed(theirs)) = role else {
                continue;
            };
            let name = &*topic.name;
            self.note_new_partitions(mirror, topic, theirs.len(), &mut found);
            for (index, ends) in (0..topic.partitions.len() as i32).zip(theirs) {
                if let Some(doubt) = &ends.doubt {
                    let cause = "the source does not know where these end";
                    found.add(
                        ObstacleKind::Source,
                        cause,
                        format!("{name}-{index} ({doubt})"),
                    );
                    continue;
                }
                if ends.writable && matches!(role, Role::Closed(_)) {
                    let cause = "the source has yet to close";
                    found.add(ObstacleKind::State, cause, format!("{name}-{index}"));
                }
                if let Some(producer) = ends.open_producer {
                    let cause = "a transaction is open at the source";
                    let subject = format!("{name}-{index} by producer {producer}");
                    found.add(ObstacleKind::OpenTransaction, cause, subject);
                }
                statuses.note_lag(name, index, ends.end, &mut found);
            }
        }
        found
    }

    /// For topics that have all been told to stop here.
    async fn turn_round(
        &self,
        mirror: &Mirror,
        topics: &[Arc<Topic>],
        selection: Vec<(String, String)>,
        plan: &mut Plan,
        reversed: &mut Reversed,
    ) -> Result<Obstacles, AdminError> {
        let (statuses, mut found) = (
            self.statuses_by_topic(&mirror.name).await,
            Obstacles::default(),
        );
        for topic in topics {
            let late = statuses.first_not(topic, |state| state == PartitionState::Stopped);
            if let Some(late) = late {
                found.add(ObstacleKind::State, "this side is not writable yet", late);
            }
        }
        if !found.is_empty() {
            reversed.step = ReverseStep::Stopping;
            return Ok(found);
        }

        reversed.step = ReverseStep::Starting;
        let seen = self.ask_source(mirror, &mut plan.source, topics, HandOverAction::Look);
        let (roles, mut closed) = (seen.await?.roles, Vec::new());
        for (topic, role) in topics.iter().zip(&roles) {
            match role {
                Role::Closed(theirs) => {
                    refuse_loss(topic, theirs, &statuses)?;
                    closed.push(topic.clone());
                }
                Role::Mirrored {
                    by,
                    failed: Some(failed),
                    ..
                } => {
                    let message = format!(
                        "the topics are writable here, but in the old source's mirror '{}' {}",
                        printable(&by.name),
                        printable(failed)
                    );
                    return Err(refuse(InvalidRequest, message));
                }
                Role::Mirrored { pending, .. } => {
                    if let Some(pending) = pending {
                        let cause = "the old source is not fetching yet";
                        found.add(ObstacleKind::State, cause, pending);
                    }
                }
                Role::Writable(_) | Role::Unavailable(_) => {
                    let mut error = cannot_hand_over(topic, role);
                    error.message += "; it is writable here, so choose one side, and run `doppel \
                                      mirror start` on the other";
                    return Err(error);
                }
            }
        }
        if !closed.is_empty() {
            let action = HandOverAction::Mirror {
                wish: plan.wish.clone(),
                config: carried_over(mirror),
                selection,
            };
            self.ask_source(mirror, &mut plan.source, &closed, action)
                .await?;
        } else if found.is_empty() {
            reversed.step = ReverseStep::Done;
        }
        Ok(found)
    }
}

/// A plain `stop` can overtake the drain. Mirroring from here would then cut the source's last records.
fn refuse_loss(topic: &Topic, theirs: &[LogEnds], statuses: &Statuses) -> Result<(), AdminError> {
    let name = &topic.name;
    for (index, ends) in (0..).zip(theirs) {
        if let Some(doubt) = &ends.doubt {
            return Err(in_doubt(topic, index as usize, doubt));
        }
        let ours = statuses.get(name, index).and_then(|it| it.failover_offset);
        if ends.open_producer.is_some() || ends.end.0 > ours.map_or(0, |offset| offset.0) {
            let message = format!(
                "{name}-{index} was failed over before it had drained, so the source has records \
                 or an open transaction that this side lacks. The topic is writable here and closed \
                 there. `doppel mirror start` on the source fails it back, and keeps those records \
                 under diverged/"
            );
            return Err(refuse(InvalidRequest, message));
        }
    }
    Ok(())
}
