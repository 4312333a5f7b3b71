//! What a group sees of its coordinator, and what it asks of it.

use std::rc::Rc;

use bytes::Bytes;
use doppel_cluster::{GroupSettings, Image, Rights, SessionTimes};
use doppel_runtime::limits::GROUP_BYTES;
use futures::channel::oneshot::Sender;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{JoinGroupResponse, SyncGroupResponse};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::key::Key;
use super::offsets::OffsetIndex;
use super::timers::{Timer, Timers};
use crate::{Entry, Producer, Write};

/// A batch takes the records of further groups until it is this large.
const WRITE_BYTES: usize = 1 << 20;

/// The name of a group, member, topic or protocol. It never keeps a request's buffer alive.
pub(super) type Id = Rc<str>;

pub(super) fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

/// As Java trims a string.
pub(super) fn is_blank(text: &str) -> bool {
    text.chars().all(|letter| letter <= ' ')
}

/// Who sent a request.
#[derive(Clone, Debug)]
pub struct Client {
    pub id: String,
    pub host: String,
    pub rights: Rights,
    /// Of the request.
    pub version: i16,
}

/// The response to a request that may have had to wait for the rest of its group.
pub enum Answer {
    Join(Sender<JoinGroupResponse>, JoinGroupResponse),
    Sync(Sender<SyncGroupResponse>, SyncGroupResponse),
}

impl Answer {
    /// The client may have gone, and then its session will run out.
    pub fn send(self) {
        match self {
            Self::Join(reply, response) => drop(reply.send(response)),
            Self::Sync(reply, response) => drop(reply.send(response)),
        }
    }

    /// A member keeps its ID, so that it joins again as itself.
    pub fn refuse(self, code: ResponseError) {
        let refusal = match self {
            Self::Join(reply, response) => {
                let refusal = JoinGroupResponse::default().with_member_id(response.member_id);
                Self::Join(reply, refusal.with_error_code(code.code()))
            }
            Self::Sync(reply, _) => {
                let refusal = SyncGroupResponse::default();
                Self::Sync(reply, refusal.with_error_code(code.code()))
            }
        };
        refusal.send();
    }
}

pub(super) struct Context {
    pub now_ms: i64,
    pub settings: GroupSettings,
    pub image: Image,
    /// The group that is being visited.
    pub group: Id,
    /// What the coordinator could still take when the visit began, or `None` if not even the group.
    room_bytes: Option<usize>,
    pub timers: Timers,
    pub answers: Vec<Answer>,
    pub offsets: OffsetIndex,
    /// What regular expressions have cost in this step, in topic names matched.
    pub regex_work: usize,
    writes: Vec<Write>,
    /// The last of the writes, while it may grow.
    open: Vec<Entry>,
    open_bytes: usize,
    rng: fastrand::Rng,
}

impl Context {
    pub fn new(settings: GroupSettings, image: Image, seed: u64) -> Self {
        Self {
            now_ms: 0,
            settings,
            image,
            group: Id::default(),
            room_bytes: None,
            timers: Timers::default(),
            answers: Vec::new(),
            offsets: OffsetIndex::default(),
            regex_work: 0,
            writes: Vec::new(),
            open: Vec::new(),
            open_bytes: 0,
            rng: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn enter(&mut self, group: Id, room_bytes: Option<usize>) {
        (self.group, self.room_bytes) = (group, room_bytes);
        self.allow_new_batch();
    }

    pub fn fits(&self, growth: usize) -> bool {
        self.room_bytes.is_some_and(|room| growth <= room)
    }

    /// Whether a group whose members weigh `bytes` may swap a part of them for another.
    pub fn has_room(&self, bytes: usize, old_part: usize, new_part: usize) -> bool {
        let growth = new_part.saturating_sub(old_part);
        growth == 0 || (self.fits(growth) && bytes + growth <= GROUP_BYTES)
    }

    pub fn write(&mut self, key: Key, value: Bytes) {
        self.push(key, Some(value));
    }

    pub fn delete(&mut self, key: Key) {
        self.push(key, None);
    }

    fn push(&mut self, key: Key, value: Option<Bytes>) {
        let key = key.encode(&self.group);
        self.open_bytes += key.len() + value.as_ref().map_or(0, Bytes::len);
        self.open.push(Entry { key, value });
    }

    /// Marks a point at which a crash may part the records.
    pub fn allow_new_batch(&mut self) {
        if self.open_bytes >= WRITE_BYTES {
            self.end_batch(None);
        }
    }

    pub fn end_batch(&mut self, transaction: Option<Producer>) {
        self.open_bytes = 0;
        if !self.open.is_empty() {
            self.writes.push(Write {
                entries: std::mem::take(&mut self.open),
                transaction,
            });
        }
    }

    pub fn take_writes(&mut self) -> Vec<Write> {
        self.end_batch(None);
        std::mem::take(&mut self.writes)
    }

    /// Replaces the timer if it is set. It never runs in the step that sets it.
    pub fn schedule(&mut self, timer: Timer, delay_ms: i32) {
        let due_ms = self.now_ms + i64::from(delay_ms.max(1));
        self.timers.set(&self.group, timer, due_ms);
    }

    pub fn schedule_if_absent(&mut self, timer: Timer, delay_ms: i32) {
        if !self.timers.is_set(&self.group, timer.clone()) {
            self.schedule(timer, delay_ms);
        }
    }

    pub fn cancel(&mut self, timer: Timer) {
        self.timers.cancel(&self.group, timer);
    }

    pub fn cancel_all(&mut self) {
        self.timers.cancel_all(&self.group);
    }

    pub fn answer_join(&mut self, reply: Sender<JoinGroupResponse>, response: JoinGroupResponse) {
        self.answers.push(Answer::Join(reply, response));
    }

    pub fn refuse_join(
        &mut self,
        reply: Sender<JoinGroupResponse>,
        code: ResponseError,
        member: &str,
    ) {
        let response = JoinGroupResponse::default()
            .with_error_code(code.code())
            .with_member_id(text(member));
        self.answer_join(reply, response);
    }

    pub fn answer_sync(&mut self, reply: Sender<SyncGroupResponse>, response: SyncGroupResponse) {
        self.answers.push(Answer::Sync(reply, response));
    }

    pub fn refuse_sync(&mut self, reply: Sender<SyncGroupResponse>, code: ResponseError) {
        let response = SyncGroupResponse::default().with_error_code(code.code());
        self.answer_sync(reply, response);
    }

    pub fn random_uuid(&mut self) -> Uuid {
        uuid::Builder::from_random_bytes(self.rng.u128(..).to_be_bytes()).into_uuid()
    }

    pub fn consumer_session(&self) -> SessionTimes {
        (self.image.group_overrides(&self.group)).consumer_session(&self.settings)
    }

    pub fn share_session(&self) -> SessionTimes {
        (self.image.group_overrides(&self.group)).share_session(&self.settings)
    }
}
