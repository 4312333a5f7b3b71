//! What groups of both types share: offsets, listing, describing and deleting.

use serde_json::{Value, json};

use super::{Done, Move, Player, classic, consumer, number};

pub const MOVES: &[Move] = &[
    (5, |it| it.commit_offsets()),
    (4, |it| it.fetch_offsets()),
    (2, |it| it.delete_offsets()),
    (2, |it| it.list_groups()),
    (2, |it| it.describe_groups()),
    (1, |it| it.describe_consumer_groups()),
    (1, |it| it.delete_groups()),
];

/// It has members of one type at a time.
#[derive(Clone, Default)]
pub struct Group {
    pub name: String,
    /// The leader first.
    pub classic: Vec<classic::Member>,
    pub generation: i64,
    pub consumers: Vec<consumer::Member>,
}

impl Group {
    pub fn all(prefix: &str) -> Vec<Self> {
        let groups = ["f", "g", "h"].map(|name| Self {
            name: format!("{prefix}{name}"),
            ..Self::default()
        });
        groups.into()
    }
}

impl Player<'_> {
    pub(super) fn group_id(&self, group: usize) -> Value {
        let name = self.groups[group].name.as_str();
        self.dice.mostly(name, json!(["", self.named("unknown")]))
    }

    fn any_group_id(&self) -> Value {
        self.group_id(self.dice.below(self.groups.len()))
    }

    /// How a member of the group, or an outsider, names itself. Now and then one field is wrong.
    pub(super) fn membership(&self, index: usize) -> Value {
        let (dice, group) = (&self.dice, &self.groups[index]);
        let classic = group
            .classic
            .iter()
            .map(|it| (&it.id, &it.instance, group.generation));
        let consumers = group
            .consumers
            .iter()
            .map(|it| (&it.id, &it.instance, it.epoch));
        let (outsider, members) = (json!(""), Vec::from_iter(classic.chain(consumers)));
        let (id, instance, epoch) = match members.is_empty() || dice.one_in(8) {
            true => (&outsider, &Value::Null, -1),
            false => dice.pick(&members),
        };
        json!({
            "GroupId": self.group_id(index),
            "MemberId": dice.mostly(id.clone(), json!(["", "stranger"])),
            "GroupInstanceId": dice.mostly(instance.clone(), json!([null, "i", "j"])),
            "GenerationId": dice.mostly(epoch, json!([epoch - 1, epoch + 1, -1, 0])),
        })
    }

    pub(super) fn committer(&self) -> Value {
        self.membership(self.dice.below(self.groups.len()))
    }

    /// Only a member's metadata may be too long. An outsider's would leave Kafka with a group that
    /// it has not stored, and that it lists only after some later write.
    pub(super) fn offsets_to_commit(&self, epoch: &Value) -> Value {
        let (dice, longest) = (&self.dice, 4096 + usize::from(number(epoch) > 0));
        dice.some(|| {
            let topic = self.topic();
            let partitions = dice.some(|| {
                let metadata = dice.any(json!([null, "", "note"]));
                json!({
                    "PartitionIndex": self.partition(&topic),
                    "CommittedOffset": dice.mostly(dice.up_to(50), json!([-1, -7, i64::MAX])),
                    "CommittedLeaderEpoch": dice.mostly(dice.pick(&[-1, 0]), json!([9, -7])),
                    "CommittedMetadata": dice.mostly(metadata, json!(["m".repeat(longest)])),
                })
            });
            json!({ "Name": topic.name, "Partitions": partitions })
        })
    }

    fn commit_offsets(&mut self) -> Done {
        self.commit_offsets_to(self.dice.below(self.groups.len()))
    }

    pub(super) fn commit_offsets_to(&mut self, group: usize) -> Done {
        let mut request = self.membership(group);
        let epoch = request.as_object_mut().unwrap().remove("GenerationId");
        request["GenerationIdOrMemberEpoch"] = epoch.into();
        request["RetentionTimeMs"] = json!(self.dice.pick(&[-1, 86_400_000]));
        request["Topics"] = self.offsets_to_commit(&request["GenerationIdOrMemberEpoch"]);
        self.tell("OffsetCommit", request)
    }

    pub(super) fn fetch_offsets(&mut self) -> Done {
        let dice = &self.dice;
        let topics = || dice.or_null(2, self.partitions("Name", "PartitionIndexes"));
        let groups = dice.some(|| {
            let (who, as_member) = (self.committer(), dice.one_in(3));
            json!({
                "GroupId": who["GroupId"],
                "MemberId": as_member.then_some(&who["MemberId"]),
                "MemberEpoch": if as_member { number(&who["GenerationId"]) } else { -1 },
                "Topics": topics(),
            })
        });
        let request = json!({
            "GroupId": self.any_group_id(),
            "Topics": topics(),
            "Groups": groups,
            "RequireStable": dice.flip(),
        });
        self.tell("OffsetFetch", request)
    }

    fn delete_offsets(&mut self) -> Done {
        let topics = self.dice.some(|| {
            let topic = self.topic();
            let partition = || json!({ "PartitionIndex": self.partition(&topic) });
            json!({ "Name": topic.name, "Partitions": self.dice.some(partition) })
        });
        let request = json!({ "GroupId": self.any_group_id(), "Topics": topics });
        self.tell("OffsetDelete", request)
    }

    pub(super) fn list_groups(&mut self) -> Done {
        let dice = &self.dice;
        let filter = |all: &[&str]| dice.one_in(3).then(|| dice.some(|| json!(dice.pick(all))));
        let states = [
            "Stable",
            "empty",
            "PreparingRebalance",
            "Reconciling",
            " Empty ",
            "odd",
        ];
        let request = json!({
            "StatesFilter": filter(&states),
            "TypesFilter": filter(&["classic", "Consumer", "share", "odd"]),
        });
        self.tell("ListGroups", request)
    }

    pub(super) fn describe_groups(&mut self) -> Done {
        let groups = self.dice.some(|| self.any_group_id());
        let request = json!({ "Groups": groups, "IncludeAuthorizedOperations": self.dice.flip() });
        self.tell("DescribeGroups", request)
    }

    pub(super) fn describe_consumer_groups(&mut self) -> Done {
        let ids = self.dice.some(|| self.any_group_id());
        let request = json!({ "GroupIds": ids, "IncludeAuthorizedOperations": self.dice.flip() });
        self.tell("ConsumerGroupDescribe", request)
    }

    fn delete_groups(&mut self) -> Done {
        let names = self.dice.some(|| self.any_group_id());
        self.tell("DeleteGroups", json!({ "GroupsNames": names }))
    }
}
