//! The planned changes of direction: `promote` and `reverse`.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PromoteMirror {
    pub name: String,
    pub topics: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReverseMirror {
    pub name: String,
    pub topics: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Promoted {}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reversed {}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HandOver {}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HandedOver {}
