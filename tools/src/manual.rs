//! `doppel completions` and `doppel man`, both made from the argument tree.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Args, Command};
use clap_complete::Shell;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};

use crate::{args, output};

/// Print a shell's completions for this program
#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  doppel completions bash > ~/.local/share/bash-completion/completions/doppel
  doppel completions zsh > \"${fpath[1]}/_doppel\"
  doppel completions fish > ~/.config/fish/completions/doppel.fish")]
pub struct CompletionsArgs {
    /// The shell that will read them
    shell: Shell,
}

/// Print the man page, or write one for every command
#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  doppel man | man -l -
  doppel man --dir ~/.local/share/man/man1")]
pub struct ManArgs {
    /// Write doppel.1, doppel-mirror-stop.1 and so on to this folder, which is made if need be
    #[arg(long)]
    dir: Option<PathBuf>,
}

pub fn completions(args: CompletionsArgs) -> Result<()> {
    // The generator panics if its reader has left.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut args::tree(), "doppel", &mut script);
    output::print(String::from_utf8_lossy(&script).trim_end())
}

pub fn man(args: ManArgs) -> Result<()> {
    let mut tree = args::tree().disable_help_subcommand(true);
    tree.build();
    match args.dir {
        None => output::print(String::from_utf8_lossy(&page(&tree)?).trim_end()),
        Some(folder) => std::fs::create_dir_all(&folder)
            .and_then(|()| write_pages(&tree, &folder))
            .with_context(|| format!("cannot write to {folder:?}; give --dir a writable folder")),
    }
}

fn write_pages(command: &Command, folder: &Path) -> io::Result<()> {
    let name = Man::new(command.clone()).get_filename();
    std::fs::write(folder.join(name), page(command)?)?;
    (command.get_subcommands()).try_for_each(|it| write_pages(it, folder))
}

/// The usage of `--help`, with the options spelt out. The crate's own leaves out their values.
fn synopsis(command: &Command) -> String {
    let usage = command.clone().render_usage().to_string();
    let usage = usage.trim_start_matches("Usage: ");
    let is_named = |long: &str| {
        usage
            .split([' ', '<', '|', '>'])
            .any(|it| it.strip_prefix("--") == Some(long))
    };
    let options = command.get_arguments().filter(|it| !it.is_hide_set());
    let optional = options.filter(|it| it.get_long().is_some_and(|long| !is_named(long)));
    let optional = Vec::from_iter(optional.map(|it| format!("[{it}]")));
    usage.replace("[OPTIONS]", &optional.join(" "))
}

fn page(command: &Command) -> io::Result<Vec<u8>> {
    let source = concat!("doppel ", env!("CARGO_PKG_VERSION"));
    let man = Man::new(command.clone().override_usage(synopsis(command)));
    let (man, mut page) = (man.source(source), Vec::new());
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    man.render_description_section(&mut page)?;
    man.render_options_section(&mut page)?;
    if command.has_subcommands() {
        man.render_subcommands_section(&mut page)?;
    }
    // The crate's own section would fill the examples into one paragraph.
    let help = command
        .get_after_help()
        .map(ToString::to_string)
        .unwrap_or_default();
    let mut examples = Roff::new();
    examples.control("SH", ["EXAMPLES"]).control("nf", []);
    for line in help.lines().filter(|it| *it != "Examples:") {
        examples.text([roman(line)]);
    }
    examples.control("fi", []).to_writer(&mut page)?;
    Ok(page)
}
