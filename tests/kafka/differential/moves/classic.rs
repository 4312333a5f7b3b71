//! Classic groups. A move that begins a rebalance sees it through, with other calls in between,
//! so a group is stable or empty between moves. Requests that wait together give the same answers
//! in whatever order they arrive.

use bytes::BufMut;
use serde_json::{Value, json};

use super::super::codec::hex;
use super::super::sequence::Sent;
use super::super::side::entries;
use super::{Done, Move, Player, number};

pub const MOVES: &[Move] = &[
    (8, |it| it.in_classic_group(Player::join)),
    (3, |it| it.in_classic_group(Player::leave)),
    (4, |it| it.heartbeat(it.dice.below(it.groups.len()))),
    (3, |it| it.sync_again()),
];

const MEMBERS: usize = 3;
pub const TIMEOUT_MS: i32 = 900_000;
const MEMBER_ID_REQUIRED: i32 = 79;

#[derive(Clone)]
pub struct Member {
    pub id: Value,
    pub instance: Value,
    /// The last JoinGroup of its that was accepted.
    join: Value,
}

/// Version 0 of the consumer protocol: a subscription to one topic, or with partitions an assignment.
pub fn embedded(topic: &str, partitions: Option<&[i32]>) -> String {
    let mut bytes = vec![0, 0, 0, 0, 0, 1];
    bytes.put_u16(topic.len() as u16);
    bytes.extend(topic.as_bytes());
    if let Some(partitions) = partitions {
        bytes.put_u32(partitions.len() as u32);
        partitions.iter().for_each(|&it| bytes.put_i32(it));
    }
    bytes.put_i32(-1); // user data
    hex(&bytes)
}

impl Player<'_> {
    fn in_classic_group(&mut self, act: fn(&mut Self, usize) -> Done) -> Done {
        let group = self.dice.pick(&[0, 0, 0, 1, 2]);
        match self.groups[group].consumers.is_empty() {
            true => act(self, group),
            false => self.heartbeat(group),
        }
    }

    /// All members rank protocols alike, since Kafka breaks a tied vote by hash order.
    fn protocols(&self) -> Value {
        let subscription = embedded(&self.topic().name, None);
        let names: &[&[&str]] = &[
            &["range", "sticky"],
            &["range", "sticky"],
            &["range"],
            &["sticky"],
        ];
        let protocol = |name| json!({ "Name": name, "Metadata": subscription });
        let protocols = Value::from_iter(self.dice.pick(names).iter().map(protocol));
        self.dice.mostly(protocols, json!([[]]))
    }

    fn join_request(&self, group: usize, version: i16) -> Value {
        let (dice, group) = (&self.dice, &self.groups[group]);
        let mut request = json!({
            "GroupId": group.name,
            "SessionTimeoutMs": TIMEOUT_MS,
            "RebalanceTimeoutMs": TIMEOUT_MS,
            "MemberId": "",
            "GroupInstanceId": dice.any(json!([null, null, "i", "j"])),
            "ProtocolType": dice.mostly("consumer", json!(["connect", ""])),
            "Protocols": self.protocols(),
            "Reason": dice.or_null(2, "a reason"),
        });
        if group.classic.len() > dice.below(MEMBERS) {
            let member = dice.pick(&group.classic);
            let restarts = version >= 5 && !member.instance.is_null() && dice.flip();
            request["MemberId"] = if restarts { json!("") } else { member.id };
            request["GroupInstanceId"] = member.instance;
            if dice.flip() {
                request["Protocols"] = member.join["Protocols"].clone();
            }
        }
        if dice.one_in(6) {
            let (field, wrong) = dice.pick(&[
                ("GroupId", json!([""])),
                ("SessionTimeoutMs", json!([-1, 0, 5999, 1_800_001])),
                ("MemberId", json!(["stranger"])),
            ]);
            request[field] = dice.any(wrong);
        }
        // As it refuses a stranger, Kafka forgets an empty consumer group of that name.
        if request["MemberId"] == "stranger" && group.classic.is_empty() {
            request["GroupId"] = json!(format!("{}-unknown", group.name));
        }
        if version < 5 {
            request["GroupInstanceId"] = Value::Null;
        }
        request
    }

    fn join(&mut self, group: usize) -> Done {
        let version = self.version("JoinGroup")?;
        let request = self.join_request(group, version);
        self.join_with(group, version, request)
    }

    fn join_with(&mut self, group: usize, version: i16, mut request: Value) -> Done {
        let members = self.groups[group].classic.clone();
        let instance = request["GroupInstanceId"].clone();
        let is_it = |it: &Member| {
            it.id == request["MemberId"] || !instance.is_null() && it.instance == instance
        };
        let others = Vec::from_iter(members.iter().filter(|it| !is_it(it)).cloned());
        let sent = self.sequence.send("JoinGroup", version, request.clone())?;
        if !others.is_empty() && self.sequence.begins_rebalance(sent)? {
            self.rejoin(group, &others)?;
        }
        let answer = self.sequence.collect(sent)?;
        let id = answer["MemberId"].clone();
        if answer["ErrorCode"] == MEMBER_ID_REQUIRED {
            self.look_on(group)?;
            if self.dice.one_in(8) {
                return self.leave_as(group, vec![json!({ "MemberId": id })]);
            }
            request["MemberId"] = id;
            return self.join_with(group, version, request);
        }
        if answer["ErrorCode"] != 0 {
            return Ok(());
        }
        let (place, state) = (members.iter().position(is_it), &mut self.groups[group]);
        let join = request.clone();
        match place.map(|place| &mut state.classic[place]) {
            Some(member) => (member.id, member.join) = (id, join),
            None => state.classic.push(Member { id, instance, join }),
        }
        state.generation = number(&answer["GenerationId"]);
        self.sync(group)
    }

    /// Completes the joining phase of a rebalance.
    fn rejoin(&mut self, group: usize, members: &[Member]) -> Done {
        self.look_on(group)?;
        let mut waiting = Vec::new();
        for member in members {
            let mut request = member.join.clone();
            request["MemberId"] = member.id.clone();
            let version = self.version("JoinGroup")?;
            waiting.push(self.sequence.send("JoinGroup", version, request)?);
        }
        for sent in waiting {
            let answer = self.sequence.collect(sent)?;
            self.groups[group].generation = number(&answer["GenerationId"]);
        }
        Ok(())
    }

    fn sync(&mut self, index: usize) -> Done {
        self.look_on(index)?;
        let (dice, group) = (&self.dice, self.groups[index].clone());
        let ids = group.classic.iter().map(|it| it.id.clone());
        let assigned = ids.chain([json!("stranger")]).filter(|_| !dice.one_in(5));
        let assignment =
            |id| json!({ "MemberId": id, "Assignment": dice.pick(&["", "01", "02ff"]) });
        let assignments = Value::from_iter(assigned.map(assignment));
        let mut waiting = Vec::<Sent>::new();
        for member in group.classic.iter().rev() {
            let request = json!({
                "GroupId": group.name,
                "GenerationId": group.generation,
                "MemberId": member.id,
                "GroupInstanceId": member.instance,
                "Assignments": assignments,
            });
            // From v5 on, a member must also name the protocol.
            let request = self.with_protocol(index, request);
            let version = self.version("SyncGroup")?;
            waiting.push(self.sequence.send("SyncGroup", version, request)?);
        }
        let mut answers = waiting.into_iter();
        answers.try_for_each(|sent| self.sequence.collect(sent).map(drop))
    }

    fn with_protocol(&self, group: usize, mut request: Value) -> Value {
        let members = &self.groups[group].classic;
        let offers = |it: &Member| entries(&it.join["Protocols"]).any(|it| it["Name"] == "range");
        let name = if members.iter().all(offers) {
            "range"
        } else {
            "sticky"
        };
        let kind = members.first().map(|it| it.join["ProtocolType"].clone());
        request["ProtocolName"] = json!(name);
        request["ProtocolType"] = kind.unwrap_or(json!("consumer"));
        request
    }

    /// Outside a rebalance, no SyncGroup waits.
    fn sync_again(&mut self) -> Done {
        let group = self.dice.pick(&[0, 0, 1, 2]);
        let mut request = self.with_protocol(group, self.membership(group));
        for field in ["ProtocolName", "ProtocolType"] {
            request[field] = self
                .dice
                .mostly(request[field].take(), json!([null, "odd"]));
        }
        self.tell("SyncGroup", request)
    }

    fn leave(&mut self, group: usize) -> Done {
        let (dice, members) = (&self.dice, &self.groups[group].classic);
        // Of several members, Kafka picks the next leader by the hash of its ID.
        let may_leave = &members[usize::from(members.len() > 2)..];
        let stranger = json!({ "MemberId": "stranger", "GroupInstanceId": dice.or_null(2, "i") });
        let leavers = dice.some(|| match may_leave.is_empty() || dice.errs() {
            true => stranger.clone(),
            false => {
                let Member { id, instance, .. } = dice.pick(may_leave);
                let id = if dice.one_in(4) { json!("") } else { id };
                json!({ "MemberId": id, "GroupInstanceId": instance, "Reason": "a reason" })
            }
        });
        self.leave_as(group, entries(&leavers).cloned().collect())
    }

    fn leave_as(&mut self, group: usize, leavers: Vec<Value>) -> Done {
        let name = self.groups[group].name.clone();
        let first = leavers.first().map(|it| &it["MemberId"]);
        let request = json!({ "GroupId": name, "MemberId": first, "Members": leavers });
        self.tell("LeaveGroup", request)?;
        let answer = self.call("DescribeGroups", json!({ "Groups": [name] }))?;
        let described = &answer["Groups"][0];
        let members = &mut self.groups[group].classic;
        members
            .retain(|member| entries(&described["Members"]).any(|it| it["MemberId"] == member.id));
        if described["GroupState"] == "PreparingRebalance" {
            let members = members.clone();
            self.rejoin(group, &members)?;
            self.sync(group)?;
        }
        Ok(())
    }

    fn heartbeat(&mut self, group: usize) -> Done {
        self.tell("Heartbeat", self.membership(group))
    }

    /// Calls that neither wait nor change who is in the group.
    fn look_on(&mut self, group: usize) -> Done {
        for _ in 0..self.dice.below(3) {
            match self.dice.below(6) {
                0 | 1 => self.heartbeat(group)?,
                2 | 3 => self.commit_offsets_to(group)?,
                4 => self.describe_groups()?,
                _ => self.list_groups()?,
            }
        }
        Ok(())
    }
}
