//! Users' and peers' text, made fit for a message.

use std::fmt::{self, Write};

/// What may open a quotation, also after a word processor has had it.
pub(crate) const QUOTES: [char; 4] = ['"', '\'', '“', '‘'];
const SHOWN_CHARS: usize = 300;

/// Prints text in quotes, cut short if long, with anything invisible escaped. Backslashes stay
/// single, so that a pattern reads as it was typed.
pub(crate) struct Quoted<'a>(pub &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut chars = self.0.chars();
        f.write_char('\'')?;
        for c in chars.by_ref().take(SHOWN_CHARS) {
            match c {
                '\\' | '\'' | '"' => f.write_char(c)?,
                _ => write!(f, "{}", c.escape_debug())?,
            }
        }
        f.write_str(if chars.next().is_some() { "…'" } else { "'" })
    }
}
