//! A node's settings for what one client may take: connections, and the windows of its quotas.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use super::ValueType;
use super::declaration::Kind::{self, Form, Int};
use super::declaration::{INT_MAX, Setting, items};
use super::values::Values;

#[derive(Clone, Debug)]
pub struct ConnectionSettings {
    most_for_an_address: usize,
    overrides: BTreeMap<IpAddr, usize>,
    pub quota_window: Duration,
    /// How far ahead of a quota a client may be.
    pub quota_burst: Duration,
    pub mutation_burst: Duration,
}

impl ConnectionSettings {
    pub(super) fn read(values: &Values) -> Self {
        let seconds = |name| Duration::from_secs(values.get(name));
        let count = |name| values.get::<u32>(name);
        let quota_window = seconds("quota.window.size.seconds");
        let overrides = values.given("max.connections.per.ip.overrides");
        Self {
            most_for_an_address: values.get("max.connections.per.ip"),
            overrides: overrides.and_then(parse_overrides).unwrap_or_default(),
            quota_window,
            // Kafka's rate counts only whole windows, and the newest is still open.
            quota_burst: quota_window * (count("quota.window.num") - 1),
            mutation_burst: seconds("controller.quota.window.size.seconds")
                * count("controller.quota.window.num"),
        }
    }

    pub fn most_for(&self, address: IpAddr) -> usize {
        let own = self.overrides.get(&address).copied();
        own.unwrap_or(self.most_for_an_address)
    }
}

fn parse_overrides(text: &str) -> Option<BTreeMap<IpAddr, usize>> {
    let parse = |item: &str| {
        let (address, count) = item.rsplit_once(':')?;
        let address: IpAddr = address.trim().trim_matches(['[', ']']).parse().ok()?;
        Some((address.to_canonical(), count.trim().parse().ok()?))
    };
    items(text).map(parse).collect()
}

const OVERRIDES: Kind = Form(
    ValueType::String,
    "a list of IP address:count, such as 127.0.0.1:200",
    |text| parse_overrides(text).is_some(),
);

#[rustfmt::skip]
pub(super) fn declarations() -> Vec<Setting> {
    vec![
        Setting::new("max.connections.per.ip", Int(0, INT_MAX), INT_MAX,
            "The most connections at once from one address."),
        Setting::optional("max.connections.per.ip.overrides", OVERRIDES,
            "The addresses that have another limit."),
        Setting::new("quota.window.num", Int(1, 3600), 11,
            "A client may be ahead of a quota by one window fewer than this."),
        Setting::new("quota.window.size.seconds", Int(1, 3600), 1,
            "One such window. It is also the longest pause for `request_percentage`."),
        Setting::new("controller.quota.window.num", Int(1, 3600), 11,
            "The windows by which a client may be ahead of its `controller_mutation_rate`."),
        Setting::new("controller.quota.window.size.seconds", Int(1, 3600), 1,
            "One such window."),
    ]
}
