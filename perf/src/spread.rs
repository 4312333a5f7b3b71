//! A figure over several runs.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Spread {
    pub median: f64,
    pub min: f64,
    pub max: f64,
}

impl Spread {
    /// There is at least one run.
    pub fn over<T>(runs: &[T], figure: impl Fn(&T) -> f64) -> Self {
        let mut values: Vec<_> = runs.iter().map(figure).collect();
        values.sort_by(f64::total_cmp);
        let count = values.len();
        Self {
            median: values[(count - 1) / 2].midpoint(values[count / 2]),
            min: values[0],
            max: values[count - 1],
        }
    }

    pub fn times(self, factor: f64) -> Self {
        Self {
            median: self.median * factor,
            min: self.min * factor,
            max: self.max * factor,
        }
    }

    pub fn text(self, decimals: usize) -> String {
        let Self { median, min, max } = self;
        match min == max {
            true => format!("{median:.decimals$}"),
            false => format!("{median:.decimals$} ({min:.decimals$}-{max:.decimals$})"),
        }
    }
}
