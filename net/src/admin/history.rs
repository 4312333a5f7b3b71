//! What a mirror asks a source that is doppel, to tell a failback from other starts.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DescribeHistory {}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct History {}
