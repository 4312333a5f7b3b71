//! A mirror, as the image holds it.

use std::collections::BTreeMap;
use std::sync::Arc;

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
}

impl Mirror {
    /// Whether both have the same settings and credentials.
    pub fn is_configured_as(&self, other: &Self) -> bool {
        self.config == other.config && self.credentials == other.credentials
    }

    /// Compiles the selection. That is not cheap, so keep the result until the mirror changes.
    pub fn selector(&self) -> Result<Selector, ListError> {
        let compile = |pair: &Selection| {
            Ok((
                NameList::parse(&pair.include)?,
                NameList::parse(&pair.exclude)?,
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
    /// Whether any one pair selects the topic, and the mirror's `topics.exclude` lets it.
    pub fn matches(&self, topic: &str) -> bool {
        !self.excluded.matches(topic)
            && self
                .pairs
                .iter()
                .any(|(include, exclude)| include.matches(topic) && !exclude.matches(topic))
    }
}
