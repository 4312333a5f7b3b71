//! The bodies of admin calls. What decodes must mean the same once it is encoded again, and a refusal
//! must be one line of plain text.

#[path = "../../../tests/rig/filled.rs"]
mod filled;

use std::sync::LazyLock;

use doppel_net::admin::{AdminRequest, CallVisitor, decode_request, visit_calls};
use doppel_net::printable;
use fastrand::Rng;

use crate::holding_at_most;

struct Call {
    sample: fn(&mut Rng) -> Vec<u8>,
    check: fn(&[u8]) -> bool,
}

struct Calls(Vec<Call>);

impl CallVisitor for Calls {
    fn visit<R: AdminRequest>(&mut self) {
        self.0.push(Call {
            sample: |rng| serde_json::to_vec(&filled::filled::<R>(rng)).unwrap(),
            check: check_call::<R>,
        });
    }
}

static CALLS: LazyLock<Vec<Call>> = LazyLock::new(|| {
    let mut calls = Calls(Vec::new());
    visit_calls(&mut calls);
    calls.0
});

pub fn seeds() -> Vec<Vec<u8>> {
    let mut rng = Rng::with_seed(1);
    let numbers = (0..8 * CALLS.len()).map(|it| it % CALLS.len());
    let seed = |number: usize| [vec![number as u8], (CALLS[number].sample)(&mut rng)].concat();
    numbers.map(seed).collect()
}

pub fn check(input: &[u8]) -> bool {
    let Some((&call, body)) = input.split_first() else {
        return false;
    };
    (CALLS[usize::from(call) % CALLS.len()].check)(body)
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
