use super::page::{DRILL, Page};
use super::site::{Site, node};
use crate::peer::shared::LoneBroker;

#[test]
fn a_drill_fails_a_third_cluster_over_while_the_standby_goes_on_mirroring() {
    let production = Site::at(LoneBroker::start().address());
    let nodes = [node(), node()];
    let [standby, drill] = nodes.each_ref().map(|node| Site::at(node.address()));
    let places = [
        ("production:9092", &*production.0),
        ("standby:9092", &standby.0),
        ("drill:9092", &drill.0),
    ];
    let mut page = Page::open(DRILL, &places);
    production.create("orders", 1);
    production.create("payments-eu", 1);
    production.write("orders", 0, "a b");
    assert_eq!(production.read_as("billing", "orders"), "a b");
    production.write("orders", 0, "c");
    nodes[0].mirror("dr", &production.0, "orders,payments-.*");

    page.run("1. Fan out");
    drill.wait_for_records("orders", "a b c");
    drill.wait_for_positions("billing", &[2]);
    page.run("1. Fan out");
    page.run("2. Fail over");
    production.write("orders", 0, "d");
    let read = page.run("3. Try the applications").lines();
    assert_eq!(read[1..], ["c", "drill order"]);
    standby.wait_for_records("orders", "a b c d");
    let states = page.run("3. Try the applications").stdout;
    assert_eq!(states.matches("MIRRORING").count(), 2, "{states}");

    page.run("4. Reset");
    page.finish();
    drill.wait_for_records("orders", "a b c d");
    drill.wait_for_positions("billing", &[2]);
    assert_eq!(production.read("orders"), "a b c d");
    assert_eq!(production.positions("billing"), [2]);
}
