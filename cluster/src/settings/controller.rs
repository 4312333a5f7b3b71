//! A node's settings for heartbeats, elections and the internal topics' replicas.

use super::SettingsError;
use super::declaration::Setting;
use super::values::Values;

// UNBUILT(controller)
#[derive(Clone, Debug)]
pub struct ControllerSettings {}

impl ControllerSettings {
    pub(super) fn read(_values: &Values) -> Result<Self, SettingsError> {
        Ok(Self {})
    }
}

#[rustfmt::skip]
pub(super) fn declarations() -> Vec<Setting> {
    vec![
    ]
}
