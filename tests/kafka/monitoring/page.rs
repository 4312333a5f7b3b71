use anyhow::ensure;
use serde_json::json;

use super::browser::Browser;
use crate::rig::{Doppel, batch, count, eventually};

const DESKTOP: (u32, u32) = (1280, 900);
const PHONE: (u32, u32) = (400, 900);
const FIRST_ROW: &str = "#partitions tbody tr";
const MARKUP: &str =
    r#"<img src=x onerror="document.title='run'"><b>bold</b><script>document.title='run'</script>"#;

#[test]
fn the_page_follows_a_mirror_that_falls_behind_stalls_and_meets_markup() {
    let (mut source, mut doppel) = (Doppel::start(), Doppel::start_with(|it| it.http()));
    let browser = Browser::open(&doppel.url("/"));
    browser.await_text("#mirrors", &["no mirror", "doppel mirror create"]);

    let mut wire = source.wire();
    wire.create_topic("orders", 2);
    wire.append_to_all("orders", 2, &batch::plain(&["a", "b", "c"]));
    doppel.mirror("dr", source.address(), "orders");
    browser.await_text(
        ".mirror",
        &[
            "Healthy",
            "would lose",
            "0 records",
            "2 MIRRORING",
            "group positions",
        ],
    );
    assert_eq!(browser.texts("#shards tbody tr").len(), 3);

    // One batch puts the mirror in debt for longer than the test can take.
    (doppel.cli("mirror alter dr --config throttled.rate=1000")).succeeds();
    eventually("a batch is left behind", || {
        wire.append("orders", 1, &batch::plain(&[[0; 900_000]]));
        ensure!(doppel.describe("dr")[1].lag > Some(0));
        Ok(())
    });
    browser.await_text(".mirror", &["Behind", "has not been caught up for"]);
    let lag = doppel.describe("dr")[1].lag.unwrap();
    browser.await_text(".figure", &[&format!("{lag} record")]);
    browser.await_text(FIRST_ROW, &["orders-1"]);
    let line = browser.evaluate("document.querySelector('.plot').getAttribute('d')");
    assert!(line.as_str().unwrap().contains('L'), "{line}");

    source.terminate().unwrap();
    browser.await_text(
        ".mirror",
        &[
            "Stalled",
            &format!("at least {lag} record"),
            "is not counted",
        ],
    );
    browser.await_text("figcaption", &["unknown"]);
    browser.await_text(
        FIRST_ROW,
        &[source.address(), &format!("the lag was {lag}")],
    );
    browser.photograph("stalled", DESKTOP);

    // Another cluster at the source's address is named by the ID that it gives itself.
    let meta = source.data_dir().join("meta.properties");
    let text = std::fs::read_to_string(&meta).unwrap();
    let text = text.replace("ids.crc=", "#");
    std::fs::write(
        &meta,
        text.replace("cluster.id=", &format!("cluster.id={MARKUP}")),
    )
    .unwrap();
    source.restart().unwrap();
    browser.await_text(".error", &["<img src=x onerror=", "<b>bold</b><script>"]);
    browser.await_text(FIRST_ROW, &["<b>bold</b>"]);
    assert_eq!(
        browser.evaluate("document.querySelectorAll('main img, main script, p b').length"),
        0
    );
    assert_eq!(browser.evaluate("document.title"), "Stalled · doppel");
    browser.photograph("markup", DESKTOP);
    browser.photograph("phone", PHONE);
    assert_eq!(
        browser.evaluate("document.documentElement.scrollWidth"),
        PHONE.0
    );

    assert_eq!(browser.complaints(), json!([]));
    let origins =
        "new Set(performance.getEntriesByType('resource').map(it => new URL(it.name).origin))";
    assert_eq!(
        browser.evaluate(&format!("[...{origins}]")),
        json!([doppel.url("")])
    );
    doppel.kill().unwrap();
    browser.await_text("#notice", &["does not answer", "old"]);
    doppel.restart().unwrap();
    doppel.cli("mirror stop dr").succeeds();
    browser.await_text(".mirror", &["Failed over"]);
    assert_eq!(browser.texts("#notice, .error"), [""; 0]);
}

#[test]
fn among_thousands_of_partitions_the_failed_come_first_and_any_can_be_found() {
    let (many, all) = [(1000, "1,001"), (10_000, "10,001")][count(0, 1)];
    let source = Doppel::start();
    let doppel =
        Doppel::start_with(|it| it.http().set("mirror.metadata.refresh.interval.ms", 2000));
    source.create_topic("events", many);
    source.create_topic("withdrawn", 1);
    doppel.mirror("dr", source.address(), "events,withdrawn");
    source.cli("topic delete withdrawn").succeeds();

    let browser = Browser::open(&doppel.url("/"));
    browser.await_text(FIRST_ROW, &["withdrawn-0", "FAILED", "doppel mirror stop"]);
    browser.await_text(".mirror", &["Failed", "1 FAILED"]);
    browser.await_text("#range", &[&format!("1–100 of {all}")]);
    assert_eq!(browser.texts(FIRST_ROW).len(), 100);
    browser.photograph("many", DESKTOP);

    browser.click("#next");
    browser.await_text("#range", &["101–200"]);
    browser.await_text(FIRST_ROW, &["events-99\t"]);
    let last = format!("events-{}", many - 1);
    browser.type_into("#filter", &format!("Mirroring {last}"));
    browser.await_text("#range", &["1–1 of 1"]);
    browser.await_text(FIRST_ROW, &[&last]);
    assert_eq!(browser.complaints(), json!([]));
}
