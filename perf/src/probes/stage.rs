//! What the probes share: their flags, a node on CPUs of its own, and a table of figures.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::value_parser;
use doppel_harness::Node;
use doppel_runtime::allowed_cpus_best_first;
use serde::Serialize;

use crate::folder::Folder;
use crate::key_value;
use crate::node::{MeasuredNode, on_cpus};
use crate::spread::Spread;

#[derive(Debug, clap::Args)]
pub struct StageArgs {
    /// A folder on the disk to measure [default: the current one]
    #[arg(long)]
    dir: Option<PathBuf>,
    /// The node's shards, each on a CPU of its own as far as they go
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..))]
    shards: u16,
    /// A node setting
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_value)]
    set: Vec<(String, String)>,
    /// A mirror setting
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_value)]
    config: Vec<(String, String)>,
    /// How often to measure
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u16).range(1..))]
    runs: u16,
}

pub struct Stage<'a> {
    args: StageArgs,
    binary: &'a Path,
    pub folder: Folder,
    node_cpus: Vec<usize>,
    /// `None` if the node leaves no CPU.
    pub source_cpu: Option<usize>,
    /// For producers and consumers. It is the source's if there is no other.
    pub client_cpu: Option<usize>,
}

impl<'a> Stage<'a> {
    pub fn new(args: StageArgs, binary: &'a Path) -> Result<Self> {
        let mut node_cpus = allowed_cpus_best_first()?;
        let spare = node_cpus.split_off(node_cpus.len().min(args.shards.into()));
        Ok(Self {
            folder: Folder::new_in(args.dir.as_deref())?,
            source_cpu: spare.first().copied(),
            client_cpu: spare.get(1).or(spare.first()).copied(),
            node_cpus,
            binary,
            args,
        })
    }

    /// The outcome of each run.
    pub fn repeat<T>(&self, run: impl Fn() -> Result<T>) -> Result<Vec<T>> {
        let announced = |number| {
            eprintln!("run {number} of {}", self.args.runs);
            run()
        };
        (1..=self.args.runs).map(announced).collect()
    }

    /// A node with no data. The one before it must have been dropped.
    pub fn fresh_node(&self) -> Result<MeasuredNode> {
        self.folder.clear()?;
        let builder = Node::builder(self.binary, self.folder.path().join("node"));
        let builder = on_cpus(builder, &self.node_cpus).set("shards", self.args.shards);
        let settings = self.args.set.iter();
        MeasuredNode::start(settings.fold(builder, |it, (key, value)| it.set(key, value)))
    }

    pub fn mirror_settings(&self) -> &[(String, String)] {
        &self.args.config
    }
}

/// One line of a probe's result.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Figure {
    measure: String,
    /// What `value` is compared with, if anything.
    baseline: Option<Spread>,
    value: Spread,
    /// Taken run by run.
    ratio: Option<Spread>,
    /// The most that the median may be: of the ratio if there is one, else of the value.
    target: Option<f64>,
    met: Option<bool>,
}

impl Figure {
    pub fn ratio<T>(measure: &str, runs: &[T], pair: impl Fn(&T) -> [f64; 2]) -> Self {
        Self {
            baseline: Some(Spread::over(runs, |run| pair(run)[0])),
            ratio: Some(Spread::over(runs, |run| pair(run)[1] / pair(run)[0])),
            ..Self::plain(measure, runs, |run| pair(run)[1])
        }
    }

    pub fn plain<T>(measure: &str, runs: &[T], value: impl Fn(&T) -> f64) -> Self {
        Self {
            measure: measure.into(),
            baseline: None,
            value: Spread::over(runs, value),
            ratio: None,
            target: None,
            met: None,
        }
    }

    pub fn at_most(mut self, target: f64) -> Self {
        self.target = Some(target);
        self.met = Some(self.ratio.unwrap_or(self.value).median <= target);
        self
    }
}

/// `columns` head the baseline and the value.
pub fn print(figures: &[Figure], columns: [&str; 2], json: bool) -> Result<()> {
    if json {
        println!("{}", serde_json::to_string_pretty(figures)?);
        return Ok(());
    }
    let mut table = comfy_table::Table::new();
    table.load_preset(comfy_table::presets::NOTHING);
    table.set_header(["median (range)", columns[0], columns[1], "ratio", "target"]);
    for figure in figures {
        let text = |spread: Option<Spread>| spread.map(|it| it.text(2)).unwrap_or_default();
        let verdict = if figure.met == Some(true) {
            "met"
        } else {
            "MISSED"
        };
        let target = figure.target.map(|most| format!("<= {most}: {verdict}"));
        table.add_row([
            figure.measure.clone(),
            text(figure.baseline),
            text(Some(figure.value)),
            text(figure.ratio),
            target.unwrap_or_default(),
        ]);
    }
    println!("{}", table.trim_fmt());
    Ok(())
}

#[test]
fn a_target_is_held_against_the_median_of_the_ratios() {
    let runs = [[1.0, 20.0], [4.0, 20.0], [2.0, 22.0]];
    let met = |target| Figure::ratio("", &runs, |run| *run).at_most(target).met;
    assert_eq!((met(10.5), met(11.0)), (Some(false), Some(true)));
}
