//! Results go to standard output and all else to standard error. Either may be a closed pipe,
//! which is why nothing here uses `println!`. Text from peers and files is escaped on its way out.

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::{Context, Result};
use comfy_table::presets;
use doppel_net::printable;
use serde::Serialize;

/// Prints a result. The command goes on if the reader has left, so that its exit status holds.
pub fn print(text: impl Display) -> Result<()> {
    reader_present(writeln!(io::stdout().lock(), "{text}")).map(drop)
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    print(serde_json::to_string_pretty(value)?)
}

/// Judges a write to standard output: false if the reader has left, as `head` does.
pub fn reader_present(write: io::Result<()>) -> Result<bool> {
    match write {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(error).context("cannot write to standard output"),
    }
}

pub fn note(text: impl Display) {
    // With standard error gone there is nowhere left to complain.
    let _ = writeln!(io::stderr().lock(), "{}", printable(&text.to_string()));
}

pub fn warn(text: impl Display) {
    note(format_args!("warning: {text}"));
}

/// Fails a command that has said why in its own way.
#[derive(Debug, thiserror::Error)]
#[error("the cause has been reported")]
pub struct Reported;

pub fn error(error: &anyhow::Error) {
    if !error.is::<Reported>() {
        note(format_args!("error: {}", one_line(error)));
    }
}

/// Prints the log that an error from a child node ends with, line by line, and returns the rest.
pub fn without_log(error: anyhow::Error) -> anyhow::Error {
    let text = one_line(&error);
    let Some((first, log)) = text.split_once('\n') else {
        return error;
    };
    log.lines()
        .for_each(|line| note(format_args!("  | {line}")));
    anyhow::anyhow!("{}", first.trim_end_matches(" Its log ends:"))
}

/// An error and its causes. Many errors quote their cause, which is then not repeated.
pub fn one_line(error: &anyhow::Error) -> String {
    let mut line = error.to_string();
    for cause in error.chain().skip(1).map(ToString::to_string) {
        if !line.contains(&cause) {
            line = format!("{line}: {cause}");
        }
    }
    line
}

/// Columns without borders, one line a row, so that `grep` and `awk` can read them.
pub fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = comfy_table::Table::new();
    table.load_preset(presets::NOTHING).set_header(header);
    for row in rows {
        table.add_row(row.iter().map(|cell| printable(cell).to_string()));
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

/// Any bytes as one line of text.
pub fn escaped(bytes: &[u8]) -> String {
    let chunks = bytes.utf8_chunks();
    chunks
        .map(|it| format!("{}{}", printable(it.valid()), it.invalid().escape_ascii()))
        .collect()
}

/// A table cell for a value that may be unknown.
pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::*;

    #[test]
    fn a_cause_that_its_error_quotes_is_printed_once() {
        let error = anyhow!("refused")
            .context("a:1: refused")
            .context("cannot connect");
        assert_eq!(one_line(&error), "cannot connect: a:1: refused");
    }

    #[test]
    fn a_table_lines_up_and_keeps_each_row_on_one_line() {
        let rows = [
            vec!["orders".into(), "1".into()],
            vec!["a".into(), "x\ny\x1b[2J".into()],
        ];
        let text = table(&["NAME", "N"], rows);
        let lines: Vec<_> = text.lines().collect();
        assert_eq!(lines[..2], ["NAME    N", "orders  1"]);
        assert_eq!(lines.len(), 3);
        assert!(!text.contains('\x1b'));
    }

    #[test]
    fn bytes_that_are_not_plain_text_are_escaped() {
        assert_eq!(escaped(b"\xc3\xbc\xff\n\x1b"), r"ü\xff\n\u{1b}");
    }

    #[test]
    fn a_closed_pipe_is_no_error_but_a_full_disk_is() {
        assert!(!reader_present(Err(io::ErrorKind::BrokenPipe.into())).unwrap());
        assert!(reader_present(Err(io::ErrorKind::StorageFull.into())).is_err());
    }
}
