//! Reads Java properties files.
//!
//! The `java-properties` crate is not used, because it refuses a comment such as `# C:\users`
//! and escaped surrogate pairs, and silently drops a last line that ends in a backslash.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use doppel_runtime::limits::SETTINGS_FILE_BYTES;

use super::SettingsError;

const BOM: char = '\u{feff}';

/// The keys and values of one file. It has no `Debug`, since a value may be a secret.
#[derive(Clone, Default)]
pub struct Properties {
    file: String,
    /// Where a key is repeated, its last value, as in Java.
    pub values: BTreeMap<String, String>,
    lines: BTreeMap<String, usize>,
    /// The keys that were repeated with another value, with the line that lost.
    replaced: BTreeMap<String, usize>,
    /// The first line with a backslash that escapes nothing, as in the pattern `t\d+`.
    lost_backslash: Option<usize>,
}

/// Reads a properties file in UTF-8, Latin-1 or UTF-16. Values lose the spaces around them.
pub fn read_properties(path: impl AsRef<Path>) -> Result<Properties, SettingsError> {
    let path = path.as_ref();
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| {
            file.take(SETTINGS_FILE_BYTES as u64 + 1)
                .read_to_end(&mut bytes)
        })
        .map_err(|cause| SettingsError::Read {
            path: path.to_owned(),
            cause,
        })?;
    if bytes.len() > SETTINGS_FILE_BYTES {
        return Err(SettingsError::FileTooLarge {
            path: path.to_owned(),
        });
    }
    Properties::parse(&path.to_string_lossy(), &bytes)
}

impl Properties {
    /// Errors and warnings name `file`.
    pub fn parse(file: &str, bytes: &[u8]) -> Result<Self, SettingsError> {
        let mut properties = Self {
            file: file.escape_debug().to_string(),
            ..Self::default()
        };
        let text = decode_text(bytes).replace("\r\n", "\n");
        if text.starts_with("-----BEGIN") {
            let problem = "it is a certificate or a key, not settings; name it in a properties file, as ssl.truststore.location or ssl.keystore.location";
            return Err(SettingsError::Syntax(problem).at(properties.place(1)));
        }
        // Old DOS tools end a file with Ctrl-Z.
        let lines = text.trim_end_matches('\u{1a}').split(['\n', '\r']);
        // Joining files leaves a byte order mark at the start of a later line.
        let mut lines = lines
            .map(|line| line.trim_start_matches(BOM).trim_start())
            .zip(1..);
        while let Some((mut line, number)) = lines.next() {
            if line.is_empty() || line.starts_with(['#', '!']) {
                continue;
            }
            let mut joined = String::new();
            while let Some(start) = continued(line) {
                joined.push_str(start);
                line = lines.next().map_or("", |(next, _)| next);
            }
            joined.push_str(line);
            if !joined.is_empty() {
                let (key, value) = key_and_value(&joined).map_err(|problem| {
                    SettingsError::Syntax(problem).at(properties.place(number))
                })?;
                properties.insert(key, value, number);
                if loses_a_backslash(&joined) {
                    properties.lost_backslash.get_or_insert(number);
                }
            }
        }
        Ok(properties)
    }

    /// Adds the file and line to an error about one of this file's keys.
    pub fn locate(&self, error: SettingsError) -> SettingsError {
        match error.key().and_then(|key| self.lines.get(key)) {
            Some(&line) => self.hide_stray_text(error).at(self.place(line)),
            None => error,
        }
    }

    fn hide_stray_text(&self, mut error: SettingsError) -> SettingsError {
        let has_secrets = |key: &String| {
            key.split('.')
                .any(|it| ["ssl", "sasl", "password"].contains(&it))
        };
        if let SettingsError::Unknown { key, .. } = &mut error
            && self.name_of(key) != *key
            && self.values.keys().any(has_secrets)
        {
            *key = doppel_security::Secret::HIDDEN.to_owned();
        }
        error
    }

    /// The key, unless it may be a piece of a secret that has slipped onto a line of its own.
    pub(super) fn name_of(&self, key: &str) -> String {
        let is_plain = key
            .bytes()
            .all(|it| it.is_ascii_lowercase() || b"._-".contains(&it));
        match self.lines.get(key) {
            Some(line) if !is_plain || self.values[key].is_empty() => format!("line {line}"),
            _ => key.to_owned(),
        }
    }

    /// Like [`Self::locate`], but does not quote an unknown key that may be the rest of a secret above it.
    pub(super) fn locate_discreetly(&self, error: SettingsError) -> SettingsError {
        const SECRETS: [&str; 5] = [
            ".password",
            ".jaas.config",
            ".key",
            ".secret",
            ".seed.users",
        ];
        if let SettingsError::Unknown { key, .. } = &error
            && let Some(&line) = self.lines.get(key).filter(|_| self.name_of(key) != *key)
            && let Some(secret) = (self.lines.iter())
                .filter(|&(key, &at)| at < line && SECRETS.iter().any(|it| key.ends_with(it)))
                .map(|(_, at)| at)
                .max()
        {
            let problem = "it is no setting; to continue a value, end each of its lines but the last with a backslash";
            let place = format!("{}, after the secret on line {secret}", self.place(line));
            return SettingsError::Syntax(problem).at(place);
        }
        self.locate(error)
    }

    /// Warns of keys that are set to two different values, and of a backslash that is dropped.
    pub fn warnings(&self) -> Vec<String> {
        let warning = |(key, &line): (&String, &usize)| {
            let (place, last) = (self.place(line), self.lines[key]);
            format!(
                "{place}: {} is set again on line {last}, which wins",
                key.escape_debug()
            )
        };
        let backslash = self.lost_backslash.map(|line| {
            format!(
                r"{}: a single backslash is dropped; write \\ to keep one",
                self.place(line)
            )
        });
        self.replaced.iter().map(warning).chain(backslash).collect()
    }

    fn insert(&mut self, key: String, value: String, line: usize) {
        if let Some(earlier) = self.lines.insert(key.clone(), line)
            && self.values[&key] != value
        {
            self.replaced.insert(key.clone(), earlier);
        }
        self.values.insert(key, value);
    }

    fn place(&self, line: usize) -> String {
        format!("{}, line {line}", self.file)
    }
}

/// Text in UTF-8, Latin-1 or UTF-16. A byte order mark stays.
pub fn decode_text(bytes: &[u8]) -> String {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16_lossy(&units)
    };
    match bytes {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => utf16(bytes, u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => utf16(bytes, u16::from_be_bytes),
        // Line by line, so that one Latin-1 comment does not garble a UTF-8 value.
        _ => (bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes))
            .split_inclusive(|&byte| byte == b'\n' || byte == b'\r')
            .map(|line| match str::from_utf8(line) {
                Ok(text) => text.to_owned(),
                Err(_) => line.iter().copied().map(char::from).collect(),
            })
            .collect(),
    }
}

/// The line without its final backslash, if that joins it to the next. Java would take a space
/// after the backslash as the end of the value, which no author means.
fn continued(line: &str) -> Option<&str> {
    let line = line.trim_end();
    let backslashes = line.len() - line.trim_end_matches('\\').len();
    (backslashes % 2 == 1).then(|| &line[..line.len() - 1])
}

fn key_and_value(line: &str) -> Result<(String, String), &'static str> {
    if line.contains('\0') {
        return Err("this is not text; give a properties file of KEY=VALUE lines");
    }
    let mut escaped = false;
    let ends_key = |c: char| {
        let ends = !escaped && (c == '=' || c == ':' || c.is_whitespace());
        escaped = !escaped && c == '\\';
        ends
    };
    let (key, rest) = line.split_at(line.find(ends_key).unwrap_or(line.len()));
    if key.is_empty() {
        return Err("the line has no key; write KEY=VALUE");
    }
    let rest = rest.trim_start();
    let value = rest.strip_prefix(['=', ':']).unwrap_or(rest);
    Ok((unescape(key)?, unescape(value)?.trim().to_owned()))
}

fn loses_a_backslash(line: &str) -> bool {
    let mut chars = line.chars();
    while chars.any(|c| c == '\\') {
        if chars.next().is_some_and(|c| !"tnrfu\\=:#! \"'".contains(c)) {
            return true;
        }
    }
    false
}

fn unescape(text: &str) -> Result<String, &'static str> {
    const BAD_ESCAPE: &str =
        r"\u must be followed by the four hex digits of a character; write \\ for a backslash";
    // An escape is a UTF-16 unit, so it may be half of a character.
    let mut units: Vec<u16> = Vec::with_capacity(text.len());
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        let c = match (c == '\\').then(|| chars.next()).flatten() {
            None => c,
            Some('t') => '\t',
            Some('n') => '\n',
            Some('r') => '\r',
            Some('f') => '\x0c',
            Some('u') => {
                let unit = (0..4).try_fold(0, |unit, _| {
                    Some(unit * 16 + chars.next()?.to_digit(16)? as u16)
                });
                units.push(unit.ok_or(BAD_ESCAPE)?);
                continue;
            }
            Some(other) => other,
        };
        units.extend_from_slice(c.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16(&units).map_err(|_| BAD_ESCAPE)
}
