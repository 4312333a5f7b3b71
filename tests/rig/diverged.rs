//! What a node has cut, as `doppel log dump` shows it.

use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use super::{DOPPEL, Doppel, run};

impl Doppel {
    /// For each cut of a partition, oldest first: the first word of each value, and the type of each
    /// control record.
    #[track_caller]
    pub fn diverged(&self, topic: &str, partition: i32) -> Vec<Vec<String>> {
        let log = self
            .data_dir()
            .join(format!("diverged/{topic}-{partition}"));
        let entries = std::fs::read_dir(log).into_iter().flatten();
        let mut cuts = Vec::from_iter(entries.map(|entry| entry.unwrap().path()));
        cuts.sort_by_key(|cut| {
            let name = cut.file_name().unwrap().to_str().unwrap();
            name.split('-').next().unwrap().parse::<u32>().unwrap()
        });
        cuts.into_iter().map(words_in).collect()
    }

    #[track_caller]
    pub fn assert_nothing_cut(&self) {
        let folder = self.data_dir().join("diverged");
        assert!(!folder.exists(), "{folder:?} exists");
    }
}

fn words_in(cut: PathBuf) -> Vec<String> {
    let mut command = Command::new(DOPPEL);
    command
        .args(["log", "dump", "--records", "--json"])
        .arg(cut);
    let (mut words, mut is_control) = (Vec::new(), false);
    for line in run(&mut command, "").succeeds().lines() {
        let line: Value = serde_json::from_str(&line).unwrap();
        if line.get("baseOffset").is_some() {
            is_control = !line["control"].is_null();
            words.extend(line["control"].as_str().map(str::to_owned));
        } else if !is_control {
            let value = line["value"].as_str().unwrap();
            words.extend(value.split(' ').next().map(str::to_owned));
        }
    }
    words
}
