//! Has damaged logs mended, one at a time, and tries again for as long as any damage is left.

use std::rc::Rc;
use std::time::{Duration, Instant};

use doppel_replica::Partition;
use doppel_replica::fetcher::backoff;
use doppel_runtime::{Network, PartitionId, ShardNetwork};
use doppel_storage::{Damage, Log, Mended, Past, Replacement, StorageError};

use crate::shard::Shard;

const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
/// Between two reports of one log's damage.
const REPORT_INTERVAL: Duration = Duration::from_secs(3600);
/// The places of one log in one attempt, after which other logs have their turn.
const PLACES_AT_ONCE: usize = 16;
/// A replica that its leader could replace is set aside after this many failures, since that may only have
/// been starting.
const FAILURES_BEFORE_SETTING_ASIDE: u32 = 3;
const LOST_AGAIN: &str = "it was mended, and recovery has found the same damage again";

#[derive(Clone, Copy, Default)]
pub(super) struct Retry {
    /// `None` means now.
    at: Option<Instant>,
    failures: u32,
    reported_at: Option<Instant>,
}

impl Retry {
    pub(super) fn hasten(&mut self) {
        self.at = None;
    }
}

enum Attempt {
    NothingLeft,
    Progress,
    Busy,
    /// With what is damaged, and why it stays so.
    Failed(String),
}

impl Shard {
    pub(super) async fn repair_logs(self: &Rc<Self>) {
        let scrubber = &self.scrubber;
        loop {
            let first = (scrubber.troubled.borrow().iter())
                .map(|(&id, retry)| (retry.at, id))
                .min();
            let wait = |at: Instant| at.checked_duration_since(Instant::now());
            match first.map(|(at, id)| (at.and_then(wait), id)) {
                None => scrubber.on_trouble.next().await,
                Some((Some(wait), _)) => {
                    ShardNetwork::timeout(wait, scrubber.on_trouble.next()).await;
                }
                // It is large and rare.
                Some((None, id)) => Box::pin(self.attempt_repair(id)).await,
            }
        }
    }

    async fn attempt_repair(self: &Rc<Self>, id: PartitionId) {
        let troubled = &self.scrubber.troubled;
        let mut retry = troubled.borrow()[&id];
        // So that it shows whether anyone asks for another attempt meanwhile.
        retry.at = Some(Instant::now());
        troubled.borrow_mut().insert(id, retry);
        let attempt = match self.replica(id) {
            Ok(partition) => match partition.log() {
                Ok(log) => self.repair_online(&partition, log, retry.failures).await,
                Err(error) => {
                    self.repair_offline(&partition, &error, retry.failures)
                        .await
                }
            },
            Err(_) => Attempt::NothingLeft,
        };
        let is_hastened = troubled.borrow()[&id].at.is_none();
        let pause = match attempt {
            Attempt::NothingLeft if !is_hastened => {
                troubled.borrow_mut().remove(&id);
                return;
            }
            Attempt::NothingLeft | Attempt::Progress => {
                retry = Retry::default();
                Duration::ZERO
            }
            Attempt::Busy => FIRST_BACKOFF,
            Attempt::Failed(report) => {
                if (retry.reported_at).is_none_or(|at| at.elapsed() >= REPORT_INTERVAL) {
                    retry.reported_at = Some(Instant::now());
                    tracing::error!("{report}");
                }
                retry.failures = retry.failures.saturating_add(1);
                match is_hastened {
                    true => FIRST_BACKOFF,
                    false => backoff(FIRST_BACKOFF, LONGEST_BACKOFF, retry.failures),
                }
            }
        };
        retry.at = Some(Instant::now() + pause);
        troubled.borrow_mut().insert(id, retry);
    }

    async fn repair_online(
        &self,
        partition: &Rc<Partition>,
        log: &Rc<Log>,
        failures: u32,
    ) -> Attempt {
        let all = log.damage();
        // Those that cannot be repaired must not keep the later ones waiting.
        let first = (failures as usize * PLACES_AT_ONCE) % all.len().max(1);
        let some = all[first..]
            .iter()
            .chain(&all[..first])
            .take(PLACES_AT_ONCE);
        let mut attempt = Attempt::NothingLeft;
        for damage in some {
            attempt = match (self.mend_place(partition, damage).await, attempt) {
                (Ok(Mended::Written | Mended::Confirmed), _) | (_, Attempt::Progress) => {
                    Attempt::Progress
                }
                (_, failed @ Attempt::Failed(_)) => failed,
                (Ok(Mended::NotNow), _) => Attempt::Busy,
                (Err(cause), _) => {
                    let what = match all.len() - 1 {
                        0 => log.describe(damage),
                        others => format!("{} (and {others} more places)", log.describe(damage)),
                    };
                    Attempt::Failed(format!(
                        "{what}. It cannot be repaired now, and will be tried again: {cause}. {}",
                        remedy(partition, damage)
                    ))
                }
            };
        }
        attempt
    }

    async fn mend_place(
        &self,
        partition: &Rc<Partition>,
        damage: &Damage,
    ) -> Result<Mended, String> {
        let Some(log) = self.log_to_clean(partition) else {
            return Ok(Mended::NotNow);
        };
        let Some(repair) = log.plan_repair(damage).await.map_err(|it| it.to_string())? else {
            return Ok(Mended::NotNow);
        };
        let (replacement, copy) = self.find_replacement(partition.id, &repair).await?;
        let Some(log) = self.log_to_clean(partition) else {
            return Ok(Mended::NotNow);
        };
        let mended = log.mend(&replacement).await.map_err(|it| it.to_string())?;
        match mended {
            Mended::Written => self.note_repair(&replacement, copy),
            Mended::Confirmed => {
                tracing::info!("{} are sound: {copy} has the same", replacement.describe());
            }
            Mended::NotNow => {}
        }
        Ok(mended)
    }

    fn note_repair(&self, replacement: &Replacement<'_>, copy: impl std::fmt::Display) {
        self.scrubber.count(|figures| figures.repairs += 1);
        let what = replacement.describe();
        tracing::warn!("{what} have been repaired from {copy}; check the disk");
    }

    async fn repair_offline(
        self: &Rc<Self>,
        partition: &Rc<Partition>,
        error: &StorageError,
        failures: u32,
    ) -> Attempt {
        let id = partition.id;
        if !self.damaged.borrow().contains(&id) {
            return Attempt::NothingLeft;
        }
        let store = &self.stores[self.node.place(id).folder];
        let may_fetch_again = || {
            let image = self.image();
            (image.topic_by_id(id.topic)).is_some_and(|topic| self.may_fetch_again(id, topic))
        };
        let had_a_leader = may_fetch_again();
        let repair = store.plan_repair(error).await;
        let found = match &repair {
            Ok(Some(repair)) => self.find_replacement(id, repair).await,
            Ok(None) => Err("nothing is left to prove another copy's batches by".to_owned()),
            Err(error) => Err(error.to_string()),
        };

        // No delta removes the log, or opens another of its name, while this is held.
        let has_closed = self.opening.lock().await;
        let image = self.image();
        let is_here = || {
            let is_open = self.replica(id).is_ok_and(|it| Rc::ptr_eq(&it, partition));
            is_open && self.node.placement.load().of(id).is_some() && !*has_closed
        };
        let Some(topic) = image.topic_by_id(id.topic).filter(|_| is_here()) else {
            return Attempt::NothingLeft;
        };
        let config = self.log_config(&image, topic);
        let failed = |cause: &str| {
            let name = format!("{}-{}", topic.name, id.index);
            Attempt::Failed(format!(
                "{name} cannot be repaired now, and will be tried again: {cause}. It is offline: {error}"
            ))
        };
        let is_hopeless =
            matches!(repair, Ok(None)) || failures + 1 >= FAILURES_BEFORE_SETTING_ASIDE;
        let is_given_up = || is_hopeless && had_a_leader && may_fetch_again();
        let (reopened, attempt) =
            match found.and_then(|it| store.check().map(|()| it).map_err(|it| it.to_string())) {
                Ok((replacement, copy)) => {
                    let attempt = match store.mend(&replacement).await {
                        Ok(()) => {
                            self.note_repair(&replacement, copy);
                            Attempt::Progress
                        }
                        Err(error) => failed(&error.to_string()),
                    };
                    if !is_here() {
                        return Attempt::NothingLeft;
                    }
                    let reopened = self.open(id, topic, config, Past::Stored).await;
                    let is_damaged = matches!(reopened.log(), Err(StorageError::Damaged { .. }));
                    let attempt = match (attempt, reopened.log()) {
                        (Attempt::Progress, Err(now)) if now == *error => failed(LOST_AGAIN),
                        (attempt, _) => attempt,
                    };
                    if is_damaged && matches!(attempt, Attempt::Failed(_)) && is_given_up() {
                        let empty = self.set_aside(partition, topic, config).await;
                        (empty, Attempt::NothingLeft)
                    } else {
                        self.close_replica(partition);
                        self.damaged.borrow_mut().extend(is_damaged.then_some(id));
                        (reopened, attempt)
                    }
                }
                Err(_) if is_given_up() => (
                    self.set_aside(partition, topic, config).await,
                    Attempt::NothingLeft,
                ),
                Err(cause) => return failed(&cause),
            };
        self.keep(&reopened);
        self.review_role(&reopened);
        attempt
    }
}

fn remedy(partition: &Partition, damage: &Damage) -> String {
    let (topic, index, end) = (&partition.topic, partition.id.index, damage.offsets.end);
    match damage.is_withheld {
        true => format!(
            "Until then, reads of those offsets fail. Bring a copy back, or restore the file from a backup \
             while the node is down. To do without the records, move the consumers of {topic}-{index} to \
             offset {end}"
        ),
        false => "The records are sound, and are served".to_owned(),
    }
}
