//! Which names a topic or a mirror may have. A name that passes is safe as part of a path.

use doppel_runtime::limits::NAME_BYTES;

use crate::quoted::Quoted;

/// A name that breaks the rules.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{} is not a valid {owner} name: {problem}", Quoted(.name))]
pub struct NameError {
    owner: &'static str,
    name: String,
    problem: Problem,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
enum Problem {
    #[error("it is empty")]
    Empty,
    #[error("'.' and '..' are reserved")]
    Dots,
    #[error("it has {0} characters, and the limit is {NAME_BYTES}")]
    TooLong(usize),
    #[error("it contains {0:?}; use only ASCII letters, digits, '.', '_' and '-'")]
    Character(char),
}

/// Checks a topic name by Kafka's rules.
pub fn check_topic_name(name: &str) -> Result<(), NameError> {
    check("topic", name)
}

/// Checks a mirror name, by the same rules as a topic's.
pub fn check_mirror_name(name: &str) -> Result<(), NameError> {
    check("mirror", name)
}

pub(crate) fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-')
}

fn check(owner: &'static str, name: &str) -> Result<(), NameError> {
    let problem = match name.chars().find(|&c| !is_name_char(c)) {
        Some(c) => Problem::Character(c),
        None if name.is_empty() => Problem::Empty,
        None if name == "." || name == ".." => Problem::Dots,
        None if name.len() > NAME_BYTES => Problem::TooLong(name.len()),
        None => return Ok(()),
    };
    Err(NameError {
        owner,
        name: name.to_owned(),
        problem,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_follow_kafkas_rules() {
        for name in [
            "a",
            "...",
            "__mirror_state",
            "EU.orders-1",
            &"a".repeat(249),
        ] {
            assert_eq!(check_topic_name(name), Ok(()));
        }
        for name in [
            "",
            ".",
            "..",
            "../a",
            "a/b",
            "a b",
            "é",
            "a\0",
            &"a".repeat(250),
        ] {
            assert!(
                check_topic_name(name).is_err() && check_mirror_name(name).is_err(),
                "{name}"
            );
        }
    }

    #[test]
    fn the_message_names_the_character_and_escapes_it() {
        let message = check_mirror_name("a\nb").unwrap_err().to_string();
        assert!(message.starts_with(r"'a\nb' is not a valid mirror name: it contains '\n'"));
    }
}
