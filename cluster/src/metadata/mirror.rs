//! A mirror, as the image holds it.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use doppel_runtime::TopicId;
use doppel_security::Sealed;
use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use super::Reversal;
use crate::{ListError, MirrorSettings, NameList};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mirror {
    pub name: String,
    /// What `MirrorSettings::parse` reads.
    pub config: BTreeMap<String, String>,
    pub source_cluster_id: String,
    /// What each `start` asked for, oldest first and without repeats.
    pub selection: Vec<Selection>,
    /// Whether the whole mirror was stopped, which ends its discovery.
    pub stopped: bool,
    /// Whether the whole mirror was paused, which holds its discovery. Since format version 4.
    #[serde(default)]
    pub paused: bool,
    /// Its topics that were deleted here after their failover, each with its ID at the source. Discovery
    /// does not bring them back. Since format version 4.
    #[serde(default, skip_serializing_if = "OrdMap::is_empty")]
    pub dropped: OrdMap<String, Option<TopicId>>,
    /// Since format version 5.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reversal: Option<Reversal>,
    /// Its security settings, which the `Vault` opens. Since format version 6.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub credentials: Option<Arc<Sealed>>,
    #[serde(skip)]
    pub compiled: CompiledLists,
}

/// The lists of a mirror's selection, which only grows, as far as they have been compiled. All versions
/// of the mirror share them, so a `start` or a refresh compiles only what is new.
#[derive(Clone, Default)]
pub struct CompiledLists(Arc<Mutex<HashMap<String, NameList>>>);

impl CompiledLists {
    fn get(&self, text: &str) -> Result<NameList, ListError> {
        let known = || self.0.lock().expect("a panic ends the process");
        if let Some(list) = known().get(text) {
            return Ok(list.clone());
        }
        let list = NameList::parse(text)?;
        known().insert(text.to_owned(), list.clone());
        Ok(list)
    }
}

/// They are no part of the metadata.
impl PartialEq for CompiledLists {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for CompiledLists {}

impl std::fmt::Debug for CompiledLists {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("..")
    }
}

impl Mirror {
    /// Whether both have the same settings and credentials.
    pub fn is_configured_as(&self, other: &Self) -> bool {
        self.config == other.config && self.credentials == other.credentials
    }

    /// It compiles `topics.exclude` each time, so keep the result until the mirror changes.
    pub fn selector(&self) -> Result<Selector, ListError> {
        let compile = |pair: &Selection| {
            Ok((
                self.compiled.get(&pair.include)?,
                self.compiled.get(&pair.exclude)?,
            ))
        };
        Ok(Selector {
            pairs: self
                .selection
                .iter()
                .map(compile)
                .collect::<Result<_, _>>()?,
            excluded: MirrorSettings::excluded_topics(&self.config)?,
        })
    }
}

/// Two LISTs: the topics that match the first and not the second.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Selection {
    pub include: String,
    pub exclude: String,
}

/// A mirror's compiled selection.
#[derive(Clone, Debug, Default)]
pub struct Selector {
    pairs: Vec<(NameList, NameList)>,
    excluded: NameList,
}

impl Selector {
    /// The plain names of the include lists, whether or not they are excluded.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.pairs.iter().flat_map(|(include, _)| include.names())
    }

    /// Fails if the selection's patterns would take too much memory with those of these lists.
    pub fn check_room_for(&self, lists: &[&NameList]) -> Result<(), ListError> {
        let held = self
            .pairs
            .iter()
            .flat_map(|(include, exclude)| [include, exclude]);
        NameList::check_together(held, lists)
    }

    /// Whether any one pair selects the topic, and the mirror's `topics.exclude` lets it.
    pub fn matches(&self, topic: &str) -> bool {
        !self.excluded.matches(topic)
            && self
                .pairs
                .iter()
                .any(|(include, exclude)| include.matches(topic) && !exclude.matches(topic))
    }
}
