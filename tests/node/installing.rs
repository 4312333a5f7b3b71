//! What is shipped beside the program: completions, man pages, sample settings and the seccomp profile.

use std::path::Path;
use std::process::Command;

use doppel_cluster::NodeSettings;

use crate::rig::{DOPPEL, assert_names, run, scratch_dir, seccomp};

const PACKAGING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../packaging");

#[test]
fn bash_completes_commands_and_flags() {
    let script = r#"source <("$0" completions bash)
        COMP_WORDS=(doppel "$@") COMP_CWORD=$#
        _doppel doppel "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
        echo "${COMPREPLY[*]}""#;
    for (typed, offered) in [
        ("doc", "doctor"),
        ("mirror pro", "promote"),
        ("mirror stop --dr", "--dry-run"),
    ] {
        let mut bash = Command::new("bash");
        bash.args(["-c", script, DOPPEL]).args(typed.split(' '));
        assert_eq!(run(&mut bash, "").succeeds().lines(), [offered]);
    }
    run(Command::new(DOPPEL).args(["completions", "csh"]), "").refuses(&["bash", "zsh", "fish"]);
}

#[test]
fn every_command_has_a_man_page_with_its_examples() {
    let folder = scratch_dir();
    let pages = folder.path().join("man1");
    run(Command::new(DOPPEL).args(["man", "--dir"]).arg(&pages), "").succeeds();
    let read = |path| std::fs::read_to_string(path).unwrap();
    for page in pages.read_dir().unwrap() {
        assert_names(
            &read(page.unwrap().path()),
            &[".SH SYNOPSIS", ".SH EXAMPLES\n.nf\n"],
        );
    }
    assert_names(
        &read(pages.join("doppel-mirror-stop.1")),
        &[r"\-\-dry\-run", "doppel mirror stop"],
    );
    let stop = read(pages.join("doppel-mirror-stop.1"));
    let synopsis = stop.split(".SH ").find(|it| it.starts_with("SYNOPSIS"));
    assert_names(synopsis.unwrap(), &[r"[\-\-topics <", "<NAME>"]);
    let printed = run(Command::new(DOPPEL).arg("man"), "").succeeds().stdout;
    assert_eq!(printed, read(pages.join("doppel.1")));
}

#[test]
fn the_shipped_settings_load_without_a_warning_and_name_what_the_manual_does() {
    for (name, host) in [
        ("doppel.properties", "localhost"),
        ("container.properties", ""),
    ] {
        let file = Path::new(PACKAGING).join(name);
        let (settings, warnings) = NodeSettings::load(Some(&file), &[]).unwrap();
        assert_eq!(warnings, [""; 0]);
        assert_eq!(settings.log_dirs, [Path::new("/var/lib/doppel")]);
        assert_eq!(
            settings.listeners[0].advertised.to_string(),
            "localhost:9092"
        );
        let binds = [
            &settings.listeners[0].bind,
            &settings.http.unwrap().listener,
        ];
        assert_eq!(
            binds.map(ToString::to_string),
            [9092, 9094].map(|port| format!("{host}:{port}"))
        );
    }
}

#[test]
fn the_demo_and_the_benchmark_pass_under_the_shipped_seccomp_profile() {
    let profile = std::fs::read_to_string(format!("{PACKAGING}/seccomp.json")).unwrap();
    let folder = scratch_dir();
    let confined = || {
        seccomp::apply_profile(&profile);
        let mut demo = Command::new(DOPPEL);
        demo.args(["demo", "--size", "5"])
            .env("TMPDIR", folder.path());
        assert_names(
            &run(&mut demo, "").succeeds().stdout,
            &["status page is at http://"],
        );
        run(
            Command::new(DOPPEL).args([
                "doctor",
                "--override",
                "listeners=PLAINTEXT://localhost:0",
            ]),
            "",
        )
        .succeeds();
        let mut bench = Command::new(DOPPEL);
        bench.args(["bench", "--size", "10", "--runs", "1"]);
        run(bench.current_dir(&folder), "").succeeds();
        let forbidden = rustix::process::chroot("/nowhere");
        assert_eq!(forbidden, Err(rustix::io::Errno::NOSYS));
    };
    std::thread::scope(|scope| drop(scope.spawn(confined)));
}
