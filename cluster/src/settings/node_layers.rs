//! A node's settings in layers, as in Kafka: what was set for it at run time wins over the cluster's
//! default, which wins over its file.

use std::collections::BTreeMap;

use super::declaration::{RATE, Setting, rate_limit};
use super::follower::FOLLOWER_RATE;
use super::mirror_declarations::MIRROR_RATE;
use super::node_declarations::{NODE, THROTTLED_RATE};
use super::topic_declarations::{TOPIC, is_topic_default};
use super::{Described, NodeSettings, Synonym, ValueSource};
use crate::Image;

/// Kafka's clients know no resource type for mirrors, so a mirror's rate is also a key of the
/// cluster default: this, the mirror's name, a dot, and the mirror's own key.
const MIRROR_PREFIX: &str = "mirror.name.";

/// The layers that are metadata. They hold only keys that pass [`is_dynamic`].
#[derive(Clone, Debug, Default)]
pub(super) struct Dynamic {
    own: BTreeMap<&'static str, String>,
    cluster: BTreeMap<&'static str, String>,
}

/// Whether a running node acts on a change of this node setting.
pub(super) fn is_dynamic(setting: &Setting) -> bool {
    setting.name == THROTTLED_RATE
        || setting.name == super::leader::LEADER_RATE
        || setting.name == FOLLOWER_RATE
        || is_topic_default(setting.name)
}

/// The mirror whose rate a key of the cluster default stands for.
pub fn mirror_of_rate_key(key: &str) -> Option<&str> {
    let named = key.strip_prefix(MIRROR_PREFIX)?.strip_suffix(MIRROR_RATE)?;
    named.strip_suffix('.')
}

/// The cluster default as clients see it: its own keys, and one for each mirror that has a rate.
pub(super) fn cluster_default(image: &Image) -> BTreeMap<String, String> {
    let rates = image.mirrors().filter_map(|mirror| {
        let rate = mirror.config.get(MIRROR_RATE)?.trim();
        let key = format!("{MIRROR_PREFIX}{}.{MIRROR_RATE}", mirror.name);
        (!rate.is_empty()).then(|| (key, rate.to_owned()))
    });
    let own = image.node_settings(None).clone();
    own.into_iter().chain(rates).collect()
}

impl NodeSettings {
    /// These settings under those of an image. A value that this release would refuse is left out.
    pub fn under(&self, image: &Image) -> Self {
        let layer = |node| {
            let checked = |(key, value): (&String, &String)| {
                let setting = NODE.iter().find(|s| s.name == key && is_dynamic(s))?;
                Some((setting.name, setting.check(value).ok()?))
            };
            let set = image.node_settings(node);
            set.iter().filter_map(checked).collect()
        };
        Self {
            dynamic: Dynamic {
                own: layer(Some(self.node_id)),
                cluster: layer(None),
            },
            ..self.clone()
        }
    }

    /// In bytes a second.
    pub fn mirror_throttled_rate(&self) -> Option<u64> {
        let given = self.given(&[THROTTLED_RATE]).next();
        rate_limit(given.map(|(_, value, _)| value))
    }

    /// Every node setting, for DescribeConfigs.
    pub fn describe(&self) -> Vec<Described> {
        let described = NODE.iter().map(|setting| {
            let name = setting.name;
            let own = self.synonyms(&[name]).into_iter().next();
            let family = TOPIC
                .iter()
                .map(|topic| topic.node_names())
                .find(|f| f.contains(&name));
            let value = match name {
                "node.id" | "broker.id" => Some(self.node_id.to_string()),
                "log.dirs" if own.is_none() => Some(self.values.get("log.dir")),
                _ if setting.kind.is_secret() => None,
                _ => own.as_ref().map(|own| own.value.clone()),
            };
            Described {
                name: name.into(),
                value,
                source: own.map_or(ValueSource::Default, |own| own.source),
                read_only: !is_dynamic(setting),
                value_type: setting.kind.value_type(),
                help: setting.documentation(),
                synonyms: match setting.kind.is_secret() {
                    true => Vec::new(),
                    false => self.synonyms_of(name, &family.unwrap_or_else(|| vec![name])),
                },
            }
        });
        described.collect()
    }

    /// What has been set as the cluster default, for DescribeConfigs.
    pub fn describe_cluster_default(image: &Image) -> Vec<Described> {
        let describe = |(name, value): (String, String)| {
            let (kind, help) = match NODE.iter().find(|setting| setting.name == name) {
                Some(setting) => (setting.kind, setting.documentation()),
                None => (RATE, format!("The mirror's `{MIRROR_RATE}`.")),
            };
            let source = ValueSource::ClusterDefault;
            Described {
                name: name.clone().into(),
                value: Some(value.clone()),
                source,
                read_only: false,
                value_type: kind.value_type(),
                help,
                synonyms: vec![Synonym {
                    name: name.into(),
                    value,
                    source,
                }],
            }
        };
        cluster_default(image).into_iter().map(describe).collect()
    }

    /// Each value that one of these keys has been given, the one that wins first.
    pub(super) fn given<'a>(
        &'a self,
        names: &'a [&'static str],
    ) -> impl Iterator<Item = (&'static str, &'a str, ValueSource)> {
        use ValueSource::{ClusterDefault, DynamicNode, Node};
        let layer = move |source| {
            names.iter().filter_map(move |&name| {
                let value = match source {
                    DynamicNode => self.dynamic.own.get(name)?,
                    ClusterDefault => self.dynamic.cluster.get(name)?,
                    _ => self.values.given(name)?,
                };
                Some((name, value, source))
            })
        };
        [DynamicNode, ClusterDefault, Node]
            .into_iter()
            .flat_map(layer)
    }

    /// The synonyms of the first of these keys.
    pub(super) fn synonyms(&self, names: &[&'static str]) -> Vec<Synonym> {
        names
            .first()
            .map_or_else(Vec::new, |name| self.synonyms_of(name, names))
    }

    /// The values that these keys were given, then their defaults. As in Kafka, a key without a
    /// default has none while nothing is given.
    fn synonyms_of(&self, name: &str, names: &[&'static str]) -> Vec<Synonym> {
        if self.given(names).next().is_none() && self.values.default_of(name).is_none() {
            return Vec::new();
        }
        let default = |&name: &_| Some((name, self.values.default_of(name)?, ValueSource::Default));
        // Kafka requires `node.id`, so it knows no default.
        let defaults = names.iter().filter(|&&name| name != "node.id");
        let all = self.given(names).chain(defaults.filter_map(default));
        all.map(|(name, value, source)| Synonym {
            name: name.into(),
            value: value.to_owned(),
            source,
        })
        .collect()
    }
}
