//! What can be wrong with settings. Only a declared setting's value is ever shown, and never
//! that of a secret.

use std::path::PathBuf;

use doppel_runtime::limits::SETTINGS_FILE_BYTES;

use crate::quoted::Quoted;

#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    #[error("cannot read the settings file {path:?}: {cause}")]
    Read {
        path: PathBuf,
        cause: std::io::Error,
    },
    #[error("the settings file {path:?} is over the limit of {SETTINGS_FILE_BYTES} bytes")]
    FileTooLarge { path: PathBuf },
    #[error("{0}")]
    Syntax(&'static str),
    #[error("unknown setting {}{}", Quoted(.key), suggestion(*.nearest))]
    Unknown {
        key: String,
        nearest: Option<&'static str>,
    },
    #[error("{key} is {}, but must be {allowed}", Quoted(.value))]
    Invalid {
        key: &'static str,
        value: String,
        allowed: String,
    },
    #[error("the value of {} is over the limit of {limit} bytes", Quoted(.key))]
    ValueTooLong { key: String, limit: usize },
    /// The value is well formed, but clashes with another or asks for what doppel lacks.
    #[error("{key}: {problem}")]
    Unusable { key: &'static str, problem: String },
    /// A security setting that cannot be honoured. The problem never quotes a secret.
    #[error("{}: {problem}", .key.escape_debug())]
    Security { key: String, problem: String },
    /// Another error, with the file and line or the flag that it came from.
    #[error("{place}: {error}")]
    At {
        place: String,
        error: Box<SettingsError>,
    },
}

impl SettingsError {
    /// The setting that the error is about.
    pub fn key(&self) -> Option<&str> {
        match self {
            Self::Read { .. } | Self::FileTooLarge { .. } | Self::Syntax(_) => None,
            Self::Unknown { key, .. }
            | Self::ValueTooLong { key, .. }
            | Self::Security { key, .. } => Some(key),
            Self::Invalid { key, .. } | Self::Unusable { key, .. } => Some(key),
            Self::At { error, .. } => error.key(),
        }
    }

    pub(super) fn at(self, place: String) -> Self {
        Self::At {
            place,
            error: Box::new(self),
        }
    }

    pub(super) fn unusable(key: &'static str, problem: impl ToString) -> Self {
        Self::Unusable {
            key,
            problem: problem.to_string(),
        }
    }

    pub(super) fn security(key: &str, problem: impl ToString) -> Self {
        Self::Security {
            key: key.to_owned(),
            problem: problem.to_string(),
        }
    }

    /// The same error, for a setting that was given under another key.
    pub(super) fn about(self, given: &str) -> Self {
        let key = given.to_owned();
        match self {
            same if same.key() == Some(given) => same,
            Self::Security { problem, .. } | Self::Unusable { problem, .. } => {
                Self::Security { key, problem }
            }
            Self::Unknown { nearest, .. } => Self::Unknown { key, nearest },
            other => Self::security(given, other),
        }
    }

    /// Names the known key that is nearest to `key`, unless none is near at all.
    pub(super) fn unknown(key: &str, known: impl Iterator<Item = &'static str>) -> Self {
        let nearest = known
            .map(|known| (distance(key, known), known))
            .min_by_key(|&(distance, _)| distance)
            .filter(|&(distance, known)| 2 * distance <= known.len().max(key.len().min(KEY_CHARS)))
            .map(|(_, known)| known);
        Self::Unknown {
            key: key.to_owned(),
            nearest,
        }
    }
}

/// No real key is this long, and the distance costs the product of the lengths.
const KEY_CHARS: usize = 100;

/// The edits that turn a typed key into a known one.
pub(super) fn distance(key: &str, known: &str) -> usize {
    let typed: String = key.chars().take(KEY_CHARS).collect();
    let typed = typed.to_ascii_lowercase().replace(['_', '-'], ".");
    match sorted_words(known) == sorted_words(&typed) {
        true => 0,
        false => strsim::osa_distance(&typed, known),
    }
}

/// Swapped words are the usual slip: Kafka has both `max.message.bytes` and `message.max.bytes`.
fn sorted_words(key: &str) -> Vec<&str> {
    let mut words: Vec<&str> = key.split('.').collect();
    words.sort_unstable();
    words
}

fn suggestion(nearest: Option<&str>) -> String {
    match nearest {
        Some(key) => format!("; did you mean {key}?"),
        None => "; docs/settings.md lists the settings".to_owned(),
    }
}
