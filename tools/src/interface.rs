//! Checks the argument tree against tests/interface/commands.txt.

#[path = "../../tests/rig/snapshot.rs"]
#[allow(dead_code)]
mod snapshot;

use clap::{Arg, Command};

use self::snapshot::Lines;

fn describe(path: &str, command: &Command, lines: &mut Lines) {
    lines.insert(path.to_owned());
    let is_shown = |arg: &&Arg| !arg.is_hide_set() && arg.get_id() != "help";
    let arguments = Vec::from_iter(command.get_arguments().filter(is_shown));
    // So a new argument that must be given breaks a line.
    let needed = arguments.iter().filter(|arg| arg.is_required_set());
    let needed = Vec::from_iter(needed.map(|arg| spellings(arg).remove(0)));
    lines.insert(format!("{path} needs [{}]", needed.join(" ")));
    for arg in arguments {
        let values =
            (arg.get_possible_values().into_iter()).filter(|_| arg.get_action().takes_values());
        let values = Vec::from_iter(values.map(|it| format!(" = {}", it.get_name())));
        let variable = arg.get_env().map(|it| format!(" = ${}", it.display()));
        let repeats = matches!(arg.get_action(), clap::ArgAction::Append).then(|| "...".to_owned());
        let facts = [Vec::from_iter(variable.into_iter().chain(repeats)), values].concat();
        for spelling in spellings(arg) {
            lines.insert(format!("{path} {spelling}"));
            lines.extend(facts.iter().map(|it| format!("{path} {spelling}{it}")));
        }
    }
    for inner in command.get_subcommands() {
        for name in inner.get_all_aliases().chain([inner.get_name()]) {
            describe(&format!("{path} {name}"), inner, lines);
        }
    }
}

/// A positional argument goes by its place.
fn spellings(arg: &Arg) -> Vec<String> {
    let value = match arg.get_action().takes_values() {
        true => " VALUE",
        false => "",
    };
    let long = (arg.get_long().into_iter()).chain(arg.get_all_aliases().unwrap_or_default());
    let long = long.map(|it| format!("--{it}{value}"));
    let short = arg.get_short().map(|it| format!("-{it}{value}"));
    let place = arg.get_index().map(|it| format!("<{it}>"));
    long.chain(short).chain(place).collect()
}

#[test]
fn every_command_and_flag_is_still_there() {
    let (mut tree, mut lines) = (
        crate::args::tree().disable_help_subcommand(true),
        Lines::new(),
    );
    tree.build();
    describe("doppel", &tree, &mut lines);
    snapshot::assert_kept("commands", &lines);
}
