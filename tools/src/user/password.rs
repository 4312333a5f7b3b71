//! Where `user set` gets its password. It is never an argument, which other processes can read.

use std::fs::File;
use std::io::{IsTerminal, Read, stdin};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use console::Term;
use doppel_cluster::decode_text;
use doppel_net::printable;
use doppel_runtime::limits::PASSWORD_BYTES;

/// The longest password in UTF-16, with a byte order mark and a line's end.
const PASSWORD_FILE_BYTES: usize = 2 * (PASSWORD_BYTES + 3);

pub fn read(file: Option<&Path>, user: &str) -> Result<String> {
    let password = match file {
        None if stdin().is_terminal() => prompt(user)?,
        file => {
            let text = text_of(file, PASSWORD_FILE_BYTES, "give only the password")?;
            text.trim_end_matches(['\r', '\n']).to_owned()
        }
    };
    ensure!(
        password.len() <= PASSWORD_BYTES,
        "the password is over the limit of {PASSWORD_BYTES} bytes; choose a shorter one"
    );
    ensure!(!password.is_empty(), "the password is empty");
    ensure!(
        !password.contains(['\r', '\n']),
        "the password has several lines; give only the password"
    );
    Ok(password)
}

fn prompt(user: &str) -> Result<String> {
    let terminal = Term::stderr();
    ensure!(
        terminal.is_term(),
        "there is no terminal to ask on; use --password-file"
    );
    let ask = |question: &str| {
        terminal.write_str(question)?;
        terminal.read_secure_line()
    };
    let password = ask(&format!("Password for {}: ", printable(user)))?;
    ensure!(password == ask("Again: ")?, "the two passwords differ");
    Ok(password)
}

/// All of a file, or of standard input if there is none or it is `-`.
pub fn text_of(file: Option<&Path>, limit: usize, remedy: &str) -> Result<String> {
    let file = file.filter(|&it| it != Path::new("-"));
    let name = file.map_or("standard input".to_owned(), |it| format!("{it:?}"));
    let mut bytes = Vec::new();
    let mut fill = |reader: &mut dyn Read| reader.take(limit as u64 + 1).read_to_end(&mut bytes);
    let filled = match file {
        Some(path) => File::open(path).and_then(|mut it| fill(&mut it)),
        None => fill(&mut stdin()),
    };
    let count = filled.with_context(|| format!("cannot read {name}"))?;
    ensure!(
        count <= limit,
        "{name} is over the limit of {limit} bytes; {remedy}"
    );
    Ok(decode_text(&bytes)
        .trim_start_matches('\u{feff}')
        .to_owned())
}
