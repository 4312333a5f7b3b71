//! Producer IDs and transactions, with the old protocol and KIP-890's mixed.

use serde_json::{Value, json};

use super::super::side::entries;
use super::dice::keep_distinct;
use super::produce::Producer;
use super::{Done, Move, Player, number};

pub const MOVES: &[Move] = &[
    (3, |it| it.init_transactional()),
    (6, |it| it.as_producer(Player::add_partitions)),
    (12, |it| it.as_producer(|it, by| it.produce(Some(by)))),
    (3, |it| it.as_producer(Player::add_offsets)),
    (2, |it| {
        it.as_producer(Player::commit_offsets_in_transaction)
    }),
    (6, |it| it.as_producer(Player::end_transaction)),
    (1, |it| it.as_producer(Player::write_markers)),
    (2, |it| it.list_transactions()),
    (3, |it| it.describe_transactions()),
    (3, |it| it.describe_producers()),
    (5, |it| it.fetch()),
    (2, |it| it.list_offsets()),
    (3, |it| it.fetch_offsets()),
    (1, |it| it.delete_records()),
];

const TIMEOUT_MS: i32 = 900_000;
const UNKNOWN_PRODUCER: i64 = 1 << 40;

impl Player<'_> {
    fn as_producer(&mut self, act: fn(&mut Self, usize) -> Done) -> Done {
        let indexes = 0..self.producers.len();
        let have_id = indexes.filter(|&it| !self.producers[it].transactional_id.is_null());
        match Vec::from_iter(have_id).as_slice() {
            [] => self.init_transactional(),
            indexes => act(self, self.dice.pick(indexes)),
        }
    }

    fn transactional_id(&self) -> Value {
        let name = self.named(self.dice.pick(&["x", "y"]));
        self.dice.mostly(name, json!([""]))
    }

    fn init_transactional(&mut self) -> Done {
        if !self.sequence.advertised.contains_key("EndTxn") {
            return Ok(());
        }
        self.init_producer(self.transactional_id())
    }

    pub(super) fn init_producer(&mut self, transactional_id: Value) -> Done {
        let dice = &self.dice;
        let mut producers = self.producers.iter();
        let known = producers.position(|it| it.transactional_id == transactional_id);
        let mut request = match known.filter(|_| dice.flip()) {
            Some(known) => self.credentials(known),
            None => json!({
                "ProducerId": dice.mostly(-1, json!([UNKNOWN_PRODUCER])),
                "ProducerEpoch": dice.mostly(-1, json!([0])),
            }),
        };
        request["TransactionalId"] = transactional_id.clone();
        request["TransactionTimeoutMs"] = dice.mostly(TIMEOUT_MS, json!([0, -1, TIMEOUT_MS + 1]));
        let version = self.version("InitProducerId")?;
        let mut answer = self
            .sequence
            .call("InitProducerId", version, request.clone())?;
        // CONCURRENT_TRANSACTIONS: the open transaction had to be aborted first.
        if answer["ErrorCode"] == 51 {
            answer = self.sequence.call("InitProducerId", version, request)?;
        }
        if answer["ErrorCode"] == 0 {
            self.producers
                .retain(|it| it.transactional_id != transactional_id);
            self.producers.push(Producer {
                transactional_id,
                id: answer["ProducerId"].clone(),
                epoch: number(&answer["ProducerEpoch"]),
                ..Producer::default()
            });
        }
        Ok(())
    }

    fn credentials(&self, by: usize) -> Value {
        let (
            dice,
            Producer {
                transactional_id,
                id,
                epoch,
                ..
            },
        ) = (&self.dice, &self.producers[by]);
        let mut fields = json!({ "TransactionalId": transactional_id, "ProducerId": id, "ProducerEpoch": epoch });
        if dice.one_in(7) {
            let (field, wrong) = dice.pick(&[
                ("TransactionalId", json!(["", self.named("unknown")])),
                ("ProducerId", json!([-1, UNKNOWN_PRODUCER])),
                (
                    "ProducerEpoch",
                    json!([epoch - 1, epoch - 1, epoch + 1, -1]),
                ),
            ]);
            fields[field] = dice.any(wrong);
        }
        fields
    }

    fn add_partitions(&mut self, by: usize) -> Done {
        let mut transaction = self.credentials(by);
        transaction["Topics"] = self.partitions("Name", "Partitions");
        let mut request = json!({});
        for (field, value) in transaction.as_object().unwrap() {
            request[format!("V3AndBelow{field}")] = value.clone();
        }
        transaction["VerifyOnly"] = json!(self.dice.one_in(3));
        request["Transactions"] = json!([transaction]);
        let answer = self.call("AddPartitionsToTxn", request)?;
        let old = entries(&answer["ResultsByTopicV3AndBelow"]);
        for topic in old.chain(entries(&answer["ResultsByTransaction"][0]["TopicResults"])) {
            let name = topic["Name"].as_str().unwrap();
            let added = entries(&topic["ResultsByPartition"])
                .filter(|it| it["PartitionErrorCode"] == 0)
                .map(|it| (name.to_owned(), number(&it["PartitionIndex"])));
            self.producers[by].added.extend(added);
        }
        Ok(())
    }

    fn add_offsets(&mut self, by: usize) -> Done {
        let (mut request, committer) = (self.credentials(by), self.committer());
        request["GroupId"] = committer["GroupId"].clone();
        self.tell("AddOffsetsToTxn", request)?;
        self.commit_as(by, committer)
    }

    fn commit_offsets_in_transaction(&mut self, by: usize) -> Done {
        self.commit_as(by, self.committer())
    }

    fn commit_as(&mut self, by: usize, mut request: Value) -> Done {
        let mut credentials = self.credentials(by);
        let fields = request.as_object_mut().unwrap();
        fields.append(credentials.as_object_mut().unwrap());
        request["Topics"] = self.offsets_to_commit(&request["GenerationId"]);
        self.tell("TxnOffsetCommit", request)
    }

    fn end_transaction(&mut self, by: usize) -> Done {
        let mut request = self.credentials(by);
        request["Committed"] = json!(self.dice.flip());
        let version = self.version("EndTxn")?;
        let mut answer = self.sequence.call("EndTxn", version, request.clone())?;
        if self.dice.one_in(5) {
            request["Committed"] = json!(self.dice.flip());
            let repeated = self.sequence.call("EndTxn", version, request)?;
            if repeated["ErrorCode"] == 0 {
                answer = repeated;
            }
        }
        let producer = &mut self.producers[by];
        if answer["ErrorCode"] == 0 {
            producer.added.clear();
            if let Some(epoch) = answer["ProducerEpoch"].as_i64() {
                (producer.id, producer.epoch) = (answer["ProducerId"].clone(), epoch);
                producer.sent.clear();
            }
        }
        Ok(())
    }

    /// No epoch is above the coordinator's, or the partition would refuse its markers for ever.
    fn write_markers(&mut self, by: usize) -> Done {
        let (dice, producer) = (&self.dice, &self.producers[by]);
        let mut topics = self.partitions("Name", "PartitionIndexes");
        // Kafka never answers if a partition is named twice.
        for topic in topics.as_array_mut().unwrap() {
            keep_distinct(&mut topic["PartitionIndexes"]);
        }
        let marker = json!({
            "ProducerId": dice.mostly(producer.id.clone(), json!([UNKNOWN_PRODUCER])),
            "ProducerEpoch": producer.epoch - i64::from(dice.one_in(4)),
            "TransactionResult": dice.flip(),
            "Topics": topics,
            "CoordinatorEpoch": dice.pick(&[0, 0, -1]),
        });
        let markers = dice.mostly(json!([marker]), json!([[]]));
        self.tell("WriteTxnMarkers", json!({ "Markers": markers }))
    }

    fn list_transactions(&mut self) -> Done {
        let dice = &self.dice;
        let states = json!([
            "Ongoing",
            "Empty",
            "CompleteCommit",
            "CompleteAbort",
            "Dead",
            "ongoing"
        ]);
        let ids = self.producers.iter().map(|it| it.id.clone());
        let ids = Vec::from_iter(ids.chain([json!(UNKNOWN_PRODUCER)]));
        let patterns = json!([null, "", ".*-x", "x", "(", "["]);
        let request = json!({
            "StateFilters": dice.one_in(3).then(|| dice.some(|| dice.any(states.clone()))),
            "ProducerIdFilters": dice.one_in(3).then(|| dice.some(|| dice.pick(&ids))),
            "DurationFilter": dice.pick(&[-1, -1, -5, 86_400_000]),
            "TransactionalIdPattern": dice.any(patterns),
        });
        self.tell("ListTransactions", request)
    }

    fn describe_transactions(&mut self) -> Done {
        let ids = self.dice.some(|| self.transactional_id());
        self.tell("DescribeTransactions", json!({ "TransactionalIds": ids }))
    }

    pub(super) fn describe_producers(&mut self) -> Done {
        let topics = self.partitions("Name", "PartitionIndexes");
        self.tell("DescribeProducers", json!({ "Topics": topics }))
    }
}
