//! The bodies of admin calls. What decodes must mean the same once it is encoded again, and a refusal
//! must be one line of plain text.

use doppel_net::admin::*;
use doppel_net::printable;

use crate::holding_at_most;

/// These have all the kinds of field that the others have.
const CALLS: &[fn(&[u8]) -> bool] = &[
    check_call::<CreateMirror>,
    check_call::<AlterMirror>,
    check_call::<StartMirror>,
    check_call::<StopMirror>,
    check_call::<VerifyMirror>,
    check_call::<DescribeHistory>,
    check_call::<MovePartitions>,
    check_call::<HandOver>,
    check_call::<ReverseMirror>,
    check_call::<ImportUsers>,
];

pub fn seeds() -> Vec<Vec<u8>> {
    let seed = |(call, body): (u8, &str)| [&[call], body.as_bytes()].concat();
    let bodies = [
        (0, r#"{"name":"dr","config":{"bootstrap.servers":"a:1"}}"#),
        (1, r#"{"name":"dr","set":{"a":"\u00e9"},"delete":["b"]}"#),
    ];
    bodies.map(seed).into()
}

pub fn check(input: &[u8]) -> bool {
    let Some((&call, body)) = input.split_first() else {
        return false;
    };
    CALLS[usize::from(call) % CALLS.len()](body)
}

fn check_call<R: AdminRequest>(body: &[u8]) -> bool {
    match holding_at_most(4096 + 100 * body.len(), || decode_request::<R>(body)) {
        Ok(request) => {
            let encoded = serde_json::to_vec(&request).unwrap();
            let again = decode_request::<R>(&encoded).unwrap();
            assert_eq!(serde_json::to_vec(&again).unwrap(), encoded);
            true
        }
        Err(refusal) => {
            assert_eq!(printable(&refusal.message), refusal.message);
            false
        }
    }
}
