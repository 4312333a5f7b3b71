//! The cluster itself: its brokers, folders, replicas, ACLs and users.

use serde_json::{Value, json};

use super::{Done, Move, Player};

pub const MOVES: &[Move] = &[
    (2, |it| it.api_versions()),
    (2, |it| it.describe_cluster()),
    (3, |it| it.find_coordinator()),
    (2, |it| it.log_dirs()),
    (2, |it| it.alter_reassignments()),
    (1, |it| it.list_reassignments()),
    (2, |it| it.elect_leaders()),
    (1, |it| it.tell("DescribeAcls", it.acl_filter())),
    (1, |it| {
        it.tell(
            "DeleteAcls",
            json!({ "Filters": it.dice.some(|| it.acl_filter()) }),
        )
    }),
    (1, |it| it.create_acls()),
    (1, |it| {
        it.tell("SaslHandshake", json!({ "Mechanism": "PLAIN" }))
    }),
    (1, |it| {
        it.tell("SaslAuthenticate", json!({ "AuthBytes": "00" }))
    }),
    (2, |it| it.describe_users()),
    (3, |it| it.alter_users()),
    (2, |it| it.produce(None)),
];

impl Player<'_> {
    fn api_versions(&mut self) -> Done {
        let request = json!({
            "ClientSoftwareName": self.dice.pick(&["tests", "a-b.c", "no name!", ""]),
            "ClientSoftwareVersion": self.dice.mostly("1.0", json!(["", "-1"])),
        });
        self.tell("ApiVersions", request)
    }

    fn describe_cluster(&mut self) -> Done {
        let request = json!({
            "IncludeClusterAuthorizedOperations": self.dice.flip(),
            "EndpointType": self.dice.pick(&[1, 1, 1, 0, 2, 3]),
            "IncludeFencedBrokers": self.dice.flip(),
        });
        self.tell("DescribeCluster", request)
    }

    fn find_coordinator(&mut self) -> Done {
        let dice = &self.dice;
        let key = || dice.mostly(self.named(dice.pick(&["f", "g", "x"])), json!([""]));
        let request = json!({
            "Key": key(),
            "KeyType": dice.pick(&[0, 0, 0, 1, 1, 1, 2, 9]),
            "CoordinatorKeys": dice.some(key),
        });
        self.tell("FindCoordinator", request)
    }

    fn log_dirs(&mut self) -> Done {
        let topics = self.dice.or_null(4, self.partitions("Topic", "Partitions"));
        let answer = self.call("DescribeLogDirs", json!({ "Topics": topics }))?;
        let own = answer["Results"][0]["LogDir"].clone();
        let folder = self.dice.any(json!([own, own, "/no/such/folder"]));
        let folders = json!([{ "Path": folder, "Topics": self.partitions("Name", "Partitions") }]);
        self.tell("AlterReplicaLogDirs", json!({ "Dirs": folders }))
    }

    fn alter_reassignments(&mut self) -> Done {
        let dice = &self.dice;
        let topics = dice.some(|| {
            let topic = self.topic();
            let partitions = dice.some(|| {
                let replicas = dice.or_null(4, self.replicas());
                json!({ "PartitionIndex": self.partition(&topic), "Replicas": replicas })
            });
            json!({ "Name": topic.name, "Partitions": partitions })
        });
        let request = json!({ "AllowReplicationFactorChange": dice.flip(), "Topics": topics });
        self.tell("AlterPartitionReassignments", request)
    }

    fn list_reassignments(&mut self) -> Done {
        let topics = self
            .dice
            .or_null(3, self.partitions("Name", "PartitionIndexes"));
        self.tell("ListPartitionReassignments", json!({ "Topics": topics }))
    }

    fn elect_leaders(&mut self) -> Done {
        let request = json!({
            "ElectionType": self.dice.mostly(self.dice.up_to(1), json!([2, -1])),
            "TopicPartitions": self.dice.or_null(3, self.partitions("Topic", "Partitions")),
        });
        self.tell("ElectLeaders", request)
    }

    fn user(&self) -> Value {
        self.dice
            .mostly(self.named(self.dice.pick(&["u", "v", "w"])), json!([""]))
    }

    fn describe_users(&mut self) -> Done {
        let users = self
            .dice
            .or_null(3, self.dice.some(|| json!({ "Name": self.user() })));
        self.tell("DescribeUserScramCredentials", json!({ "Users": users }))
    }

    fn alter_users(&mut self) -> Done {
        let dice = &self.dice;
        let mechanism = || dice.mostly(1 + dice.up_to(1), json!([0, 3]));
        let deletions = dice.some(|| json!({ "Name": self.user(), "Mechanism": mechanism() }));
        let upsertions = dice.some(|| {
            json!({
                "Name": self.user(),
                "Mechanism": mechanism(),
                "Iterations": dice.mostly(dice.pick(&[4096, 16384]), json!([4095, 16385, -1])),
                "Salt": "0102",
                "SaltedPassword": "03".repeat(32),
            })
        });
        let request = match dice.up_to(3) {
            0 => json!({ "Deletions": deletions }),
            1 => json!({ "Deletions": deletions, "Upsertions": upsertions }),
            _ => json!({ "Upsertions": upsertions }),
        };
        self.tell("AlterUserScramCredentials", request)
    }

    fn acl_filter(&self) -> Value {
        let dice = &self.dice;
        json!({
            "ResourceTypeFilter": 1 + dice.up_to(2),
            "ResourceNameFilter": dice.or_null(2, self.topic().name),
            "PatternTypeFilter": 1 + dice.up_to(3),
            "PrincipalFilter": dice.or_null(2, "User:alice"),
            "HostFilter": dice.or_null(2, "*"),
            "Operation": 1 + dice.up_to(5),
            "PermissionType": 1 + dice.up_to(2),
        })
    }

    fn create_acls(&mut self) -> Done {
        let dice = &self.dice;
        let creations = dice.some(|| {
            json!({
                "ResourceType": 2 + dice.up_to(1),
                "ResourceName": self.topic().name,
                "ResourcePatternType": 3 + dice.up_to(1),
                "Principal": dice.mostly("User:alice", json!(["alice", ""])),
                "Host": "*",
                "Operation": 2 + dice.up_to(4),
                "PermissionType": 2 + dice.up_to(1),
            })
        });
        self.tell("CreateAcls", json!({ "Creations": creations }))
    }
}
