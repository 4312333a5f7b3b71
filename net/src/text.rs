//! Protocol numbers and peers' text, made fit for a message.

use std::borrow::Cow;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;

/// Kafka's name for an error code, such as `NOT_LEADER_OR_FOLLOWER`.
pub fn error_name(code: i16) -> String {
    let camel_case = match ResponseError::try_from_code(code) {
        None => return "NONE".to_owned(),
        Some(ResponseError::Unknown(_)) => return format!("ERROR_{code}"),
        Some(error) => format!("{error:?}"),
    };
    let mut name = String::new();
    for letter in camel_case.chars() {
        if letter.is_ascii_uppercase() && !name.is_empty() {
            name.push('_');
        }
        name.push(letter.to_ascii_uppercase());
    }
    name
}

/// Kafka's name for an API key, such as `ListOffsets`.
pub fn api_name(key: i16) -> String {
    ApiKey::try_from(key).map_or_else(|_| format!("API key {key}"), |api| format!("{api:?}"))
}

/// The text with everything escaped that could break a line, drive a terminal or reorder what it
/// shows.
pub fn printable(text: &str) -> Cow<'_, str> {
    let needs_escape =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(needs_escape) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if needs_escape(c) {
            escaped.extend(c.escape_default());
        } else {
            escaped.push(c);
        }
    }
    Cow::Owned(escaped)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn error_codes_get_kafkas_names() {
        assert_eq!(error_name(0), "NONE");
        assert_eq!(error_name(-1), "UNKNOWN_SERVER_ERROR");
        assert_eq!(error_name(6), "NOT_LEADER_OR_FOLLOWER");
        assert_eq!(error_name(100), "UNKNOWN_TOPIC_ID");
        assert_eq!(error_name(9999), "ERROR_9999");
    }

    #[test]
    fn only_control_characters_are_escaped() {
        assert!(matches!(printable("grüße 'x'"), Cow::Borrowed(_)));
        assert_eq!(printable("a\n\x1b[2Jü\u{202e}"), r"a\n\u{1b}[2Jü\u{202e}");
    }
}
