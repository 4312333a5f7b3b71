//! `reverse`, on the destination. A task takes the steps, so that the source is not left closed when
//! the command ends. A lone node keeps it here, in memory, and a cluster as `stored` has it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use doppel_cluster::Topic;
use doppel_net::admin::{
    AdminError, CancelReverse, HandOverAction, ObstacleKind, Refusal, ReverseMirror, ReverseStep,
    Reversed, Role, TopicsChanged,
};
use doppel_runtime::{Network, TokioNetwork};
use kafka_protocol::ResponseError::{
    self, BrokerNotAvailable, KafkaStorageError, NotLeaderOrFollower, RequestTimedOut,
};
use tokio::sync::Mutex;

use super::drain::names_of;
use super::obstacles::{Obstacles, some_of};
use super::plan::Plan;
use super::stored::under_way;
use crate::control::{ControlHost, MirrorControl, refuse};

pub(super) const CANCELLED: &str = "the reverse was cancelled";
pub(super) const FIRST_PAUSE: Duration = Duration::from_millis(10);
pub(super) const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// A mirror has one `reverse` at a time.
#[derive(Default)]
pub(super) struct Seat {
    /// Held for a lone node's plan, step or cancellation. So no stop comes between a cancellation's look at
    /// the topics and its reopening of the source.
    turn: Mutex<()>,
    latest: RefCell<Option<Rc<Reversal>>>,
    /// Whether a task is taking the steps of a stored one.
    pub(super) has_task: Cell<bool>,
}

struct Reversal {
    /// If it is stored.
    ticket: Option<u64>,
    /// As the request had them.
    topics: Option<String>,
    standing: RefCell<Result<Reversed, AdminError>>,
}

impl Reversal {
    fn is_under_way(&self) -> bool {
        let standing = self.standing.borrow();
        matches!(&*standing, Ok(reversed) if reversed.step != ReverseStep::Done)
    }
}

impl Seat {
    fn latest(&self) -> Option<Rc<Reversal>> {
        self.latest.borrow().clone()
    }

    pub(super) fn show(
        &self,
        ticket: u64,
        topics: Option<String>,
        standing: Result<Reversed, AdminError>,
    ) {
        self.latest.replace(Some(Rc::new(Reversal {
            ticket: Some(ticket),
            topics,
            standing: RefCell::new(standing),
        })));
    }

    /// Ends the task of a stored one. Unless that is over, only another node knows how it stands.
    pub(super) fn leave(&self) {
        self.has_task.set(false);
        self.latest.borrow_mut().take_if(|it| it.is_under_way());
    }

    /// Its task ends at its next turn.
    fn end(&self, reason: &str) {
        if let Some(reversal) = self.latest().filter(|it| it.is_under_way()) {
            let error = refuse(ResponseError::InvalidRequest, reason);
            *reversal.standing.borrow_mut() = Err(error);
        }
    }
}

impl<H: ControlHost> MirrorControl<H> {
    pub async fn reverse(self: &Rc<Self>, request: ReverseMirror) -> Result<Reversed, AdminError> {
        let mirror = self.mirror(&request.name)?;
        if self.stores_reversals(&mirror) {
            return self.reverse_stored(&mirror, request).await;
        }
        let seat = self.seat(&request.name)?;
        let same = seat.latest().filter(|it| it.topics == request.topics);
        if let Some(reversal) = same.filter(|_| request.follow && !request.dry_run) {
            return reversal.standing.borrow().clone();
        }

        let _turn = seat.turn.lock().await;
        let is_another = |it: Rc<Reversal>| it.is_under_way() && it.topics != request.topics;
        if seat.latest().is_some_and(is_another) {
            return Err(other_topics(&request.name));
        }
        let (plan, reversed) = self.plan_reverse(&request, !request.dry_run).await?;
        if !request.dry_run {
            // The new request may have the address that the old one lacked.
            seat.end("another `reverse` has taken over");
            let reversal = Rc::new(Reversal {
                ticket: None,
                topics: request.topics,
                standing: RefCell::new(Ok(reversed.clone())),
            });
            seat.latest.replace(Some(reversal.clone()));
            tokio::task::spawn_local(self.clone().take_steps(seat.clone(), reversal, plan));
        }
        Ok(reversed)
    }

    pub async fn cancel_reverse(
        self: &Rc<Self>,
        request: CancelReverse,
    ) -> Result<TopicsChanged, AdminError> {
        let (seat, name) = (self.seat(&request.name)?, &request.name);
        let _turn = seat.turn.lock().await;
        let can_be_undone = |reversal: Rc<Reversal>| {
            let standing = reversal.standing.borrow();
            matches!(&*standing, Ok(it) if it.step < ReverseStep::Stopping)
        };
        // Even with the source away, this side must not go on to become writable.
        if under_way(&*self.mirror(name)?).is_some() {
            self.cancel_stored(name).await?;
        } else if seat.latest().is_some_and(can_be_undone) {
            seat.end(CANCELLED);
        }
        self.reopen_source(name).await
    }

    /// For the topics that are closed there and still mirrored here.
    pub(super) async fn reopen_source(&self, name: &str) -> Result<TopicsChanged, AdminError> {
        let (mirror, covered) = (self.mirror(name)?, self.covered(name, None)?);
        let mut source = None;
        let look = HandOverAction::Look;
        let seen = self.ask_source(&mirror, &mut source, &covered.topics, look);
        let seen = seen.await?;
        // One that is stored after this closes the topics again, which voids the ticket.
        if self.stores_reversals(&mirror)
            && seen.roles.iter().any(|it| matches!(it, Role::Closed(_)))
        {
            self.cancel_stored(name).await?;
        }
        let image = self.host.image();
        let closed = covered.topics.iter().zip(&seen.roles);
        let closed = closed.filter(|(_, role)| matches!(role, Role::Closed(_)));
        let (undone, stopped): (Vec<_>, Vec<_>) = closed
            .filter_map(|(topic, _)| image.topic_by_id(topic.id).cloned())
            .partition(|topic| topic.running_mirror().is_some());
        if !undone.is_empty() {
            let ticket = seen.ticket;
            let reopen = HandOverAction::Reopen { ticket };
            self.ask_source(&mirror, &mut source, &undone, reopen)
                .await?;
            tracing::info!("mirror {name}: the reverse is cancelled, and the source is writable");
        }
        let reason = format!(
            "it is writable here already; `doppel mirror reverse {name}` finishes the swap, or says \
             how to fail back"
        );
        let refused = names_of(&stopped).into_iter();
        let refused = refused.map(|topic| Refusal {
            topic,
            reason: reason.clone(),
        });
        Ok(TopicsChanged {
            topics: names_of(&undone),
            refused: refused.collect(),
            ..TopicsChanged::default()
        })
    }

    /// For `list` and `describe`, while a `reverse` keeps both sides from taking records.
    pub(in crate::control) fn reversal_note(&self, mirror: &str) -> Option<String> {
        let reversal = self.swaps.seats.borrow().get(mirror)?.latest()?;
        let standing = reversal.standing.borrow();
        let reversed = standing.as_ref().ok();
        let reversed = reversed.filter(|it| it.step == ReverseStep::Draining)?;
        let cause = reversed.obstacles.first();
        Some(format!(
            "a `reverse` has closed the source, and waits{}; `doppel mirror reverse {mirror} \
             --cancel` reopens it",
            cause
                .map(|it| format!(" ({})", it.message))
                .unwrap_or_default()
        ))
    }

    pub(in crate::control) fn standing_here(
        &self,
        mirror: &str,
        ticket: u64,
    ) -> Option<Result<Reversed, AdminError>> {
        let reversal = self.swaps.seats.borrow().get(mirror)?.latest()?;
        (reversal.ticket == Some(ticket)).then(|| reversal.standing.borrow().clone())
    }

    pub(super) fn seat(&self, mirror: &str) -> Result<Rc<Seat>, AdminError> {
        self.mirror(mirror)?;
        let (image, mut seats) = (self.host.image(), self.swaps.seats.borrow_mut());
        seats.retain(|name, _| image.mirror(name).is_some());
        Ok(seats.entry(mirror.to_owned()).or_default().clone())
    }

    /// What may pass becomes an obstacle.
    pub(super) async fn try_step(
        self: &Rc<Self>,
        plan: &mut Plan,
        reversed: &mut Reversed,
    ) -> Result<(), AdminError> {
        let before = reversed.step;
        let found = match self.take_step(plan, reversed).await {
            Err(error) if is_passing(&error) => {
                Obstacles::one(ObstacleKind::Source, "the step is being tried again", error)
            }
            found => found?,
        };
        if reversed.step != before {
            tracing::info!(
                "mirror {}: reverse has reached {:?}",
                plan.mirror,
                reversed.step
            );
        }
        reversed.obstacles = found.into_list();
        Ok(())
    }

    async fn take_steps(self: Rc<Self>, seat: Rc<Seat>, reversal: Rc<Reversal>, mut plan: Plan) {
        let mut pause = FIRST_PAUSE;
        loop {
            let turn = seat.turn.lock().await;
            let standing = reversal.standing.borrow().clone();
            let Some(mut reversed) = standing.ok().filter(|it| it.step != ReverseStep::Done) else {
                return;
            };
            let before = reversed.step;
            let stepped = match self.host.image().is_lone() {
                true => self.try_step(&mut plan, &mut reversed).await,
                // A cancellation through the new node would not reach this task.
                false => {
                    let message = "a node has joined the cluster meanwhile; repeat the command";
                    Err(refuse(ResponseError::InvalidRequest, message))
                }
            };
            if let Err(error) = stepped {
                tracing::warn!("mirror {} cannot be reversed: {error}", plan.mirror);
                *reversal.standing.borrow_mut() = Err(error);
                return;
            }
            if reversed.step != before {
                pause = FIRST_PAUSE;
            }
            *reversal.standing.borrow_mut() = Ok(reversed);
            drop(turn);
            TokioNetwork::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }
}

/// About those of `topics` that another cluster's `reverse` has closed here.
pub(in crate::control) fn closed_note<'a>(
    topics: impl IntoIterator<Item = &'a Arc<Topic>>,
) -> Option<String> {
    let closed = topics.into_iter().filter(|it| it.handed_to.is_some());
    let closed = Vec::from_iter(closed.map(|topic| topic.name.to_string()));
    (!closed.is_empty()).then(|| {
        format!(
            "a `reverse` on the other cluster has closed these topics here: {}; repeat it there, or \
             end it there with --cancel",
            some_of(&closed)
        )
    })
}

pub(super) fn other_topics(mirror: &str) -> AdminError {
    let message = format!(
        "mirror '{mirror}' is being reversed with other --topics; wait for that, or end it with \
         `doppel mirror reverse {mirror} --cancel`"
    );
    refuse(ResponseError::InvalidRequest, message)
}

/// One of the clusters cannot reach the other or its own controller, or cannot write.
pub(super) fn is_passing(error: &AdminError) -> bool {
    let passing = [
        BrokerNotAvailable,
        KafkaStorageError,
        NotLeaderOrFollower,
        RequestTimedOut,
    ];
    passing.iter().any(|it| it.code() == error.code)
}
