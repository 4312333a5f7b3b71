//! A group's offsets, committed in a transaction.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::ApiKey;

use super::super::versions::advertised;
use super::client::assert_unverified;
use crate::Broker;

#[test]
fn offsets_count_once_their_transaction_commits_at_every_version() {
    let (broker, name) = (Broker::start(), "txn-offsets");
    broker.wire().create_topic(name, 1);
    let mut client = broker.wire().transactional(name);
    assert_eq!(client.committed(name, name), Ok(-1));
    for version in advertised(&mut client.wire, ApiKey::TxnOffsetCommit) {
        let kept = i64::from(version);
        for (offset, commit) in [(kept, true), (99, false)] {
            if version < 5 {
                let refusal = if version < 4 {
                    InvalidTxnState
                } else {
                    TransactionAbortable
                };
                assert_unverified(Err(refusal), || {
                    client.commit(version, name, name, &[0], offset)[0]
                });
                client.add_offsets(3, name).unwrap();
            }
            let answers = client.commit(version, name, name, &[0, 1], offset);
            assert_eq!(
                answers,
                [Ok(()), Err(UnknownTopicOrPartition)],
                "v{version}"
            );
            assert_eq!(client.committed(name, name), Err(UnstableOffsetCommit));
            client.end(version, commit).unwrap();
            assert_eq!(client.committed(name, name), Ok(kept));
        }
    }
}

#[test]
fn a_fenced_producers_offsets_are_dropped_and_it_commits_no_more() {
    let (broker, name) = (Broker::start(), "txn-offsets-fenced");
    broker.wire().create_topic(name, 1);
    let mut old = broker.wire().transactional(name);
    assert_eq!(old.committed(name, name), Ok(-1));
    assert_eq!(old.commit(5, name, name, &[0], 3), [Ok(())]);
    let mut new = broker.wire().transactional(name);
    assert_eq!(new.committed(name, name), Ok(-1));
    for version in [0, 5] {
        let refused = [Err(InvalidProducerEpoch), Err(UnknownTopicOrPartition)];
        assert_eq!(old.commit(version, name, name, &[0, 1], 4), refused);
    }
    // Neither of these begins a transaction.
    assert_eq!(new.commit(5, "", name, &[0], 4), [Err(InvalidGroupId)]);
    assert_eq!(
        new.commit(5, name, name, &[1], 4),
        [Err(UnknownTopicOrPartition)]
    );
    assert_eq!(new.describe().transaction_state.as_str(), "Empty");
}
