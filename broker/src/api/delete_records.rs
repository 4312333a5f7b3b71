//! DeleteRecords.

use super::table::Api;

pub(super) const APIS: &[Api] = &[];
