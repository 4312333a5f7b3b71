//! Feature levels, which keep a new format out of the cluster until every node can read it.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::apply::Outcome;
use super::{Applied, Image, Record, Refusal, Registration};
use crate::MirrorSettings;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    /// The metadata's records, and what nodes say to each other. Level 0 is from before nodes registered.
    Cluster,
    Group,
    /// The mirrors' records, in the metadata and in `__mirror_state`.
    Mirror,
    /// Share groups, in `__consumer_offsets` and between nodes. Level 0 has none.
    Share,
    Transaction,
}

/// The levels that the cluster has agreed on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Levels {
    finalized: BTreeMap<String, i16>,
    /// The version of the image that last changed them.
    epoch: u64,
}

impl Feature {
    pub const ALL: [Self; 5] = [
        Self::Cluster,
        Self::Group,
        Self::Mirror,
        Self::Share,
        Self::Transaction,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Cluster => "cluster.version",
            Self::Group => "group.version",
            Self::Mirror => "mirror.version",
            Self::Share => "share.version",
            Self::Transaction => "transaction.version",
        }
    }

    /// The lowest and the highest level of this release. `unstable` adds those that are in development.
    pub fn supported(self, unstable: bool) -> (i16, i16) {
        match self {
            Self::Cluster | Self::Mirror => (1, 2 + i16::from(unstable)),
            Self::Group => (1, 1),
            Self::Share => (0, 1),
            Self::Transaction => (2, 2),
        }
    }

    pub fn supported_ranges(unstable: bool) -> BTreeMap<String, (i16, i16)> {
        let entry = |feature: Self| (feature.name().to_owned(), feature.supported(unstable));
        Self::ALL.map(entry).into()
    }

    /// The level of metadata that names none.
    fn implied_level(self) -> i16 {
        match self {
            Self::Cluster | Self::Share => 0,
            Self::Group | Self::Mirror => 1,
            Self::Transaction => 2,
        }
    }
}

impl Record {
    /// The level from which every node can read this record. A proposer must not send it before that.
    pub fn needs(&self) -> (Feature, i16) {
        let keys = MirrorSettings::LEVEL_TWO_KEYS;
        match self {
            Self::CreateMirror { config, .. } if keys.iter().any(|it| config.contains_key(*it)) => {
                (Feature::Mirror, 2)
            }
            Self::AlterSettings { changes, .. }
                if (keys.iter()).any(|it| changes.get(*it).is_some_and(Option::is_some)) =>
            {
                (Feature::Mirror, 2)
            }
            Self::CreateTopic(_)
            | Self::DeleteTopic(_)
            | Self::ForgetTopics(_)
            | Self::LogsRemoved { .. }
            | Self::AddPartitions { .. }
            | Self::AppendPartitions { .. }
            | Self::RaiseLeaderEpochs(_)
            | Self::AllocateProducerIds { .. }
            | Self::AlterSettings { .. }
            | Self::AlterQuotas { .. }
            | Self::RegisterNode { .. } => (Feature::Cluster, 0),
            Self::UnregisterNode(_)
            | Self::RaiseFeatures(_)
            | Self::SetNodeState { .. }
            | Self::ChangeIsrs(_)
            | Self::ElectLeaders { .. }
            | Self::Reassign(_)
            | Self::AlterHeldSettings(_)
            | Self::AddReplicas(_) => (Feature::Cluster, 1),
            Self::AlterAcls(_) | Self::AlterUser { .. } | Self::SeedUsers(_) => {
                (Feature::Cluster, 2)
            }
            Self::SyncAccess(_) => (Feature::Cluster, 2),
            Self::GrowMirroredTopic { .. }
            | Self::CreateMirror { .. }
            | Self::SelectTopics { .. }
            | Self::StopTopics { .. }
            | Self::StopDrained { .. }
            | Self::PauseTopics { .. }
            | Self::DeleteMirror(_)
            | Self::MirrorAgain(_)
            | Self::CutPartitions { .. }
            | Self::SkipPartitions { .. }
            | Self::SyncSettings { .. }
            | Self::HandOverTopics { .. }
            | Self::Mark(_) => (Feature::Mirror, 1),
            Self::WithCredentials { .. } => (Feature::Mirror, 2),
            Self::Provided { record, .. } => record.needs(),
        }
    }
}

impl Image {
    pub fn level(&self, feature: Feature) -> i16 {
        let finalized = self.levels.finalized.get(feature.name());
        finalized.map_or(feature.implied_level(), |&level| level)
    }

    pub fn has_share_groups(&self) -> bool {
        self.level(Feature::Share) > 0
    }

    /// It rises whenever a level does.
    pub fn levels_epoch(&self) -> u64 {
        self.levels.epoch
    }

    pub fn check_level_for(&self, record: &Record) -> Result<(), Refusal> {
        let (feature, needed) = record.needs();
        match self.level(feature) {
            level if level >= needed => Ok(()),
            level => Err(Refusal::NeedsLevel {
                feature: feature.name().to_owned(),
                needed,
                level,
            }),
        }
    }

    pub(super) fn check_supports_levels(&self, node: &Registration) -> Result<(), Refusal> {
        let mut levels = self.levels.finalized.iter();
        levels.try_for_each(|(feature, &level)| {
            supports(node, feature, level).map_err(|supported| Refusal::UnsupportedLevel {
                id: node.id,
                feature: feature.clone(),
                level,
                supported,
            })
        })
    }

    /// A cluster begins at the highest levels of its first node.
    pub(super) fn finalize_first_levels(&mut self, node: &Registration) {
        let highest = |(name, &(_, level)): (&String, &(i16, i16))| (name.clone(), level);
        self.finalize(node.features.iter().map(highest).collect());
    }

    /// Fenced nodes count too, since they are expected back.
    pub(super) fn raise_features(&mut self, levels: &BTreeMap<String, i16>) -> Outcome {
        let mut finalized = self.levels.finalized.clone();
        for (feature, &level) in levels {
            let refusal = |problem| Refusal::BadLevel {
                feature: feature.clone(),
                level,
                problem,
            };
            let now = finalized.insert(feature.clone(), level);
            if let Some(now) = now.filter(|&now| now > level) {
                let problem = format!("it is at {now}, and what that level has written stays");
                return Err(refusal(problem));
            }
            for member in self.members() {
                supports(&member.registration, feature, level).map_err(|supported| {
                    let id = member.id();
                    refusal(format!("node {id} supports {supported}; upgrade it first"))
                })?;
            }
        }
        if finalized == self.levels.finalized {
            return Ok(Applied::Unchanged);
        }
        self.finalize(finalized);
        Ok(Applied::Changed)
    }

    fn finalize(&mut self, finalized: BTreeMap<String, i16>) {
        let epoch = self.version + 1;
        self.levels = Arc::new(Levels { finalized, epoch });
    }
}

/// The error says what the node supports instead.
fn supports(node: &Registration, feature: &str, level: i16) -> Result<(), String> {
    match node.features.get(feature) {
        Some(&(lowest, highest)) if (lowest..=highest).contains(&level) => Ok(()),
        Some((lowest, highest)) if lowest == highest => Err(format!("only level {lowest}")),
        Some((lowest, highest)) => Err(format!("levels {lowest} to {highest}")),
        None => Err("no such feature".to_owned()),
    }
}
