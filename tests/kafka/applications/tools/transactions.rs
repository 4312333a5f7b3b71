//! kafka-transactions, and the formatter for `__transaction_state`.

use anyhow::ensure;
use serde_json::json;

use super::{Row, Shell, on_both};
use crate::peer::{Isolation, records};
use crate::rig::{assert_names, eventually};

const TOPIC: &str = "ledger";

#[test]
fn transactions_lists_describes_and_aborts() {
    on_both(|sh| {
        sh.server.wire().create_topic(TOPIC, 1);
        let config = json!({"transactional.id": "teller", "transaction.timeout.ms": 600_000});
        let teller = sh.java.producer(&sh.cluster, config);
        let paid = records(0, "paid", 2, 0);
        teller.transact(TOPIC, &paid, "commit").unwrap();
        teller.step("begin").unwrap();
        assert_eq!(teller.send(TOPIC, &records(0, "open", 1, 0)), [3]);

        let list = "transactions list --transactional-id-pattern tel.*";
        let id = row(sh, list, &[("TransactionState", "Ongoing")])["ProducerId"].clone();
        assert_eq!(sh.table(&format!("{list} --duration-filter 500000")), []);
        let describe = "transactions describe --transactional-id teller";
        let ongoing = [("TopicPartitions", "ledger-0"), ("ProducerId", &id)];
        row(sh, describe, &ongoing);
        let producers = "transactions describe-producers --topic ledger --partition 0";
        let open = [("CurrentTransactionStartOffset", "3"), ("ProducerId", &id)];
        row(sh, producers, &open);
        // With this limit every open transaction is suspect, and the coordinator must vouch for it.
        let hanging = "transactions find-hanging --topic ledger --max-transaction-timeout 0";
        assert_eq!(sh.table(hanging), []);
        let unknown = "transactions describe --transactional-id nobody";
        sh.refuses(unknown, "could not be found");

        let terminate = "transactions forceTerminateTransaction --transactionalId teller";
        sh.does(terminate, &[]);
        sh.java.wait_for_markers(&sh.cluster, (TOPIC, 0));
        row(sh, describe, &[("TransactionState", "Empty")]);
        assert_names(&teller.step("commit").unwrap_err().to_string(), &["Fenced"]);

        let clerk = json!({"transactional.id": "clerk"});
        let clerk = sh.java.producer(&sh.cluster, clerk);
        clerk.step("begin").unwrap();
        assert_eq!(clerk.send(TOPIC, &records(0, "stuck", 1, 0)), [5]);
        let abort = "transactions abort --topic ledger --partition 0 --start-offset";
        sh.refuses(&format!("{abort} 4"), "Could not find");
        sh.does(&format!("{abort} 5"), &[]);
        sh.java.wait_for_markers(&sh.cluster, (TOPIC, 0));
        let visible = sh.java.values(&sh.cluster, TOPIC, Isolation::Committed);
        assert_eq!(visible, ["paid-0", "paid-1"]);

        read_the_transaction_log(sh, id.parse().unwrap());
    });
}

/// Waits for a table of one row with these cells. Its IDs and times are not compared.
#[track_caller]
fn row(sh: &Shell, line: &str, cells: &[(&str, &str)]) -> Row {
    let row = eventually(&format!("`{line}` shows {cells:?}"), || {
        let mut rows = sh.table(line);
        let shown = |row: &Row| cells.iter().all(|(column, cell)| row[*column] == *cell);
        ensure!(rows.len() == 1 && shown(&rows[0]), "{rows:?}");
        Ok(rows.remove(0))
    });
    let mut kept = row.clone();
    let varying = ["ProducerId", "Timestamp", "TimeMs", "DurationMs"];
    kept.retain(|column, _| !varying.iter().any(|end| column.ends_with(end)));
    sh.keep(line, &format!("{kept:?}"));
    row
}

fn read_the_transaction_log(sh: &Shell, producer_id: i64) {
    let records = sh.formatted("__transaction_state", "TransactionLogMessageFormatter");
    let of_teller = records
        .iter()
        .filter(|it| it["key"]["data"]["transactionalId"] == "teller");
    let mut states = Vec::new();
    for record in of_teller {
        let data = &record["value"]["data"];
        assert_eq!(data["producerId"], producer_id);
        let fields = [
            "producerEpoch",
            "transactionStatus",
            "transactionPartitions",
        ];
        states.push(json!(fields.map(|field| &data[field])));
    }
    // Empty; Ongoing, PrepareCommit, CompleteCommit; Ongoing, PrepareAbort, CompleteAbort; Empty.
    let statuses = Vec::from_iter(states.iter().map(|state| state[1].as_i64().unwrap()));
    assert_eq!(statuses, [0, 1, 2, 4, 1, 3, 5, 0]);
    sh.keep("the transaction log", &json!(states).to_string());
}
