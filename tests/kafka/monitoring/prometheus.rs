use std::process::Command;

use anyhow::{Context, Result, ensure};
use doppel_harness::kafka::{Kafka, Release};
use serde_json::{Value, json};

use super::{Server, shipped};
use crate::rig::http::{agent, read};
use crate::rig::{Doppel, Wire, batch, eventually, run};

fn scraping(doppel: &Doppel) -> Server {
    Server::start("prometheus", |command, port, folder| {
        let target = json!({"targets": [doppel.http_address()]});
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [shipped("alerts.yml")],
            "scrape_configs": [{"job_name": "standby", "static_configs": [target]}],
        });
        std::fs::write(folder.path().join("prometheus.yml"), config.to_string()).unwrap();
        command
            .current_dir(folder)
            .arg(format!("--web.listen-address={}", port.address()));
        command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
    })
}

fn query(prometheus: &Server, query: &str) -> Result<Vec<Value>> {
    let asked = agent()
        .get(prometheus.url("/api/v1/query"))
        .query("query", query);
    let answer: Value = serde_json::from_str(&read(asked.call()?)?.1)?;
    let series = answer["data"]["result"].as_array();
    series
        .cloned()
        .with_context(|| format!("{query}: {answer}"))
}

/// As Grafana would send them.
fn dashboard_queries() -> Vec<String> {
    let dashboard: Value =
        serde_json::from_slice(&std::fs::read(shipped("dashboard.json")).unwrap()).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let targets = panels
        .filter(|it| it["type"] != "row")
        .flat_map(|it| it["targets"].as_array().unwrap());
    let queries = targets.map(|it| it["expr"].as_str().unwrap());
    Vec::from_iter(queries.map(|it| {
        it.replace("$job", "standby")
            .replace("$__rate_interval", "1m")
    }))
}

#[test]
fn prometheus_answers_the_dashboard_and_alerts_once_the_source_is_killed() {
    let mut kafka = Kafka::builder(Release::MAIN).start().unwrap();
    let mut source = Wire::connect(&kafka.bootstrap());
    source.create_topic("orders", 2);
    let doppel = Doppel::start_with(|it| it.http());
    doppel.mirror("dr", &kafka.bootstrap(), "orders");
    let (prometheus, mut here) = (scraping(&doppel), doppel.wire());

    let queries = dashboard_queries();
    assert!(queries.len() > 25);
    eventually("every query of the dashboard has a number", || {
        source.append("orders", 0, &batch::plain(&["value"]));
        here.offer("orders", 0, &batch::plain(&["refused"]));
        for text in &queries {
            let series = query(&prometheus, text)?;
            ensure!(
                series.iter().any(|it| it["value"][1] != "NaN"),
                "{text}: {series:?}"
            );
        }
        Ok(())
    });
    let promtool = || Command::new("promtool");
    let checked = run(
        promtool().args(["check", "metrics"]),
        &doppel.get("/metrics"),
    )
    .succeeds();
    assert_eq!(checked.stdout + &checked.stderr, "");
    // The test's own disk may well be filling up.
    let alerts = |state: &str| {
        let selector =
            format!(r#"ALERTS{{alertname!="DoppelDiskFillingUp", alertstate=~"{state}"}}"#);
        query(&prometheus, &selector).unwrap()
    };
    assert_eq!(alerts("firing"), [Value::Null; 0]);

    kafka.kill(1).unwrap();
    let firing = eventually("an alert fires", || {
        let firing = alerts("firing");
        ensure!(!firing.is_empty(), "{:?}", alerts(".*"));
        Ok(firing)
    });
    let names = Vec::from_iter(
        firing
            .iter()
            .map(|it| [&it["metric"]["alertname"], &it["metric"]["mirror"]]),
    );
    assert_eq!(names, [["DoppelSourceUnreachable", "dr"]]);
}

#[test]
fn promtool_accepts_the_rules_and_sees_each_fire_for_its_own_cause() {
    let promtool = || Command::new("promtool");
    run(
        promtool()
            .args(["check", "rules", "--lint=all", "--lint-fatal"])
            .arg(shipped("alerts.yml")),
        "",
    )
    .succeeds();

    // Each is one series of a healthy node, what it turns into, and the alert that this raises.
    #[rustfmt::skip]
    let cases = [
        ("doppel_mirror_source_reachable{M}", 1, 0, "DoppelSourceUnreachable"),
        ("doppel_mirror_partitions{M,state='FAILED'}", 0, 1, "DoppelMirrorFailed"),
        ("doppel_mirror_stalled_partitions{M}", 0, 2, "DoppelMirrorStalled"),
        ("doppel_mirror_lag_seconds{M}", 299, 301, "DoppelMirrorBehind"),
        ("doppel_mirror_misses_total{M}", 5, 6, "DoppelMirrorMissedRecords"),
        ("doppel_mirror_sync_skipped{M,sync='topics'}", 0, 1, "DoppelTopicsNotMirrored"),
        ("doppel_mirror_cuts_total{M}", 1, 2, "DoppelMirrorCutRecords"),
        ("doppel_mirror_sync_failing{M,sync='acls'}", 0, 1, "DoppelSyncFailing"),
        ("doppel_mirror_sync_age_seconds{M,sync='groupOffsets'}", 5, 301, "DoppelGroupPositionsStale"),
        ("up{N}", 1, 0, "DoppelNodeDown"),
        ("doppel_has_controller{N}", 1, 0, "DoppelNoController"),
        ("doppel_cluster_offline_partitions{N}", 0, 1, "DoppelOfflinePartitions"),
        ("doppel_offline_replicas{N}", 0, 1, "DoppelOfflineReplicas"),
        ("doppel_scrub_damaged_replicas{N}", 0, 1, "DoppelDamageNotRepaired"),
        ("doppel_scrub_repairs_total{N}", 1, 2, "DoppelDamageRepaired"),
        ("doppel_under_min_isr_partitions{N}", 0, 1, "DoppelUnderMinIsr"),
        ("doppel_under_replicated_partitions{N}", 0, 1, "DoppelUnderReplicated"),
        ("doppel_log_dir_writable{N}", 1, 0, "DoppelDiskTakesNoWrites"),
        ("doppel_log_dir_free_bytes{N}", 11, 9, "DoppelDiskFillingUp"),
    ];
    let rules = std::fs::read_to_string(shipped("alerts.yml")).unwrap();
    assert_eq!(rules.matches("- alert:").count(), cases.len());
    let steady = [
        ("doppel_node_info{N}", 1, 1, ""),
        ("doppel_log_dir_size_bytes{N}", 100, 100, ""),
    ];
    let test = |&(broken, _, _, alert): &(&str, i32, i32, &str)| {
        let series = cases.iter().chain(&steady).map(|&(name, healthy, bad, _)| {
            let labelled = name
                .replace("{M", "{N,mirror='dr'")
                .replace("{N", "{job='j',instance='i'");
            let later = if name == broken { bad } else { healthy };
            json!({"series": labelled, "values": format!("{healthy}x80 {later}x20")})
        });
        let at = |time, firing: &[&str]| {
            let samples = firing
                .iter()
                .map(|it| json!({"labels": format!("{{alertname='{it}'}}"), "value": 1}));
            let expr = "count by (alertname) (ALERTS{alertstate='firing'})";
            json!({"expr": expr, "eval_time": time, "exp_samples": Vec::from_iter(samples)})
        };
        let checks = [at("79m", &[]), at("99m", &[alert])];
        json!({"interval": "1m", "input_series": Vec::from_iter(series), "promql_expr_test": checks})
    };
    let tests = json!({"rule_files": [shipped("alerts.yml")], "tests": Vec::from_iter(cases.iter().map(test))});
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, tests.to_string()).unwrap();
    run(promtool().args(["test", "rules"]).arg(file.path()), "").succeeds();
}
