//! `reverse`, on the destination. A task takes the steps, so that the source is not left closed when
//! the command ends.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use doppel_cluster::Topic;
use doppel_net::admin::{
    AdminError, CancelReverse, HandOverAction, ObstacleKind, Refusal, ReverseMirror, ReverseStep,
    Reversed, Role, TopicsChanged,
};
use doppel_runtime::{Network, TokioNetwork};
use kafka_protocol::ResponseError::{self, BrokerNotAvailable, KafkaStorageError};
use tokio::sync::Mutex;

use super::drain::names_of;
use super::obstacles::{Obstacles, some_of};
use super::plan::Plan;
use crate::control::{ControlHost, MirrorControl, refuse};

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// A mirror has one `reverse` at a time.
#[derive(Default)]
pub(super) struct Seat {
    /// Held for a plan, a step or a cancellation. So no stop comes between a cancellation's look at
    /// the topics and its reopening of the source.
    turn: Mutex<()>,
    latest: RefCell<Option<Rc<Reversal>>>,
}

struct Reversal {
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
        let seat = self.seat(&request.name)?;
        let same = seat.latest().filter(|it| it.topics == request.topics);
        if let Some(reversal) = same.filter(|_| request.follow && !request.dry_run) {
            return reversal.standing.borrow().clone();
        }

        let _turn = seat.turn.lock().await;
        let is_another = |it: Rc<Reversal>| it.is_under_way() && it.topics != request.topics;
        if seat.latest().is_some_and(is_another) {
            let message = format!(
                "mirror '{0}' is being reversed with other --topics; wait for that, or end it with \
                 `doppel mirror reverse {0} --cancel`",
                request.name
            );
            return Err(refuse(ResponseError::InvalidRequest, message));
        }
        let (plan, reversed) = self.plan_reverse(&request).await?;
        if !request.dry_run {
            // The new request may have the address that the old one lacked.
            seat.end("another `reverse` has taken over");
            let reversal = Rc::new(Reversal {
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
        let (mirror, covered) = (self.mirror(name)?, self.covered(name, None)?);
        let can_be_undone = |reversal: Rc<Reversal>| {
            let standing = reversal.standing.borrow();
            matches!(&*standing, Ok(it) if it.step < ReverseStep::Stopping)
        };
        // Even with the source away, this side must not go on to become writable.
        if seat.latest().is_some_and(can_be_undone) {
            seat.end("the reverse was cancelled");
        }

        let mut source = None;
        let look = HandOverAction::Look;
        let seen = self.ask_source(&mirror, &mut source, &covered.topics, look);
        let seen = seen.await?;
        let closed = covered.topics.iter().zip(&seen.roles);
        let closed = closed.filter(|(_, role)| matches!(role, Role::Closed(_)));
        let (undone, stopped): (Vec<_>, Vec<_>) = closed
            .map(|(topic, _)| topic.clone())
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

    fn seat(&self, mirror: &str) -> Result<Rc<Seat>, AdminError> {
        self.mirror(mirror)?;
        let (image, mut seats) = (self.host.image(), self.swaps.seats.borrow_mut());
        seats.retain(|name, _| image.mirror(name).is_some());
        Ok(seats.entry(mirror.to_owned()).or_default().clone())
    }

    async fn take_steps(self: Rc<Self>, seat: Rc<Seat>, reversal: Rc<Reversal>, mut plan: Plan) {
        let mut pause = FIRST_PAUSE;
        loop {
            let turn = seat.turn.lock().await;
            let standing = reversal.standing.borrow().clone();
            let Some(mut reversed) = standing.ok().filter(|it| it.step != ReverseStep::Done) else {
                return;
            };
            let (before, name) = (reversed.step, plan.mirror.clone());
            let found = match self.take_step(&mut plan, &mut reversed).await {
                Ok(found) => found,
                Err(error) if is_passing(&error) => {
                    Obstacles::one(ObstacleKind::Source, "the step is being tried again", error)
                }
                Err(error) => {
                    tracing::warn!("mirror {name} cannot be reversed: {error}");
                    *reversal.standing.borrow_mut() = Err(error);
                    return;
                }
            };
            if reversed.step != before {
                tracing::info!("mirror {name}: reverse has reached {:?}", reversed.step);
                pause = FIRST_PAUSE;
            }
            reversed.obstacles = found.into_list();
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

/// One of the clusters cannot reach the other, or cannot write.
fn is_passing(error: &AdminError) -> bool {
    [BrokerNotAvailable.code(), KafkaStorageError.code()].contains(&error.code)
}
