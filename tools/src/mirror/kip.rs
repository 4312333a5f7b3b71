//! KIP-1279's spelling, in which the command is a flag: `doppel mirror --start --mirror dr`.
//!
//! It is rewritten to `doppel mirror start dr` before parsing, so the two cannot drift apart.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use clap::Command;

/// The command line in doppel's own spelling, or else what is wrong with its usage.
pub fn respell(tree: &Command, mut words: Vec<OsString>) -> Result<Vec<OsString>, String> {
    let at = skip_shared_flags(tree, &words, 1);
    let Some(mirror) = tree.find_subcommand("mirror") else {
        return Ok(words);
    };
    if words.get(at).is_none_or(|word| word != "mirror") {
        return Ok(words);
    }
    let first_at = skip_shared_flags(tree, &words, at + 1);
    let Some(first) = words.get(first_at) else {
        return Ok(words);
    };
    if let Some(command) = mirror.find_subcommand(first) {
        // The two are easily mixed, as in `stop --mirror dr`.
        let flags = words[first_at..].iter().take_while(|&word| word != "--");
        let mut flags = flags.filter_map(|word| flag(word));
        if !flags.any(|(key, _)| matches!(key, "mirror" | "mirror-config")) {
            return Ok(words);
        }
        words[first_at] = format!("--{}", command.get_name()).into();
    } else if !first.as_bytes().starts_with(b"--") || is_help(first) {
        return Ok(words);
    }
    let rest = words.split_off(at + 1);
    words.extend(Spelt::read(mirror, rest)?.into_words(mirror)?);
    Ok(words)
}

/// The place of the first word from `at` on that is no shared flag, and no value of one.
fn skip_shared_flags(tree: &Command, words: &[OsString], mut at: usize) -> usize {
    while let Some((name, value)) = words.get(at).and_then(|word| flag(word))
        && let Some(shared) = tree.get_arguments().find(|it| it.get_long() == Some(name))
        && shared.is_global_set()
    {
        at += 1 + usize::from(value.is_none() && shared.get_action().takes_values());
    }
    at
}

/// Splits `--name` or `--name=value`.
fn flag(word: &OsStr) -> Option<(&str, Option<&OsStr>)> {
    let rest = word.as_bytes().strip_prefix(b"--")?;
    let mut parts = rest.splitn(2, |&byte| byte == b'=');
    let name = str::from_utf8(parts.next()?).ok()?;
    Some((name, parts.next().map(OsStr::from_bytes)))
}

fn is_help(word: &OsStr) -> bool {
    word == "--help" || word == "-h"
}

#[derive(Default)]
struct Spelt<'a> {
    actions: Vec<&'a Command>,
    name: Option<OsString>,
    config_file: Option<OsString>,
    /// The words that both spellings share.
    others: Vec<OsString>,
}

impl<'a> Spelt<'a> {
    fn read(mirror: &'a Command, words: Vec<OsString>) -> Result<Self, String> {
        let mut spelt = Self::default();
        let mut words = words.into_iter();
        while let Some(word) = words.next() {
            let (key, value) = flag(&word).unwrap_or_default();
            let place = match (key, mirror.find_subcommand(key)) {
                ("mirror", _) => &mut spelt.name,
                ("mirror-config", _) => &mut spelt.config_file,
                (_, Some(action)) if value.is_none() => {
                    spelt.actions.push(action);
                    continue;
                }
                _ => {
                    spelt.others.push(word);
                    continue;
                }
            };
            let next = || words.next().filter(|it| flag(it).is_none());
            let value = value.map(OsStr::to_owned).or_else(next);
            let value = value.ok_or_else(|| format!("--{key} needs a value"))?;
            if place.replace(value).is_some() {
                return Err(format!("--{key} is given twice; leave one out"));
            }
        }
        Ok(spelt)
    }

    fn into_words(self, mirror: &Command) -> Result<Vec<OsString>, String> {
        let wants_help = self.others.iter().any(|word| is_help(word));
        let command = match self.actions[..] {
            [command] => command,
            _ if wants_help => return Ok(vec!["--help".into()]),
            _ => {
                let flags = mirror.get_subcommands();
                let flags = Vec::from_iter(flags.map(|it| format!("--{}", it.get_name())));
                return Err(format!(
                    "begin with a command, or give exactly one of {}",
                    flags.join(", ")
                ));
            }
        };
        let action = command.get_name();
        let idle = |key| format!("--{key} does not apply to --{action}; leave it out");
        let mut words = vec![OsString::from(action)];
        words.extend(self.others);
        if let Some(file) = self.config_file {
            let mut flags = command.get_arguments();
            if !flags.any(|it| it.get_long() == Some("config-file")) {
                return Err(idle("mirror-config"));
            }
            let mut word = OsString::from("--config-file=");
            word.push(file);
            words.push(word);
        }
        match (self.name, command.get_positionals().next()) {
            (Some(name), Some(_)) => words.extend(["--".into(), name]),
            (Some(_), None) => return Err(idle("mirror")),
            (None, Some(name)) if name.is_required_set() && !wants_help => {
                return Err(format!("--{action} needs --mirror NAME"));
            }
            (None, _) => {}
        }
        Ok(words)
    }
}

#[cfg(test)]
mod tests {
    use clap::error::ErrorKind;

    use crate::args::Cli;

    fn parse(line: &str) -> Result<String, clap::Error> {
        let words = ["doppel"].into_iter().chain(line.split(' '));
        Cli::from_words(words).map(|cli| format!("{cli:?}"))
    }

    #[test]
    fn both_spellings_mean_the_same() {
        for (kip, own) in [
            (
                "mirror --bootstrap-server a:1 --create --mirror dr --mirror-config f",
                "mirror create dr --config-file f --bootstrap-server a:1",
            ),
            (
                "--json mirror --topics a,b --mirror=dr --start",
                "mirror start dr --topics a,b --json",
            ),
            (
                "--bootstrap-server mirror mirror --mirror list --stop",
                "mirror stop list --bootstrap-server mirror",
            ),
            (
                "mirror --alter --mirror-config=-a=b --mirror dr",
                "mirror alter dr --config-file=-a=b",
            ),
            ("mirror --recover --mirror -x", "mirror recover -- -x"),
            ("mirror --json stop --mirror dr", "mirror stop dr --json"),
            ("mirror --json --list", "mirror list --json"),
            ("mirror --describe --failed", "mirror describe --failed"),
            ("mirror --describe --mirror dr", "mirror describe dr"),
        ] {
            assert_eq!(parse(kip).unwrap(), parse(own).unwrap());
        }
    }

    #[test]
    fn wrong_usage_is_named_in_the_spelling_that_was_used() {
        for (line, complaint) in [
            ("mirror --mirror dr", "exactly one of --create, "),
            ("mirror --start --stop --mirror dr", "exactly one of"),
            ("mirror --start", "--start needs --mirror NAME"),
            ("mirror create dr --mirror-config f", "needs --mirror NAME"),
            ("mirror --start --mirror", "--mirror needs a value"),
            ("mirror --mirror --start", "--mirror needs a value"),
            ("mirror --stop --mirror a --mirror b", "given twice"),
            ("mirror --list --mirror dr", "--mirror does not apply"),
            (
                "mirror --stop --mirror dr --mirror-config f",
                "--mirror-config does not apply to --stop",
            ),
            ("mirror --stop --mirror dr --topics", "--topics"),
            ("mirror --stop --mirror dr other", "unexpected argument"),
            ("topic --list", "unexpected argument"),
            ("--bootstrap-server", "--bootstrap-server"),
        ] {
            let error = parse(line).unwrap_err();
            assert_eq!(error.exit_code(), 2, "{line}");
            assert!(error.to_string().contains(complaint), "{line}: {error}");
        }
    }

    #[test]
    fn help_needs_no_mirror() {
        for (line, shown) in [
            ("mirror --help", "--mirror-config"),
            ("mirror --mirror dr --help", "--mirror-config"),
            ("mirror --start --help", "--exclude"),
        ] {
            let help = parse(line).unwrap_err();
            assert_eq!(help.kind(), ErrorKind::DisplayHelp, "{line}");
            assert!(help.to_string().contains(shown), "{line}: {help}");
        }
    }
}
