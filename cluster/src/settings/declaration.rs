//! What a setting's declaration holds, and how a value is checked against it.

use doppel_runtime::limits::SETTING_VALUE_BYTES;

use super::{SettingsError, ValueType};
use crate::quoted::QUOTES;

pub(super) const INT_MAX: i64 = i32::MAX as i64;
pub(super) const LONG_MAX: i64 = i64::MAX;

/// A setting's type and bounds. Numbers carry their least and greatest value.
#[derive(Clone, Copy, Debug)]
pub(super) enum Kind {
    Boolean,
    Short(i64, i64),
    Int(i64, i64),
    Long(i64, i64),
    Ratio,
    OneOf(&'static [&'static str]),
    AnyOf(&'static [&'static str]),
    /// Text of some form: its type on the wire, the form in words, and its check.
    Form(ValueType, &'static str, fn(&str) -> bool),
}

/// Bytes a second. The greatest value means no limit, so that it can override a default.
pub(super) const RATE: Kind = Kind::Long(1, LONG_MAX);

/// The limit that a value of [`RATE`] sets.
pub(super) fn rate_limit(value: Option<&str>) -> Option<u64> {
    value?.parse().ok().filter(|&rate| rate < LONG_MAX as u64)
}

pub(super) const TEXT: Kind = Kind::Form(ValueType::String, "text on one line", |text| {
    !text.contains(char::is_control)
});

impl Kind {
    pub(super) fn value_type(self) -> ValueType {
        match self {
            Self::Boolean => ValueType::Boolean,
            Self::Short(..) => ValueType::Short,
            Self::Int(..) => ValueType::Int,
            Self::Long(..) => ValueType::Long,
            Self::Ratio => ValueType::Double,
            Self::OneOf(_) => ValueType::String,
            Self::AnyOf(_) => ValueType::List,
            Self::Form(value_type, ..) => value_type,
        }
    }

    pub(super) fn is_secret(self) -> bool {
        self.value_type() == ValueType::Password
    }

    /// Ends the sentence "it must be".
    pub(super) fn allowed(self) -> String {
        match self {
            Self::Boolean => "true or false".to_owned(),
            Self::Long(i64::MIN, LONG_MAX) => "a whole number that fits 64 bits".to_owned(),
            Self::Long(min, LONG_MAX) => format!("a whole number from {min} to 2^63-1"),
            Self::Short(min, max) | Self::Int(min, max) | Self::Long(min, max) => {
                format!("a whole number from {min} to {max}")
            }
            Self::Ratio => "a number from 0 to 1".to_owned(),
            Self::OneOf([only]) => (*only).to_owned(),
            Self::OneOf([words @ .., ""]) => format!("{} or empty", words.join(", ")),
            Self::OneOf(words) => format!("one of {}", words.join(", ")),
            Self::AnyOf(words) => format!("a list of any of {}", words.join(", ")),
            Self::Form(_, form, _) => form.to_owned(),
        }
    }

    /// The value as Kafka would print it, if it is allowed.
    fn canonical(self, text: &str) -> Option<String> {
        let word = |words: &[&'static str], text: &str| {
            words
                .iter()
                .copied()
                .find(|word| word.eq_ignore_ascii_case(text))
        };
        match self {
            Self::Boolean => word(&["true", "false"], text).map(str::to_owned),
            Self::Short(min, max) | Self::Int(min, max) | Self::Long(min, max) => {
                let number: i64 = text.parse().ok()?;
                (min..=max).contains(&number).then(|| number.to_string())
            }
            Self::Ratio => {
                let ratio: f64 = text.parse().ok()?;
                (0.0..=1.0).contains(&ratio).then(|| format!("{ratio:?}"))
            }
            Self::OneOf(words) => word(words, text).map(str::to_owned),
            Self::AnyOf(words) => {
                let chosen: Option<Vec<_>> = items(text).map(|item| word(words, item)).collect();
                Some(chosen?.join(","))
            }
            Self::Form(_, _, check) => check(text).then(|| text.to_owned()),
        }
    }
}

/// The items of a comma-separated value.
pub(super) fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split(',')
        .map(str::trim)
        .filter(|item| !item.is_empty())
}

#[derive(Clone, Debug)]
pub(super) struct Setting {
    pub name: &'static str,
    pub kind: Kind,
    /// Without one, the help says what happens when the setting is left out.
    pub default: Option<String>,
    pub help: String,
}

impl Setting {
    pub(super) fn new(name: &'static str, kind: Kind, default: impl ToString, help: &str) -> Self {
        Self {
            default: Some(default.to_string()),
            ..Self::optional(name, kind, help)
        }
    }

    pub(super) fn optional(name: &'static str, kind: Kind, help: &str) -> Self {
        Self {
            name,
            kind,
            default: None,
            help: help.to_owned(),
        }
    }

    /// Checks a value, and returns it in its canonical form.
    pub(super) fn check(&self, value: &str) -> Result<String, SettingsError> {
        if value.len() > SETTING_VALUE_BYTES {
            return Err(SettingsError::ValueTooLong {
                key: self.name.to_owned(),
                limit: SETTING_VALUE_BYTES,
            });
        }
        let value = value.trim();
        // The error below would show it. Its reader checks it.
        if self.kind.is_secret() {
            return Ok(value.to_owned());
        }
        // Java makes both of these part of the value. A folder or a list would then silently
        // name something else.
        let slip = if value.starts_with(QUOTES) {
            ", without quotes"
        } else if value.contains(" #") || value.contains("\t#") {
            "; a comment needs a line of its own"
        } else if let Some(canonical) = self.kind.canonical(value) {
            return Ok(canonical);
        } else {
            ""
        };
        let allowed = self.kind.allowed() + slip;
        Err(SettingsError::Invalid {
            key: self.name,
            value: value.to_owned(),
            allowed,
        })
    }

    /// The help as DescribeConfigs gives it.
    pub(super) fn documentation(&self) -> String {
        self.help.clone()
    }
}
