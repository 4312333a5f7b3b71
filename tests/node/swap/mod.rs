//! `reverse`, and what of `promote` needs no Kafka.

mod interruptions;
mod opposite;
mod promote;
mod transactions;

use std::process::{Child, Stdio};

use kafka_protocol::ResponseError::PolicyViolation;

use crate::rig::{Doppel, Outcome, batch};

/// Whether partition 0 takes a record.
#[track_caller]
fn takes(node: &Doppel, topic: &str, value: &str) -> bool {
    node.wire()
        .offer(topic, 0, &batch::plain(&[value]))
        .error_code
        == 0
}

#[track_caller]
fn assert_read_only(node: &Doppel, topic: &str) {
    let answer = node.wire().offer(topic, 0, &batch::plain(&["refused"]));
    assert_eq!(answer.error_code, PolicyViolation.code(), "{answer:?}");
}

/// A command that runs beside the test, and is killed with SIGKILL when it is dropped.
struct Running(Option<Child>);

impl Running {
    fn start(node: &Doppel, line: &str) -> Self {
        let mut command = node.command(&Vec::from_iter(line.split(' ')));
        let command = command.stdout(Stdio::piped()).stderr(Stdio::piped());
        Self(Some(command.spawn().unwrap()))
    }

    fn finish(mut self) -> Outcome {
        let output = self.0.take().unwrap().wait_with_output().unwrap();
        Outcome {
            command: "the command that ran beside the test".to_owned(),
            status: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}
