//! The console clients, the perf tests, kafka-get-offsets and kafka-delete-records.

use serde_json::json;

use super::on_both;
use crate::peer::{Isolation, Record};
use crate::rig::assert_names;

#[test]
fn the_console_consumer_prints_what_the_console_producer_read() {
    on_both(|sh| {
        sh.server.wire().create_topic("console", 2);
        let produce = "console-producer --topic console --compression-codec gzip \
            --property parse.key=true --property parse.headers=true --property null.marker=NULL";
        let input = "to:Zoë\tk1\tone\nto:Bo,cc:Al\tk2\ttwo\nNULL\tk1\tNULL\nNULL\tk4\tfour\n";
        assert_eq!(sh.run(produce, input).status, 0);

        let consume = "console-consumer --topic console --property print.key=true \
            --property print.headers=true --property print.offset=true \
            --property print.partition=true";
        let all = format!("{consume} --from-beginning --max-messages 4");
        let lines = ["to:Bo,cc:Al k2 two", "k1 one", "NO_HEADERS k1 null", "four"];
        sh.does(&all, &lines);
        let kip_848 = format!("{all} --consumer-property group.protocol=consumer");
        sh.does(&kip_848, &lines);
        let seek = format!("{consume} --partition 1 --offset 1 --max-messages 1");
        sh.does(&seek, &["Partition:1 Offset:1"]);

        // A named group goes on where it stopped.
        let two = format!("{consume} --from-beginning --group console --max-messages 2");
        let halves = sh.output(&two) + &sh.output(&two);
        assert_eq!(sh.plain(&halves), sh.plain(&sh.output(&all)));
    });
}

#[test]
fn get_offsets_finds_offsets_and_delete_records_moves_them() {
    on_both(|sh| {
        sh.server.wire().create_topic("trimmed", 2);
        let records = [1000, 2000, 5000, 3000, 4000].map(|time| Record {
            timestamp: Some(time),
            ..Record::new(0, time.to_string())
        });
        let producer = sh.java.producer(&sh.cluster, json!({}));
        producer.send("trimmed", &records);
        let offset = |time: &str, expected: &str| {
            let line = format!("get-offsets --topic trimmed --time {time}");
            sh.does(&line, &[&format!("trimmed:0:{expected}\n")]);
        };
        offset("latest", "5");
        offset("earliest", "0");
        offset("earliest-local", "0");
        offset("max-timestamp", "2");
        offset("1500", "1");
        sh.does("get-offsets --topic trimmed --time 9000", &[]);
        sh.does("get-offsets --topic-partitions trim.*:1", &["trimmed:1:0"]);

        let delete = "delete-records --offset-json-file $DIR/offsets.json";
        let before = |offset: i64| {
            let partition = json!({"topic": "trimmed", "partition": 0, "offset": offset});
            let file = json!({"version": 1, "partitions": [partition]});
            sh.write("offsets.json", &file.to_string());
        };
        before(2);
        sh.does(delete, &["trimmed-0 low_watermark: 2"]);
        offset("earliest", "2");
        offset("1500", "2");
        let left = (sh.java).values(&sh.cluster, "trimmed", Isolation::Committed);
        assert_eq!(left, ["5000", "3000", "4000"]);
        before(6);
        sh.refuses(delete, "OffsetOutOfRangeException");
        before(-1);
        sh.does(delete, &["trimmed-0 low_watermark: 5"]);
        offset("earliest", "5");
    });
}

#[test]
fn the_consumer_perf_test_reads_what_the_producer_perf_test_wrote() {
    on_both(|sh| {
        sh.server.wire().create_topic("perf", 3);
        let produce = "producer-perf-test --topic perf --num-records 2000 --record-size 1024 \
            --throughput -1";
        let transactional = "--transactional-id perf --transaction-duration-ms 20";
        for (options, acks) in [("", "1"), ("", "all"), (transactional, "all")] {
            let report = sh.output(&format!("{produce} {options} --producer-props acks={acks}"));
            assert_names(&report, &["2000 records sent", "99.9th"]);
        }

        let consume = "consumer-perf-test --topic perf --messages 6000 --timeout 100000";
        let report = sh.output(consume);
        let cells = report.lines().map(|line| line.split(", "));
        let [header, figures] = Vec::from_iter(cells).try_into().unwrap();
        let report = super::Row::from_iter(header.zip(figures).map(|(k, v)| (k.into(), v.into())));
        assert_eq!(report["data.consumed.in.nMsg"], "6000");
        assert_eq!(report["data.consumed.in.MB"], "5.8594");
    });
}
