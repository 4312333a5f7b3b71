//! A setting as DescribeConfigs reports it.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Described {
    pub name: Cow<'static, str>,
    pub value: Option<String>,
    pub source: ValueSource,
    /// Whether it cannot be changed while the node runs.
    pub read_only: bool,
    pub value_type: ValueType,
    pub help: String,
    /// Every place that gives a value, the one that wins first.
    pub synonyms: Vec<Synonym>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Synonym {
    pub name: Cow<'static, str>,
    pub value: String,
    pub source: ValueSource,
}

/// Where a value comes from. `as i8` gives its code on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[repr(i8)]
pub enum ValueSource {
    Topic = 1,
    /// Set for this node at run time.
    DynamicNode = 2,
    /// Set for all nodes at run time.
    ClusterDefault = 3,
    /// The node's file or an `--override`.
    Node = 4,
    Default = 5,
    Group = 8,
}

/// A value's type. `as i8` gives its code on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[repr(i8)]
pub enum ValueType {
    Boolean = 1,
    String = 2,
    Int = 3,
    Short = 4,
    Long = 5,
    Double = 6,
    List = 7,
    /// It is never shown.
    Password = 9,
}
