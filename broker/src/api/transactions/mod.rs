//! The APIs of producers and their transactions.

mod init_producer_id;

use super::table::{Api, api};

#[rustfmt::skip]
pub(super) const APIS: &[Api] = &[
    api!(InitProducerId, 0..=5, init_producer_id::answer, ""),
];

/// Finalized features that ApiVersions lists, with their levels.
pub(super) const FEATURES: &[(&str, i16)] = &[];
