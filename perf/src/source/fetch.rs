//! Answers Fetch as Kafka does: within the limits asked, after a wait, and with a session.

use std::sync::atomic::Ordering;
use std::thread;
use std::time::{Duration, Instant};

use doppel_net::{FetchReply, PartitionReply, TopicReply};
use doppel_runtime::{Offset, TopicId};
use hashlink::LinkedHashMap;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{FetchRequest, TopicName};

use super::Shared;

/// Kafka's default for a broker's `fetch.max.bytes`.
const RESPONSE_BYTES: usize = 55 * 1024 * 1024;
/// How often a waiting Fetch looks whether a topic that is held back has been released.
const RELEASE_POLL: Duration = Duration::from_millis(1);

/// A connection's fetch session. Without one, 10,000 idle partitions would not be idle.
#[derive(Default)]
pub struct Session {
    id: i32,
    next_epoch: i32,
    /// In the order of serving.
    partitions: LinkedHashMap<Key, Wanted>,
}

type Key = (TopicName, TopicId, i32);

struct Wanted {
    /// The topic's place in [`Shared::topics`], if the partition exists.
    topic: Option<usize>,
    offset: i64,
    max_bytes: usize,
    /// The high watermark that the client knows.
    told: Option<Offset>,
}

impl Session {
    pub fn fetch(&mut self, request: &FetchRequest, shared: &Shared) -> FetchReply {
        let began = Instant::now();
        shared.first_fetch.get_or_init(|| began);
        if let Err(error) = self.take_in(request, shared) {
            return FetchReply {
                error_code: error.code(),
                ..FetchReply::default()
            };
        }
        let deadline = began + Duration::from_millis(request.max_wait_ms.max(0) as u64);
        let budget = (request.max_bytes.max(0) as usize).min(RESPONSE_BYTES);
        loop {
            let counts = shared.batch_counts();
            let (answers, bytes) = self.read(shared, &counts, budget);
            let failed = answers.iter().any(|(_, answer)| answer.error_code != 0);
            let enough = failed || bytes as i64 >= request.min_bytes.into();
            if enough || !wait_for_more(shared, &counts, deadline) {
                (shared.served_bytes).fetch_add(bytes as u64, Ordering::Relaxed);
                return self.reply(answers);
            }
        }
    }

    fn take_in(&mut self, request: &FetchRequest, shared: &Shared) -> Result<(), ResponseError> {
        match request.session_epoch {
            ..0 => *self = Self::default(),
            0 => (*self, self.id) = (Self::default(), fastrand::i32(1..)),
            _ if request.session_id != self.id => {
                return Err(ResponseError::FetchSessionIdNotFound);
            }
            epoch if epoch != self.next_epoch => {
                return Err(ResponseError::InvalidFetchSessionEpoch);
            }
            _ => {}
        }
        self.next_epoch = self.next_epoch.checked_add(1).unwrap_or(1);
        for topic in &request.topics {
            let id = TopicId(topic.topic_id);
            for asked in &topic.partitions {
                let key = (topic.topic.clone(), id, asked.partition);
                let wanted = Wanted {
                    topic: shared.place_of(&topic.topic, id, asked.partition),
                    offset: asked.fetch_offset,
                    max_bytes: asked.partition_max_bytes.max(0) as usize,
                    told: self.partitions.get(&key).and_then(|known| known.told),
                };
                self.partitions.replace(key, wanted);
            }
        }
        for topic in &request.forgotten_topics_data {
            for &index in &topic.partitions {
                (self.partitions).remove(&(topic.topic.clone(), TopicId(topic.topic_id), index));
            }
        }
        Ok(())
    }

    /// The partitions that have news, with whole batches, and the size of those.
    fn read(
        &self,
        shared: &Shared,
        counts: &[u64],
        budget: usize,
    ) -> (Vec<(Key, PartitionReply)>, usize) {
        let (mut answers, mut bytes) = (Vec::new(), 0);
        for (key, wanted) in &self.partitions {
            let mut answer = PartitionReply {
                index: key.2,
                ..PartitionReply::default()
            };
            let Some(place) = wanted.topic else {
                answer.error_code = ResponseError::UnknownTopicOrPartition.code();
                answers.push((key.clone(), answer));
                continue;
            };
            let topic = &shared.topics[place];
            let batches = topic.batches_in(answer.index, counts[place]);
            let end = Offset(batches * topic.records_per_batch);
            (answer.high_watermark, answer.last_stable_offset) = (end, end);
            if (0..=end.0).contains(&wanted.offset) {
                let room = budget.saturating_sub(bytes).min(wanted.max_bytes);
                // The response's first batch goes whatever the limits say.
                let fitting = (room / topic.batch_bytes).max(usize::from(bytes == 0));
                for number in (wanted.offset / topic.records_per_batch..batches).take(fitting) {
                    answer.records.extend(topic.batch(answer.index, number));
                    bytes += topic.batch_bytes;
                }
            } else {
                answer.error_code = ResponseError::OffsetOutOfRange.code();
            }
            if answer.error_code != 0 || !answer.records.is_empty() || wanted.told != Some(end) {
                answers.push((key.clone(), answer));
            }
        }
        (answers, bytes)
    }

    fn reply(&mut self, answers: Vec<(Key, PartitionReply)>) -> FetchReply {
        let mut topics = Vec::<TopicReply>::new();
        for (key, answer) in answers {
            // Those that were served go last, so that none starves.
            let wanted = match answer.records.is_empty() {
                true => self.partitions.get_mut(&key),
                false => self.partitions.to_back(&key),
            };
            wanted.expect("it was read from there").told = Some(answer.high_watermark);
            let (name, id, _) = key;
            match topics.last_mut() {
                Some(last) if last.id == id && last.name == **name => last.partitions.push(answer),
                _ => topics.push(TopicReply {
                    name: name.to_string(),
                    id,
                    partitions: vec![answer],
                }),
            }
        }
        FetchReply {
            session_id: self.id,
            topics,
            ..FetchReply::default()
        }
    }
}

/// Waits until some topic has more batches than `counts` says. False if the wait ends first.
fn wait_for_more(shared: &Shared, counts: &[u64], deadline: Instant) -> bool {
    loop {
        let now = Instant::now();
        if now >= deadline || shared.stopping.load(Ordering::SeqCst) {
            return false;
        }
        let growing = shared.topics.iter().zip(counts);
        let next = growing.filter_map(|(topic, &count)| {
            let schedule = (topic.schedule.as_ref()).filter(|_| count < topic.total_batches())?;
            Some(schedule.due(count).unwrap_or(now + RELEASE_POLL))
        });
        match next.fold(deadline, Instant::min) {
            next if next <= now => return true,
            next => thread::park_timeout(next - now),
        }
    }
}
