//! Checks a change of a topic's, a node's or a group's settings, and turns it into metadata records.

use std::collections::{BTreeMap, HashSet};

use doppel_runtime::NodeId;
use doppel_runtime::limits::{CONFIGURED_NAME_BYTES, STRING_BYTES};

use super::declaration::{Setting, items};
use super::mirror_declarations::{MIRROR, MIRROR_RATE};
use super::node_declarations::{NODE, THROTTLED_RATE};
use super::node_layers::{cluster_default, is_dynamic, mirror_of_rate_key};
use super::topic_declarations::{Copied, TopicSetting};
use super::values::Ignored;
use super::{MirrorSettings, NodeSettings, SettingsError, TopicSettings, ValueType};
use super::{group_overrides, node_keys, topic, unmet_topic_default};
use crate::quoted::Quoted;
use crate::{Image, Record, SettingsOf, Topic};

type Settings = BTreeMap<String, String>;
type Changes = BTreeMap<String, Option<String>>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Edit {
    Set(String),
    Delete,
    /// Adds items to a list, which starts from its default.
    Append(String),
    Subtract(String),
}

/// What a client asks of one topic, group or node, or of the cluster default. It applies whole or
/// not at all.
#[derive(Clone, Debug, Default)]
pub struct Alteration {
    pub edits: BTreeMap<String, Edit>,
    /// Whether the keys that it does not name are deleted. Mirrors' rates never are.
    pub replaces_all: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum AlterError {
    #[error(transparent)]
    Invalid(#[from] SettingsError),
    #[error("{0} is not a list, so nothing can be added to it or taken from it; set it instead")]
    NotAList(&'static str),
    #[error(
        "{0} cannot be changed while a node runs; set it in the node's file or with --override, \
         and restart the node"
    )]
    NeedsRestart(&'static str),
    #[error(
        "{} has no effect in doppel, so it cannot be changed; leave it out. docs/settings.md \
         lists the settings that can be",
        Quoted(.0)
    )]
    NoEffect(String),
    #[error(
        "{key} follows the source while mirror '{mirror}' copies this topic; change it after \
         its failover, or first add it to the mirror's topic.properties.exclude"
    )]
    Mirrored { key: &'static str, mirror: String },
    #[error("there is no mirror named {}; `doppel mirror list` shows those that exist", Quoted(.0))]
    UnknownMirror(String),
    #[error("a mirror has one rate for all nodes; set {} as the cluster default", Quoted(.0))]
    NotForOneNode(String),
    #[error(
        "{0} would have over {STRING_BYTES} bytes, which is more than Kafka's protocol can carry"
    )]
    TooLong(&'static str),
    #[error("{0} is for streams groups, which doppel does not have; leave it out")]
    OtherKindOfGroup(String),
    #[error("only a group whose ID has at most {CONFIGURED_NAME_BYTES} bytes can have settings")]
    LongGroupId,
}

impl Alteration {
    pub fn of_topic(&self, image: &Image, topic: &Topic) -> Result<Vec<Record>, AlterError> {
        let changes = self.topic_changes(&topic.configs)?;
        if let Some(mirror) = topic
            .running_mirror()
            .and_then(|tie| image.mirror(&tie.name))
        {
            let copied = changes.keys().filter_map(|key| TopicSetting::find(key));
            for key in copied
                .filter(|it| it.copied != Copied::Never)
                .map(|it| it.setting.name)
            {
                let settings = MirrorSettings::stored(&mirror.config)?;
                if !settings.topic_properties_exclude.matches(key) {
                    let mirror = mirror.name.clone();
                    return Err(AlterError::Mirrored { key, mirror });
                }
            }
        }
        Ok(Vec::from_iter(record(SettingsOf::Topic(topic.id), changes)))
    }

    /// Whether a topic without settings could take it.
    pub fn check_for_topic(&self) -> Result<(), AlterError> {
        self.topic_changes(&Settings::new()).map(drop)
    }

    /// Whether it appends to and subtracts from lists only, among a topic's settings.
    pub fn check_topic_lists(&self) -> Result<(), AlterError> {
        self.check_lists(topic_setting)
    }

    /// The same among a group's.
    pub fn check_group_lists(&self) -> Result<(), AlterError> {
        self.check_lists(group_overrides::declared)
    }

    fn check_lists(
        &self,
        declared: impl Fn(&str) -> Result<&'static Setting, AlterError>,
    ) -> Result<(), AlterError> {
        for (key, edit) in &self.edits {
            if edit.needs_list() {
                check_is_list(declared(key)?)?;
            }
        }
        Ok(())
    }

    fn topic_changes(&self, current: &Settings) -> Result<Changes, AlterError> {
        let changes = self.changes(current, topic_setting)?;
        TopicSettings::validate_change(current, &after(current, &changes))?;
        Ok(changes)
    }

    /// Without a `node`, of the cluster default.
    pub fn of_node(&self, image: &Image, node: Option<NodeId>) -> Result<Vec<Record>, AlterError> {
        // Kafka looks at this before it asks whether a setting can change at all.
        (NODE.iter())
            .filter(|it| self.edits.get(it.name).is_some_and(Edit::needs_list))
            .try_for_each(check_is_list)?;
        let current = match node {
            Some(_) => image.node_settings(node).clone(),
            None => cluster_default(image),
        };
        let mut changes = self.changes(&current, |key| match mirror_of_rate_key(key) {
            None => dynamic_node_setting(key),
            Some(_) if node.is_some() => Err(AlterError::NotForOneNode(key.to_owned())),
            Some(name) if image.mirror(name).is_none() => {
                Err(AlterError::UnknownMirror(name.to_owned()))
            }
            Some(_) => Ok(MIRROR
                .iter()
                .find(|setting| setting.name == MIRROR_RATE)
                .expect("it is declared")),
        })?;
        for (key, value) in &changes {
            if let Some(reason) = value.as_ref().and_then(|it| unmet_topic_default(key, it)) {
                let key = dynamic_node_setting(key)?.name;
                return Err(SettingsError::unusable(key, reason).into());
            }
        }
        let mut records = Vec::new();
        changes.retain(|key, value| {
            let mirror = mirror_of_rate_key(key).map(|name| SettingsOf::Mirror(name.to_owned()));
            let rate = || Changes::from([(MIRROR_RATE.to_owned(), value.clone())]);
            mirror
                .map(|of| records.extend(record(of, rate())))
                .is_none()
        });
        records.extend(record(SettingsOf::Node(node), changes));
        Ok(records)
    }

    pub fn of_group(
        &self,
        image: &Image,
        node: &NodeSettings,
        group_id: &str,
    ) -> Result<Vec<Record>, AlterError> {
        let current = image.group_settings(group_id);
        let changes = self.changes(current, group_overrides::declared)?;
        if !changes.is_empty() && group_id.len() > CONFIGURED_NAME_BYTES {
            return Err(AlterError::LongGroupId);
        }
        group_overrides::validate(node, &after(current, &changes))?;
        let of = SettingsOf::Group(group_id.to_owned());
        Ok(Vec::from_iter(record(of, changes)))
    }

    /// The checked new value of each key that would change.
    fn changes(
        &self,
        current: &Settings,
        declared: impl Fn(&str) -> Result<&'static Setting, AlterError>,
    ) -> Result<Changes, AlterError> {
        let mut changes = Changes::new();
        if self.replaces_all {
            // A mirror's rate is only shown among the cluster's defaults. It belongs to the mirror.
            let own = current
                .keys()
                .filter(|key| mirror_of_rate_key(key).is_none());
            changes.extend(own.map(|key| (key.clone(), None)));
        }
        for (key, edit) in &self.edits {
            // Kafka's tools clear keys without looking, such as the throttles of a reassignment.
            if *edit == Edit::Delete {
                changes.insert(key.clone(), None);
                continue;
            }
            let value = edit.applied_to(current.get(key), declared(key)?)?;
            changes.insert(key.clone(), value);
        }
        changes.retain(|key, value| current.get(key) != value.as_ref());
        Ok(changes)
    }
}

impl Edit {
    fn needs_list(&self) -> bool {
        matches!(self, Self::Append(_) | Self::Subtract(_))
    }

    fn applied_to(
        &self,
        current: Option<&String>,
        setting: &Setting,
    ) -> Result<Option<String>, AlterError> {
        let start = current.or(setting.default.as_ref()).map_or("", |list| list);
        let list = || check_is_list(setting).map(|()| items(start));
        let value = match self {
            Self::Delete => return Ok(None),
            // As it stands, which need not be its canonical form.
            Self::Set(value) if Some(value) == current => return Ok(current.cloned()),
            Self::Set(value) => value.clone(),
            Self::Append(more) => {
                let mut seen = HashSet::new();
                let all = list()?.chain(items(more));
                Vec::from_iter(all.filter(|&item| seen.insert(item))).join(",")
            }
            Self::Subtract(some) => {
                let gone: HashSet<&str> = items(some).collect();
                Vec::from_iter(list()?.filter(|item| !gone.contains(item))).join(",")
            }
        };
        if value.len() > STRING_BYTES {
            return Err(AlterError::TooLong(setting.name));
        }
        Ok(Some(setting.check(&value)?))
    }
}

fn check_is_list(setting: &Setting) -> Result<(), AlterError> {
    match setting.kind.value_type() {
        ValueType::List => Ok(()),
        _ => Err(AlterError::NotAList(setting.name)),
    }
}

fn topic_setting(key: &str) -> Result<&'static Setting, AlterError> {
    let declared = TopicSetting::find(key).ok_or_else(|| topic::unknown(key))?;
    Ok(&declared.setting)
}

fn dynamic_node_setting(key: &str) -> Result<&'static Setting, AlterError> {
    match NODE.iter().find(|setting| setting.name == key) {
        _ if key.split('.').any(|word| word == "ssl" || word == "sasl") => {
            let problem = "only a node's file can set it; a node notices by itself when a key store or a trust store is replaced";
            Err(SettingsError::security(key, problem).into())
        }
        Some(setting) if is_dynamic(setting) => Ok(setting),
        Some(setting) => Err(AlterError::NeedsRestart(setting.name)),
        None if key == MIRROR_RATE => Err(AlterError::Invalid(SettingsError::Unknown {
            key: key.to_owned(),
            nearest: Some(THROTTLED_RATE),
        })),
        None => {
            node_keys::ignore_or_refuse(key, "", &[], &mut Ignored::default())?;
            Err(AlterError::NoEffect(key.to_owned()))
        }
    }
}

fn after(current: &Settings, changes: &Changes) -> Settings {
    let kept = current
        .iter()
        .filter(|(key, _)| !changes.contains_key(*key));
    let set = changes
        .iter()
        .filter_map(|(key, value)| Some((key, value.as_ref()?)));
    kept.chain(set)
        .map(|(key, value)| (key.clone(), value.clone()))
        .collect()
}

fn record(of: SettingsOf, changes: Changes) -> Option<Record> {
    (!changes.is_empty()).then_some(Record::AlterSettings { of, changes })
}
