//! The only way in which a security setting leads to a file.

use std::cell::RefCell;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use doppel_runtime::limits::STORE_BYTES;

use crate::settings::SettingsError;

/// An Ed25519 key in base64.
const SHORTEST_KEY_CHARS: usize = 64;

#[derive(Default)]
pub(in crate::settings) struct Files {
    are_forbidden: bool,
    /// Each with the digest of what was in it.
    read: RefCell<Vec<(PathBuf, u64)>>,
}

impl Files {
    /// For settings that a node has been sent.
    pub(super) fn forbidden() -> Self {
        Self {
            are_forbidden: true,
            ..Self::default()
        }
    }

    pub(super) fn read(&self, key: &str, path: impl AsRef<Path>) -> Result<Vec<u8>, SettingsError> {
        if self.are_forbidden {
            return Err(Self::refusal(key));
        }
        let path = path.as_ref();
        let failed = |cause| {
            let problem = match may_be_contents(path) {
                true => format!("cannot read that file: {cause}; give its path, not its contents"),
                false => format!("cannot read {path:?}: {cause}"),
            };
            SettingsError::security(key, problem)
        };
        let bytes = contents(path).map_err(failed)?;
        self.read
            .borrow_mut()
            .push((path.to_owned(), digest(&bytes)));
        Ok(bytes)
    }

    pub(super) fn refusal(key: &str) -> SettingsError {
        let problem = "a mirror's settings cannot make a node read a file or a variable; give them to \
                       `doppel mirror`, which reads those itself";
        SettingsError::security(key, problem)
    }

    pub(super) fn into_read(self) -> Vec<(PathBuf, u64)> {
        self.read.into_inner()
    }
}

/// A key in PEM or a store in base64, which no error may quote, is easily put where its path belongs.
fn may_be_contents(path: &Path) -> bool {
    let text = path.to_string_lossy();
    let is_in_a_folder = path.parent().is_some_and(Path::is_dir);
    text.contains("-----")
        || (text.len() >= SHORTEST_KEY_CHARS && !text.contains('.') && !is_in_a_folder)
}

pub(super) fn digest(bytes: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    bytes.hash(&mut hasher);
    hasher.finish()
}

/// Of a folder, those of its files, joined. OpenSSL's links to them, which are named `HASH.0`, are left out
/// if there are others.
pub(super) fn contents(path: &Path) -> io::Result<Vec<u8>> {
    let mut paths = vec![path.to_owned()];
    if path.is_dir() {
        paths = fs::read_dir(path)?
            .map(|it| Ok(it?.path()))
            .collect::<io::Result<_>>()?;
        let is_named = |it: &PathBuf| it.extension().is_some_and(|it| it == "pem" || it == "crt");
        let has_named = paths.iter().any(is_named);
        paths.retain(|it| it.is_file() && is_named(it) == has_named);
        paths.sort();
    }
    let mut bytes = Vec::new();
    for path in paths {
        let room = STORE_BYTES + 1 - bytes.len();
        File::open(path)?
            .take(room as u64)
            .read_to_end(&mut bytes)?;
        if bytes.len() > STORE_BYTES {
            return Err(io::Error::other(format!(
                "it is over the limit of {STORE_BYTES} bytes"
            )));
        }
    }
    Ok(bytes)
}
