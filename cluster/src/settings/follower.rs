//! A node's settings for the partitions that it follows.

use super::SettingsError;
use super::declaration::Setting;
use super::values::Values;

// UNBUILT(follower)
#[derive(Clone, Debug)]
pub struct FollowerSettings {}

impl FollowerSettings {
    pub(super) fn read(_values: &Values) -> Result<Self, SettingsError> {
        Ok(Self {})
    }
}

#[rustfmt::skip]
pub(super) fn declarations() -> Vec<Setting> {
    vec![
    ]
}
