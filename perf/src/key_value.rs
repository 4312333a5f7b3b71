//! A setting on a command line.

/// Parses `KEY=VALUE`. The value may be empty, and may hold `=`.
pub fn key_value(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((key, value)) if !key.trim().is_empty() => {
            Ok((key.trim().to_owned(), value.trim().to_owned()))
        }
        _ => Err("write it as KEY=VALUE"),
    }
}
