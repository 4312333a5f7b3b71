//! From doppel to doppel, for the sake of the failback. `running_clients.rs` loses a Kafka.

use super::page::{APPLICATIONS, DISASTER_RECOVERY, Page};
use super::site::{Site, node};
use crate::rig::assert_names;

#[test]
fn production_is_lost_mirrors_the_standby_and_takes_over_again() {
    let (mut first, second) = (node(), node());
    let (production, standby) = (Site::at(first.address()), Site::at(second.address()));
    let places = [
        ("production:9092", &*production.0),
        ("standby:9092", &standby.0),
        ("2026-01-31", "2000-01-31"),
        ("/var/lib/doppel", first.data_dir().to_str().unwrap()),
    ];
    let mut page = Page::open(DISASTER_RECOVERY, &places);
    let mut applications = Page::open(APPLICATIONS, &places);
    production.create("orders", 1);
    production.create("payments-eu", 2);
    production.write("payments-eu", 1, "paid");
    production.write("orders", 0, "a b");
    assert_eq!(production.read_as("billing", "orders"), "a b");
    production.write("orders", 0, "c");

    page.run("1. Protect");
    standby.wait_for_records("orders", "a b c");
    standby.wait_for_records("payments-eu", "paid");
    standby.wait_for_positions("billing", &[2]);
    page.run("2. Keep watch");

    second.cli("mirror pause dr").succeeds();
    production.write("orders", 0, "stranded");
    assert_eq!(production.read_as("billing", "orders"), "c stranded");
    first.kill().unwrap();
    page.run("3. Fail over");
    assert_names(&page.run("4. Move the applications").stdout, &["billing"]);
    standby.write("orders", 0, "d");
    assert_eq!(standby.read_as("billing", "orders"), "c d");
    let rehearsed = applications.run("Rewind a group");
    assert!(!rehearsed.stderr.contains("warning"), "{rehearsed:#?}");
    for _by_time_and_by_count in 0..2 {
        applications.run("Rewind a group");
        assert_eq!(standby.read_as("billing", "orders"), "a b c d");
    }
    applications.finish();

    first.restart().unwrap();
    let rehearsed = page.run("5. Mirror back").stdout;
    assert_names(&rehearsed, &["would go to diverged/", "orders"]);
    page.run("5. Mirror back");
    let cut = page.run("6. Look at what was lost").stdout;
    let values = Vec::from_iter(cut.lines().filter_map(|it| it.split_once(" value=")));
    assert!(matches!(values[..], [(_, "\"stranded\"")]), "{cut}");

    standby.write("orders", 0, "e");
    page.run("7. Hand back");
    page.finish();
    production.write("orders", 0, "f");
    assert_eq!(production.read_as("billing", "orders"), "e f");
    assert_eq!(production.read("orders"), "a b c d e f");
    standby.wait_for_records("orders", "a b c d e f");
    standby.wait_for_positions("billing", &production.positions("billing"));
    standby
        .cli("topic produce orders", "late")
        .refuses(&["mirror"]);
}
