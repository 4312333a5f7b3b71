//! `kafka-features` against a node.

use crate::peer::Java;
use crate::rig::{Doppel, assert_names};

#[test]
fn kafkas_tool_describes_and_upgrades_the_features() {
    let (java, mut doppel) = (Java::start_for_tools(), Doppel::start());
    let address = doppel.address().to_owned();
    let tool = |line: &str, status: i32, parts: &[&str]| {
        let args = Vec::from_iter(
            ["--bootstrap-server", &address]
                .into_iter()
                .chain(line.split(' ')),
        );
        let outcome = java.run_tool("org.apache.kafka.tools.FeatureCommand", &args, "");
        assert_eq!(outcome.status, status, "{line}: {outcome:#?}");
        let words = Vec::from_iter(outcome.stdout.split_whitespace());
        assert_names(&words.join(" "), parts);
    };
    let shows = |highest: i16, level: i16| {
        let row = format!(
            "mirror.version SupportedMinVersion: 1 SupportedMaxVersion: {highest} \
             FinalizedVersionLevel: {level}"
        );
        tool(
            "describe",
            0,
            &[&row, "cluster.version", "transaction.version"],
        );
    };
    let upgrade = "upgrade --feature mirror.version=3";
    shows(2, 2);
    tool(upgrade, 1, &["node 1 supports levels 1 to 2"]);

    doppel.set("unstable.feature.versions.enable", true);
    doppel.restart().unwrap();
    tool(&format!("{upgrade} --dry-run"), 0, &["can be upgraded"]);
    shows(3, 2);
    tool(upgrade, 0, &["was upgraded to 3"]);
    tool("downgrade --feature mirror.version=2", 1, &["it is at 3"]);
    doppel.restart().unwrap();
    shows(3, 3);
}
