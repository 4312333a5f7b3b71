//! A node's settings for the metadata quorum.

use super::SettingsError;
use super::declaration::Setting;
use super::values::Values;

// UNBUILT(quorum)
#[derive(Clone, Debug)]
pub struct QuorumSettings {}

impl QuorumSettings {
    pub(super) fn read(_values: &Values) -> Result<Self, SettingsError> {
        Ok(Self {})
    }
}

#[rustfmt::skip]
pub(super) fn declarations() -> Vec<Setting> {
    vec![
    ]
}
