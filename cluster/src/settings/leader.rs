//! A node's settings for the partitions that it leads.

use super::SettingsError;
use super::declaration::Setting;
use super::values::Values;

// UNBUILT(leader)
#[derive(Clone, Debug)]
pub struct LeaderSettings {}

impl LeaderSettings {
    pub(super) fn read(_values: &Values) -> Result<Self, SettingsError> {
        Ok(Self {})
    }
}

#[rustfmt::skip]
pub(super) fn declarations() -> Vec<Setting> {
    vec![
    ]
}
