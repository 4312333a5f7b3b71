//! A table of measured figures, each beside its target.

use anyhow::Result;
use serde::Serialize;

use crate::spread::Spread;

/// One line of a result.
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
    /// The least that it may be.
    floor: Option<f64>,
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
            floor: None,
            met: None,
        }
    }

    pub fn at_most(mut self, target: f64) -> Self {
        self.target = Some(target);
        self.met = Some(self.ratio.unwrap_or(self.value).median <= target);
        self
    }

    pub fn at_least(mut self, floor: f64) -> Self {
        self.floor = Some(floor);
        self.met = Some(self.ratio.unwrap_or(self.value).median >= floor);
        self
    }

    /// Its name, if it has a target and misses it.
    pub fn missed(&self) -> Option<&str> {
        (self.met == Some(false)).then_some(&self.measure)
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
        let target = target.or(figure.floor.map(|least| format!(">= {least}: {verdict}")));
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
