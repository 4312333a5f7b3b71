//! The notation for a message's layout: just enough to find every length in it.

use doppel_runtime::limits::{ASKED_NAME_BYTES, STRING_BYTES};

/// The layout of a request or response at all its versions.
pub struct Shape {
    /// From this version on lengths are varints, and every struct ends in tagged fields.
    pub(crate) flexible_since: i16,
    pub(crate) fields: &'static [Field],
}

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Fixed(usize),
    /// A string of at most this many bytes.
    Text(usize),
    Blob,
    /// An array of fixed-size values, each this many bytes.
    Numbers(usize),
    Texts,
    Struct(&'static [Field]),
    /// A struct that may be null.
    Optional(&'static [Field]),
    Structs(&'static [Field]),
}

#[derive(Clone, Copy)]
pub(crate) struct Field {
    pub name: &'static str,
    pub kind: Kind,
    pub tag: Option<u32>,
    /// Whether each of its numbers counts as a whole element.
    pub is_itemized: bool,
    since: i16,
    until: i16,
}

pub(super) const BOOL: Field = Field::of(Kind::Fixed(1));
pub(super) const I8: Field = Field::of(Kind::Fixed(1));
pub(super) const I16: Field = Field::of(Kind::Fixed(2));
pub(super) const I32: Field = Field::of(Kind::Fixed(4));
pub(super) const I64: Field = Field::of(Kind::Fixed(8));
pub(super) const UUID: Field = Field::of(Kind::Fixed(16));
pub(super) const TEXT: Field = Field::of(Kind::Text(STRING_BYTES));
/// The name of a topic that is being read or written, which is looked up for each partition.
pub(super) const TOPIC: Field = Field::of(Kind::Text(ASKED_NAME_BYTES));
pub(super) const BLOB: Field = Field::of(Kind::Blob);
pub(super) const I64S: Field = Field::of(Kind::Numbers(8));
pub(super) const I32S: Field = Field::of(Kind::Numbers(4));
/// Partitions that each get an entry in the response, whether or not they exist.
pub(super) const INDEXES: Field = Field {
    is_itemized: true,
    ..I32S
};
pub(super) const TEXTS: Field = Field::of(Kind::Texts);

impl Field {
    pub const fn of(kind: Kind) -> Self {
        Self {
            name: "",
            kind,
            tag: None,
            is_itemized: false,
            since: 0,
            until: i16::MAX,
        }
    }

    pub const fn named(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    /// The first version that has the field.
    pub const fn since(self, since: i16) -> Self {
        Self { since, ..self }
    }

    /// The last version that has the field.
    pub const fn until(self, until: i16) -> Self {
        Self { until, ..self }
    }

    pub const fn tag(self, tag: u32) -> Self {
        Self {
            tag: Some(tag),
            ..self
        }
    }

    pub fn is_in(&self, version: i16) -> bool {
        (self.since..=self.until).contains(&version)
    }
}

macro_rules! fields {
    ($($name:ident: $field:expr),* $(,)?) => {
        const { &[$($field.named(stringify!($name))),*] }
    };
}

/// One nested struct.
macro_rules! one {
    ($($fields:tt)*) => { Field::of(Kind::Struct(fields!($($fields)*))) };
}

/// One nested struct, or null.
macro_rules! maybe {
    ($($fields:tt)*) => { Field::of(Kind::Optional(fields!($($fields)*))) };
}

/// An array of structs.
macro_rules! many {
    ($($fields:tt)*) => { Field::of(Kind::Structs(fields!($($fields)*))) };
}

/// Makes an API's request and response [`super::Guarded`], and tests their shapes.
macro_rules! api {
    (flexible since $since:literal; $($message:ident { $($fields:tt)* })*) => {
        $(impl Guarded for kafka_protocol::messages::$message {
            const SHAPE: Shape = Shape { flexible_since: $since, fields: fields!($($fields)*) };
        }

        #[cfg(test)]
        #[test]
        #[allow(non_snake_case)]
        fn $message() {
            $crate::guard::tests::check_shape::<kafka_protocol::messages::$message>(stringify!($message));
        })*
    };
}

pub(super) use {api, fields, many, maybe, one};
