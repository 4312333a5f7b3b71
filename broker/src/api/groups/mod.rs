//! The APIs of consumer groups and their offsets.

use super::table::Api;

#[rustfmt::skip]
pub(super) const APIS: &[Api] = &[];

/// Finalized features that ApiVersions lists, with their levels.
pub(super) const FEATURES: &[(&str, i16)] = &[];
