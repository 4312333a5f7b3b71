//! The settings of a mirror.

use std::sync::LazyLock;

use doppel_runtime::limits::NAME_BYTES;

use super::declaration::Kind::{self, Boolean, Form, Int, Long, Short};
use super::declaration::{INT_MAX, LONG_MAX, RATE, Setting, TEXT, items};
use super::topic_declarations::{DELETE_DELAY, UNCLEAN_ELECTION};
use super::{Endpoint, ValueType};

pub(super) const MIRROR_RATE: &str = "throttled.rate";
pub(super) const EXCLUDED_TOPICS: &str = "__.*";

/// The keys under which a stored mirror may have any text.
pub(super) const ONCE_UNCHECKED: [&str; 8] = [
    MIRROR_RATE,
    "acls.exclude",
    "acls.include",
    "client.rack",
    "groups.exclude",
    "groups.include",
    DELETE_DELAY,
    UNCLEAN_ELECTION,
];

const SERVERS: Kind = Form(
    ValueType::List,
    "a list of host:port, such as kafka1:9092,[::1]:9092",
    |text| parse_servers(text).is_some(),
);
/// `NameList::parse` checks these, since it can say what is wrong.
const LIST: Kind = Form(ValueType::List, "names and patterns", |_| true);
/// `AclRules::parse` checks these.
const RULES: Kind = Form(ValueType::String, "ACL rules", |_| true);
const NAME: Kind = Form(ValueType::String, "text of at most 249 bytes", |text| {
    text.len() <= NAME_BYTES && !text.contains(char::is_control)
});

/// Like Kafka's clients, this drops a listener's name from before an address.
pub(super) fn parse_servers(text: &str) -> Option<Vec<String>> {
    let server = |item: &str| {
        let named = Endpoint::parse_named(item).map(|(_, endpoint)| endpoint);
        let endpoint = named.or_else(|| Endpoint::parse(item))?;
        (!endpoint.host.is_empty() && endpoint.port != 0).then(|| endpoint.to_string())
    };
    items(text).map(server).collect()
}

pub(super) static MIRROR: LazyLock<Vec<Setting>> = LazyLock::new(declarations);

#[rustfmt::skip]
fn declarations() -> Vec<Setting> {
    vec![
        Setting::optional("bootstrap.servers", SERVERS,
            "Brokers of the source cluster. Required; `--source` sets it."),
        Setting::optional("source.cluster.id", TEXT,
            "The cluster ID that the source must have. Left out, the mirror keeps the one that it \
             finds when it is created."),
        Setting::new("topics.include", LIST, ".*",
            "The topics that a first `start` without `--topics` selects."),
        Setting::new("topics.exclude", LIST, EXCLUDED_TOPICS,
            "The topics that `start` and discovery leave out. One that is mirrored already stays so."),
        Setting::new("groups.include", LIST, ".*",
            "The consumer groups whose offsets are synced."),
        Setting::new("groups.exclude", LIST, "",
            "The groups to leave out."),
        Setting::new("acls.sync.enable", Boolean, true,
            "Whether the source's ACLs are synced. Turned off, those that were copied stay."),
        Setting::optional("acls.include", RULES,
            "The ACLs to sync, as [rules](refresh.md#rules). Left out, those that cover a mirrored \
             topic, all of groups and transactional IDs, and IdempotentWrite."),
        Setting::optional("acls.exclude", RULES,
            "The ACLs to leave out. One that was copied earlier is removed."),
        Setting::new("quotas.sync.enable", Boolean, false,
            "Whether the source's client quotas are synced. One that was set here is never replaced."),
        Setting::new(DELETE_DELAY, Long(0, LONG_MAX), 0,
            "The topic setting of that name, for each of the mirror's topics that does not set it."),
        Setting::new(UNCLEAN_ELECTION, Boolean, true,
            "The topic setting of that name, for each of the mirror's topics that does not set it."),
        Setting::new("topic.properties.exclude", LIST, "",
            "Topic settings not to copy, besides those that are never copied."),
        Setting::optional("replication.factor", Short(1, i16::MAX as i64),
            "The replicas of each topic that the mirror creates. More than the node count is refused. \
             Left out, it is the source's, or the node count if that is lower."),
        Setting::optional("client.id", NAME,
            "One client ID for all fetchers, so that one quota at the source covers them. Left \
             out, each has its own."),
        Setting::optional("client.rack", NAME,
            "A `broker.rack` of the source. A partition is fetched from an in-sync replica in that \
             rack, if it has one."),
        Setting::optional(MIRROR_RATE, RATE,
            "The most bytes a second that this mirror fetches on each node, for all its topics."),
        Setting::new("fetch.wait.max.ms", Int(0, INT_MAX), 500,
            "How long the source may hold a fetch that has too little data. It must be below \
             `request.timeout.ms`."),
        Setting::new("fetch.min.bytes", Int(0, INT_MAX), 1,
            "The data that the source waits for before it answers a fetch."),
        Setting::new("fetch.max.bytes", Int(1, INT_MAX), 32 << 20,
            "The data asked of one partition in a fetch. A larger batch still comes whole."),
        Setting::new("fetch.response.max.bytes", Int(1, INT_MAX), 50 << 20,
            "The data asked of all partitions in a fetch."),
        Setting::new("socket.receive.buffer.bytes", Int(-1, INT_MAX), -1,
            "The receive buffer of a fetcher's socket. With -1 or 0 the kernel tunes it."),
        Setting::new("request.timeout.ms", Int(1, INT_MAX), 30_000,
            "How long to wait for the source's answer before connecting again."),
    ]
}
