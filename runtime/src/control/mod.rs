//! The control core's executor: Tokio on one thread, with a ring for its files.

mod disk;
mod network;

use std::future::poll_fn;
use std::pin::pin;

use futures::FutureExt;

pub use self::disk::ControlDisk;
pub use self::network::TokioNetwork;
use crate::StartError;

const COMPLETIONS: u32 = 512;

/// Turns this thread into the control core until `main` ends. Tasks start with
/// `tokio::task::spawn_local`.
pub fn run_control<F: Future>(main: F) -> Result<F::Output, StartError> {
    let (mut builder, mut ring) = (tokio_uring::builder(), tokio_uring::uring_builder());
    // One entry, for the sake of `submitted`.
    builder.entries(1);
    builder.uring_builder(ring.setup_cqsize(COMPLETIONS));
    Ok(tokio_uring::Runtime::new(&builder)?.block_on(main))
}

/// Awaits operations of the ring. tokio-uring submits only when its thread is idle or its queue is full,
/// so on a busy core the metadata log would stand still. A further entry pushes each out of the queue.
async fn submitted<F: Future>(operations: F) -> F::Output {
    let mut operations = pin!(operations);
    poll_fn(|task| {
        let polled = operations.as_mut().poll(task);
        if polled.is_pending() {
            _ = tokio_uring::no_op().now_or_never();
        }
        polled
    })
    .await
}

#[test]
fn a_core_that_is_never_idle_still_writes_and_syncs() {
    use crate::{Disk, Frozen, Open};

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("file");
    let store = async {
        let file = ControlDisk.open(&path, Open::Create).await?;
        file.allocate(8192).await?;
        file.write_at(Frozen::padded_copy(b"vote"), 0).await?;
        file.sync().await?;
        ControlDisk.sync_folder(folder.path()).await?;
        file.read_at(0, 4096).await
    };
    let test = async {
        tokio::task::spawn_local(async {
            loop {
                tokio::task::yield_now().await;
            }
        });
        tokio::time::timeout(std::time::Duration::from_secs(60), store).await
    };
    let read = run_control(test).unwrap().expect("the ring is served");
    assert!(read.unwrap().starts_with(b"vote"));
}
