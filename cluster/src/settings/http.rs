//! The settings of the HTTP listener, which has the metrics, the health checks and the status page.

use super::declaration::{Kind, Setting};
use super::values::Values;
use super::{Endpoint, ValueType};

const ADDRESS: Kind = Kind::Form(
    ValueType::String,
    "host:port, such as localhost:9094, without http://",
    |text| Endpoint::parse(text).is_some(),
);

#[derive(Clone, Debug)]
pub struct HttpSettings {
    pub listener: Endpoint,
    pub has_partition_metrics: bool,
}

impl HttpSettings {
    /// `None` if the node has no HTTP listener.
    pub(super) fn read(values: &Values) -> Option<Self> {
        Some(Self {
            listener: Endpoint::parse(values.given("http.listener")?)?,
            has_partition_metrics: values.get("http.partition.metrics.enable"),
        })
    }
}

#[rustfmt::skip]
pub(super) fn declarations() -> Vec<Setting> {
    vec![
        Setting::optional("http.listener", ADDRESS,
            "Where the metrics, the health checks and the status page are served, without TLS or a login. An \
             empty host means all interfaces, and port 0 a free port. Left out, they are off."),
        Setting::new("http.partition.metrics.enable", Kind::Boolean, true,
            "Whether the metrics have series for each partition."),
    ]
}
