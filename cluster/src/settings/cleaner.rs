//! A node's settings for retention and compaction.

use super::SettingsError;
use super::declaration::Setting;
use super::values::Values;

#[derive(Clone, Debug)]
pub struct CleanerSettings {}

impl CleanerSettings {
    pub(super) fn read(_values: &Values) -> Result<Self, SettingsError> {
        Ok(Self {})
    }
}

#[rustfmt::skip]
pub(super) fn declarations() -> Vec<Setting> {
    vec![]
}
