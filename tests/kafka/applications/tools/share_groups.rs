//! kafka-share-groups and the console share consumer.

use doppel_harness::kafka::Release;
use serde_json::json;

use super::{Shell, compare_with, on_both};
use crate::applications::server::Server;
use crate::peer::{Java, planned, records};
use crate::share::queue::{LONG_LOCKS, Queue};

const DESCRIBE: &str = "share-groups --describe --group queue";
const DELETE_OFFSETS: &str = "share-groups --delete-offsets --group queue --topic queue";
const RESET: &str = "share-groups --reset-offsets --group queue";
const CONSUME: &str = "console-share-consumer --group queue --topic queue \
    --property print.offset=true";

#[test]
fn share_groups_lists_describes_and_deletes_and_the_console_share_consumer_reads() {
    on_both(|sh| {
        let queue = look_at_a_live_group(sh, |_| {});
        consume_from_the_console(sh, &queue);
        delete_the_group(sh);
    });
}

/// The main release's tool can neither reset offsets nor show the lag.
#[test]
#[ignore = "it needs another Kafka release; .ci/full runs it"]
fn the_newest_share_groups_also_shows_the_lag_and_resets_offsets() {
    let java = Java::start_for_tools_of(Release::NEWEST);
    compare_with(&java, &Server::kafka(Release::NEWEST, &[]), |sh| {
        let queue = look_at_a_live_group(sh, |sh| {
            sh.shows(DESCRIBE, &["LAG", "queue queue 0 5 1"]);
            let reset = format!("{RESET} --all-topics --to-earliest --execute");
            sh.refuses(&reset, "not empty");
        });
        consume_from_the_console(sh, &queue);
        reset_offsets(sh);
        delete_the_group(sh);
    });
}

/// Its member has accepted offsets 0 to 6, except 5, which it holds until it leaves.
fn look_at_a_live_group<'a>(sh: &'a Shell, look_further: fn(&Shell)) -> Queue<'a> {
    let queue = Queue::create((sh.java, &sh.cluster), "queue", 1, &[LONG_LOCKS]);
    let member = queue.join(1, json!({}));
    queue.send(&records(0, "done", 5, 0));
    member.await_deliveries(5);
    queue.send(&[planned(0, "held", "hold"), planned(0, "after", "accept")]);
    member.until("a record is held", |it| it.held == 1);

    sh.shows(&format!("{DESCRIBE} --state"), &["BROKER (1) Stable 1"]);
    let row = "queue ID /127.0.0.1 sharer-0 1 queue:0";
    sh.does(&format!("{DESCRIBE} --members"), &[row]);
    sh.shows(&format!("{DESCRIBE} --offsets"), &["queue queue 0 5"]);
    sh.does(
        &format!("{DESCRIBE} --offsets --verbose"),
        &["LEADER-EPOCH"],
    );
    sh.does("share-groups --list", &["queue"]);
    sh.does("share-groups --list --state stable", &["queue Stable"]);
    sh.does("groups --list --share", &["queue Share share"]);
    sh.refuses("share-groups --delete --group queue", "not EMPTY");
    sh.refuses(DELETE_OFFSETS, "Error:");
    sh.does(DESCRIBE, &["queue queue 0 5"]);
    look_further(sh);
    member.close();
    sh.shows(&format!("{DESCRIBE} --state"), &["Empty 0"]);
    queue
}

/// Each run takes all that there is, so that it leaves nothing to chance.
fn consume_from_the_console(sh: &Shell, queue: &Queue) {
    let one = format!("{CONSUME} --max-messages 1");
    sh.does(&format!("{one} --release"), &["Offset:5 held"]);
    sh.does(&format!("{one} --reject"), &["Offset:5 held"]);
    queue.send(&records(0, "new", 2, 0));
    let two = format!("{CONSUME} --max-messages 2 --property print.delivery=true");
    sh.does(
        &two,
        &["Offset:7 Delivery:1 new-0", "Offset:8 Delivery:1 new-1"],
    );
    sh.shows(&format!("{DESCRIBE} --state"), &["Empty 0"]);
}

fn reset_offsets(sh: &Shell) {
    for (how, shown, start_and_lag) in [
        ("--all-topics --to-earliest --execute", 0, "0 9"),
        ("--all-topics --to-latest --dry-run", 9, "0 9"),
        ("--topic queue:0 --to-latest --execute", 9, "9 0"),
        (
            "--topic queue --to-datetime 2020-01-01T00:00:00.000 --execute",
            0,
            "0 9",
        ),
    ] {
        sh.does(
            &format!("{RESET} {how}"),
            &[&format!("queue queue 0 {shown}")],
        );
        sh.shows(DESCRIBE, &[&format!("queue queue 0 {start_and_lag}")]);
    }
    let all = format!("{CONSUME} --max-messages 9 --property print.delivery=true");
    sh.does(
        &all,
        &["Offset:0 Delivery:1 done-0", "Offset:5 Delivery:1 held"],
    );
    sh.shows(&format!("{DESCRIBE} --state"), &["Empty 0"]);
}

fn delete_the_group(sh: &Shell) {
    sh.does(DELETE_OFFSETS, &["queue Successful"]);
    sh.does(DESCRIBE, &[]);
    assert!(!sh.plain(&sh.output(DESCRIBE)).contains("queue queue"));
    sh.does("share-groups --delete --group queue", &["was successful"]);
    assert_eq!(sh.output("share-groups --list").trim(), "");
    sh.refuses(DESCRIBE, "GroupIdNotFoundException");
    sh.refuses("share-groups --delete --group queue", "not a share group");
}
