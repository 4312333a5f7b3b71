//! `mirror describe --watch`.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread;

use anyhow::{Context, ensure};

use crate::rig::doppel::Status;
use crate::rig::{Doppel, eventually};

/// A running command. Its output has no reader once `lines` is dropped.
struct Watch {
    child: Child,
    lines: Receiver<String>,
}

impl Watch {
    fn start(node: &Doppel, flags: &[&str]) -> Self {
        let mut command = node.command(&["mirror", "describe", "dr", "--watch"]);
        command.args(flags).stderr(Stdio::null());
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        let (sender, lines) = sync_channel(0);
        thread::spawn(move || {
            (output.lines().map_while(Result::ok)).try_for_each(|it| sender.send(it))
        });
        Self { child, lines }
    }

    #[track_caller]
    fn wait_for(&self, what: &str, test: impl Fn(&str) -> bool) {
        eventually(what, || {
            let line = self.lines.try_recv()?;
            assert!(!line.contains('\x1b'), "{line:?}");
            ensure!(test(&line), "{line}");
            Ok(())
        });
    }

    #[track_caller]
    fn leave(self) {
        let Self { mut child, lines } = self;
        drop(lines);
        let status = eventually("it has ended", || child.try_wait()?.context("it runs"));
        assert!(status.success(), "{status}");
    }
}

#[test]
fn a_watch_follows_a_mirror_across_a_restart_until_its_reader_leaves() {
    let (source, mut standby) = (Doppel::start(), Doppel::start());
    source.create_topic("orders", 1);
    (standby.cli("mirror describe dr --watch")).refuses(&["dr"]);
    standby.mirror("dr", source.address(), "orders");
    let [text, json, failed] =
        [&[][..], &["--json"], &["--failed"]].map(|flags| Watch::start(&standby, flags));
    let ends_at = |offset| {
        move |line: &str| {
            let partitions: Vec<Status> = serde_json::from_str(line).unwrap();
            partitions[0].destination_offset == Some(offset)
        }
    };
    text.wait_for("totals", |it| it == "1 partition: 1 MIRRORING; lag 0");
    failed.wait_for("nothing", |it| it == "No partition is FAILED.");
    json.wait_for("an empty log", ends_at(0));

    standby.kill().unwrap();
    source.produce("orders", 0, &["first"]);
    standby.restart().unwrap();
    json.wait_for("the record", ends_at(1));
    thread::scope(|scope| {
        for watch in [text, json, failed] {
            scope.spawn(|| watch.leave());
        }
    });
}
