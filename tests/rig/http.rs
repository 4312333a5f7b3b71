//! A node's HTTP listener, and its metrics.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::{Doppel, PATIENCE, eventually};

/// It takes no proxy from the environment, and no status for an error.
pub fn agent() -> ureq::Agent {
    let config = ureq::Agent::config_builder()
        .proxy(None)
        .http_status_as_error(false);
    config.timeout_global(Some(PATIENCE)).build().into()
}

/// The status and the body.
pub fn read(mut response: ureq::http::Response<ureq::Body>) -> Result<(u16, String)> {
    let body = response
        .body_mut()
        .with_config()
        .limit(1 << 28)
        .read_to_string()?;
    Ok((response.status().as_u16(), body))
}

/// Each sample, by its name and labels as the text has them.
#[derive(Debug)]
pub struct Metrics(pub BTreeMap<String, f64>);

impl Metrics {
    #[track_caller]
    pub fn parse(text: &str) -> Self {
        let mut samples = BTreeMap::new();
        for line in text.lines().filter(|it| !it.starts_with('#')) {
            let (series, value) = line.rsplit_once(' ').unwrap();
            let earlier = samples.insert(series.to_owned(), value.parse().unwrap());
            assert_eq!(earlier, None, "{series} is there twice");
        }
        Self(samples)
    }

    /// Over the series of `doppel_NAME` that have every `label=value`, given as `NAME label=value ...`.
    pub fn sum(&self, selector: &str) -> Option<f64> {
        let mut words = selector.split(' ');
        let name = format!("doppel_{}", words.next().unwrap());
        let labels = Vec::from_iter(words.map(|it| format!("{}\"", it.replacen('=', "=\"", 1))));
        let chosen = self.0.iter().filter(|(series, _)| {
            series.split('{').next() == Some(&name) && labels.iter().all(|it| series.contains(it))
        });
        chosen.map(|it| *it.1).reduce(|a, b| a + b)
    }

    /// Each line is a selector and then `= N`, `> N`, `= NaN` or `= none`.
    pub fn check(&self, lines: &[&str]) -> Result<()> {
        for line in lines {
            let [wanted, relation, selector] = Vec::from_iter(line.rsplitn(3, ' '))[..] else {
                panic!("{line}");
            };
            let found = self.sum(selector);
            let holds = match (relation, wanted) {
                ("=", "none") => found.is_none(),
                ("=", "NaN") => found.is_some_and(f64::is_nan),
                ("=", number) => found == Some(number.parse().unwrap()),
                (">", number) => found > Some(number.parse().unwrap()),
                _ => panic!("{line}"),
            };
            ensure!(holds, "{line}, but it is {found:?}");
        }
        Ok(())
    }
}

impl Doppel {
    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.http_address().unwrap())
    }

    pub fn try_get(&self, path: &str) -> Result<(u16, String)> {
        read(agent().get(self.url(path)).call()?)
    }

    /// The body of a response with status 200.
    #[track_caller]
    pub fn get(&self, path: &str) -> String {
        let (status, body) = self.try_get(path).unwrap();
        assert_eq!(status, 200, "{path}: {body}");
        body
    }

    #[track_caller]
    pub fn metrics(&self) -> Metrics {
        Metrics::parse(&self.get("/metrics"))
    }

    /// Waits until one scrape passes [`Metrics::check`].
    #[track_caller]
    pub fn await_metrics(&self, lines: &[&str]) -> Metrics {
        eventually("the metrics are as expected", || {
            let metrics = self.metrics();
            metrics.check(lines).map(|()| metrics)
        })
    }

    /// What the status page is drawn from.
    #[track_caller]
    pub fn status(&self, query: &str) -> Value {
        serde_json::from_str(&self.get(&format!("/status.json?{query}"))).unwrap()
    }
}
