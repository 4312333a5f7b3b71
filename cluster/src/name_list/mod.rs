//! A LIST: names and regular expressions, split at commas and matched against whole names.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use doppel_runtime::limits::{LIST_BYTES, LIST_PROGRAM_BYTES, PATTERN_PROGRAM_BYTES};
use regex::bytes::{RegexSet, RegexSetBuilder};

use crate::names::is_name_char;
use crate::quoted::{QUOTES, Quoted};

/// Why a list cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ListError {
    #[error("the list has {0} bytes, and the limit is {LIST_BYTES}; use a pattern")]
    TooLong(usize),
    #[error("{} is not a valid regular expression: {problem}", Quoted(.pattern))]
    Pattern { pattern: String, problem: String },
    /// As a pattern it would match nothing, which in an exclude list nobody would notice.
    #[error("{} is not a name; separate names with commas, and leave out quotes", Quoted(.0))]
    Punctuation(String),
    #[error(
        "the patterns compile to more than {LIST_PROGRAM_BYTES} bytes; use fewer or simpler ones"
    )]
    TooComplex,
}

/// A parsed list. An entry made only of a topic name's characters is a plain name, so its dots
/// are literal. An empty list matches nothing.
#[derive(Clone, Debug, Default)]
pub struct NameList(Arc<Entries>);

#[derive(Debug, Default)]
struct Entries {
    text: String,
    names: BTreeSet<String>,
    patterns: Vec<String>,
    compiled: Option<RegexSet>,
}

/// The entries of a list that match nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Unmatched {
    pub names: Vec<String>,
    pub patterns: Vec<String>,
}

impl NameList {
    pub fn parse(text: &str) -> Result<Self, ListError> {
        if text.len() > LIST_BYTES {
            return Err(ListError::TooLong(text.len()));
        }
        let mut list = Entries {
            text: text.trim().to_owned(),
            ..Entries::default()
        };
        let mut seen = BTreeSet::new();
        for entry in split(text).into_iter().map(str::trim) {
            if entry.is_empty() || !seen.insert(entry) {
                continue;
            }
            if entry.chars().all(is_name_char) {
                list.names.insert(entry.to_owned());
            } else if entry.starts_with(QUOTES) || entry.chars().all(is_name_char_or_gap) {
                return Err(ListError::Punctuation(entry.to_owned()));
            } else {
                check_syntax(entry)?;
                list.patterns.push(entry.to_owned());
            }
        }
        if !list.patterns.is_empty() {
            list.compiled = Some(compile_all(&list.patterns)?);
        }
        Ok(Self(Arc::new(list)))
    }

    /// Holds lists that are kept together to the limit of one list, unless the `new` ones add nothing large.
    /// Only a counted repeat makes a pattern much larger than its text.
    pub(crate) fn check_together<'a>(
        held: impl Iterator<Item = &'a Self>,
        new: &[&'a Self],
    ) -> Result<(), ListError> {
        let mut lists = BTreeMap::from_iter(held.map(|list| (list.as_str(), list)));
        let is_large = |pattern: &&str| pattern.contains('{');
        let mut adds = |list: &&'a Self| {
            lists.insert(list.as_str(), list).is_none() && list.patterns().any(|it| is_large(&it))
        };
        if new.iter().filter(|list| adds(list)).count() == 0 {
            return Ok(());
        }
        let large = lists.values().flat_map(|it| it.patterns()).filter(is_large);
        let set = compile(&Vec::from_iter(large.map(String::from)), LIST_PROGRAM_BYTES);
        set.map(drop).map_err(|_| ListError::TooComplex)
    }

    pub fn matches(&self, name: &str) -> bool {
        self.has_name(name)
            || self
                .0
                .compiled
                .as_ref()
                .is_some_and(|set| set.is_match(name.as_bytes()))
    }

    /// Whether `name` is one of the plain names.
    pub fn has_name(&self, name: &str) -> bool {
        self.0.names.contains(name)
    }

    /// The plain names, sorted.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.names.iter().map(String::as_str)
    }

    /// The patterns, as they were written.
    pub fn patterns(&self) -> impl Iterator<Item = &str> {
        self.0.patterns.iter().map(String::as_str)
    }

    pub fn is_empty(&self) -> bool {
        self.0.names.is_empty() && self.0.patterns.is_empty()
    }

    /// The list as it was written.
    pub fn as_str(&self) -> &str {
        &self.0.text
    }

    /// The entries that match none of `existing`.
    pub fn unmatched(&self, existing: impl IntoIterator<Item = impl AsRef<str>>) -> Unmatched {
        let mut names: BTreeSet<&str> = self.names().collect();
        let mut patterns: BTreeSet<usize> = (0..self.0.patterns.len()).collect();
        for name in existing {
            names.remove(name.as_ref());
            if let Some(set) = self.0.compiled.as_ref().filter(|_| !patterns.is_empty()) {
                for index in set.matches(name.as_ref().as_bytes()) {
                    patterns.remove(&index);
                }
            }
        }
        Unmatched {
            names: names.into_iter().map(str::to_owned).collect(),
            patterns: patterns
                .into_iter()
                .map(|i| self.0.patterns[i].clone())
                .collect(),
        }
    }
}

/// Splits at the commas that are not part of a pattern.
fn split(text: &str) -> Vec<&str> {
    let mut entries = Vec::new();
    let (mut start, mut groups, mut classes) = (0, 0usize, 0usize);
    let mut chars = text.char_indices().peekable();
    while let Some((at, c)) = chars.next() {
        match c {
            '\\' => _ = chars.next(),
            '[' => {
                classes += 1;
                // A bracket that comes first in a class is one of its members.
                chars.next_if(|&(_, c)| c == '^');
                chars.next_if(|&(_, c)| c == ']');
            }
            ']' => classes = classes.saturating_sub(1),
            _ if classes > 0 => {}
            '(' | '{' => groups += 1,
            ')' | '}' => groups = groups.saturating_sub(1),
            ',' if groups == 0 => {
                entries.push(&text[start..at]);
                start = at + 1;
            }
            _ => {}
        }
    }
    entries.push(&text[start..]);
    entries
}

fn is_name_char_or_gap(c: char) -> bool {
    is_name_char(c) || c.is_whitespace() || c == ';'
}

fn expression(pattern: &str) -> &str {
    if pattern == "*" { ".*" } else { pattern }
}

/// Checks a pattern before it is anchored: `a)|(b` is only valid inside the anchors' group.
fn check_syntax(pattern: &str) -> Result<(), ListError> {
    let mut parser = regex_syntax::ParserBuilder::new()
        .unicode(false)
        .utf8(false)
        .build();
    let mut problem = match parser.parse(expression(pattern)) {
        Ok(_) => return Ok(()),
        Err(regex_syntax::Error::Parse(error)) => error.kind().to_string(),
        Err(regex_syntax::Error::Translate(error)) => error.kind().to_string(),
        Err(_) => "its syntax is wrong".to_owned(),
    };
    if pattern.starts_with('*') {
        problem.push_str("; write '.*' for any text");
    } else if pattern.contains("(?!") {
        problem.push_str("; put what to leave out in the exclude list");
    }
    Err(ListError::Pattern {
        pattern: pattern.to_owned(),
        problem,
    })
}

fn compile_all(patterns: &[String]) -> Result<RegexSet, ListError> {
    let compile_one = |pattern: &String| {
        compile(std::slice::from_ref(pattern), PATTERN_PROGRAM_BYTES).map_err(|error| {
            let problem = match error {
                regex::Error::CompiledTooBig(limit) => {
                    format!("it compiles to more than {limit} bytes; use smaller repeat counts")
                }
                _ => "it cannot be matched against a whole name".to_owned(),
            };
            ListError::Pattern {
                pattern: pattern.clone(),
                problem,
            }
        })
    };
    if let [only] = patterns {
        return compile_one(only);
    }
    // The whole list goes first, since its limit bounds the work of compiling each pattern.
    let set = compile(patterns, LIST_PROGRAM_BYTES);
    if !matches!(set, Err(regex::Error::CompiledTooBig(_))) {
        // Only a counted repeat makes a short pattern large, and only a comment hides the anchor.
        for pattern in patterns
            .iter()
            .filter(|pattern| pattern.contains(['{', '#']))
        {
            compile_one(pattern)?;
        }
    }
    set.map_err(|_| ListError::TooComplex)
}

/// Classes such as `\w` are ASCII, as in Java. That also keeps `\w{1,249}` small.
fn compile(patterns: &[String], limit_bytes: usize) -> Result<RegexSet, regex::Error> {
    let anchored = patterns
        .iter()
        .map(|pattern| format!(r"\A(?:{})\z", expression(pattern)));
    RegexSetBuilder::new(anchored)
        .unicode(false)
        .size_limit(limit_bytes)
        .build()
}

#[cfg(test)]
mod tests;
