//! Keeps clear of glommio's cancellation, which follows when something that waits in the ring is dropped.
//!
//! glommio forgets the descriptor that a cancelled open has made. Its blocking thread still truncates by
//! a descriptor's number, which may be another file's by then. And it sends one ring's worth of
//! cancellations on each trip, each naming a slot. A slot is used again as soon as its operation ends, so
//! a cancellation that is left for a later trip can hit a stranger, such as a sync.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use glommio::net::TcpStream;

use super::{spawn, turn};
use crate::disk::Io;

/// Each has up to two polls to cancel, and a ring has 128 entries.
const STREAMS_A_TRIP: usize = 48;

thread_local! {
    /// `None` while no task is closing them. The limits on connections bound it.
    static CLOSING: RefCell<Option<VecDeque<TcpStream>>> = const { RefCell::new(None) };
}

/// A disk operation that the shard completes once it has begun, even if its caller leaves.
pub(super) fn to_its_end<T: 'static>(
    operation: impl Future<Output = io::Result<T>> + 'static,
) -> Io<'static, T> {
    Box::pin(ToItsEnd {
        operation: Some(Box::pin(operation)),
        is_under_way: false,
    })
}

struct ToItsEnd<T: 'static> {
    operation: Option<Io<'static, T>>,
    is_under_way: bool,
}

impl<T> Future for ToItsEnd<T> {
    type Output = io::Result<T>;

    fn poll(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Self::Output> {
        self.is_under_way = true;
        let operation = self.operation.as_mut().expect("only the drop takes it");
        let outcome = ready!(operation.as_mut().poll(task));
        self.is_under_way = false;
        Poll::Ready(outcome)
    }
}

impl<T> Drop for ToItsEnd<T> {
    fn drop(&mut self) {
        let is_left = self.is_under_way && turn::is_running();
        if let Some(operation) = self.operation.take_if(|_| is_left) {
            spawn(async { drop(operation.await) });
        }
    }
}

/// Closes a stream soon, with few others on the same trip.
pub(super) fn close(stream: TcpStream) {
    if !turn::is_running() {
        return;
    }
    let begin = || {
        spawn(close_all());
        VecDeque::new()
    };
    CLOSING.with_borrow_mut(|closing| closing.get_or_insert_with(begin).push_back(stream));
}

async fn close_all() {
    let close_some = |closing: &mut Option<VecDeque<TcpStream>>| {
        closing.take_if(|it| it.is_empty());
        let closing = closing.as_mut()?;
        closing.drain(..closing.len().min(STREAMS_A_TRIP));
        Some(())
    };
    while CLOSING.with_borrow_mut(close_some).is_some() {
        turn::trip().await;
    }
}

/// Closes the rest while their executor is still there.
pub(super) fn end() {
    drop(CLOSING.take());
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::net::TcpListener;
    use std::path::Path;

    use super::*;
    use crate::{
        Disk, Open, ShardDisk, ShardNetwork, ShardOptions, raise_open_file_limit, run_shard,
    };

    fn descriptors_of(path: &Path) -> usize {
        let all = std::fs::read_dir("/proc/self/fd").unwrap().flatten();
        all.filter(|fd| fd.path().read_link().is_ok_and(|it| it == path))
            .count()
    }

    #[test]
    fn an_open_that_is_dropped_leaves_no_descriptor() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().canonicalize().unwrap().join("file");
        let test = async {
            let mut open = ShardDisk.open(&path, Open::Create);
            assert!(futures::poll!(&mut open).is_pending());
            while descriptors_of(&path) == 0 {
                turn::trip().await;
            }
            drop(open);
            let began = std::time::Instant::now();
            while descriptors_of(&path) > 0 {
                assert!(began.elapsed().as_secs() < 60, "it stays open");
                turn::trip().await;
            }
        };
        run_shard(ShardOptions::default(), test).unwrap();
    }

    #[test]
    fn a_truncation_that_is_dropped_cuts_its_own_file_and_no_other() {
        let folder = tempfile::tempdir().unwrap();
        let [own, other] = ["own", "other"].map(|name| folder.path().join(name));
        for path in [&own, &other] {
            std::fs::write(path, "records").unwrap();
        }
        let test = async {
            let file = ShardDisk.open(&own, Open::Existing).await.unwrap();
            let (release, released) = std::sync::mpsc::channel::<()>();
            let mut busy = Box::pin(glommio::executor().spawn_blocking(move || released.recv()));
            assert!(futures::poll!(&mut busy).is_pending());
            assert!(futures::poll!(file.truncate(0)).is_pending());
            drop(file);
            turn::trip().await;
            let _other = ShardDisk.open(&other, Open::Existing).await.unwrap();
            release.send(()).unwrap();
            // The blocking thread takes its calls in order.
            ShardDisk.list(folder.path()).await.unwrap();
        };
        run_shard(ShardOptions::default(), test).unwrap();
        let sizes = [own, other].map(|path| path.metadata().unwrap().len());
        assert_eq!(sizes, [0, 7]);
    }

    /// Closed all at once, a thousand fail a sync in only a few runs of a hundred. So this watches the pace.
    #[test]
    fn a_crowd_of_streams_is_closed_a_few_on_each_trip() {
        const CROWD: usize = 8 * STREAMS_A_TRIP;
        raise_open_file_limit();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let connect = |_| {
            let client = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
            client.set_nonblocking(true).unwrap();
            let stream = ShardNetwork::adopt(listener.accept().unwrap().0);
            (client, stream.unwrap())
        };
        let test = async {
            let (mut clients, streams): (Vec<_>, Vec<_>) = (0..CROWD).map(connect).unzip();
            turn::trip().await;
            drop(streams);
            for trips in 1.. {
                turn::trip().await;
                clients.retain_mut(|it| it.read(&mut [0]).is_err());
                assert!(CROWD - clients.len() <= (trips + 1) * STREAMS_A_TRIP);
                if clients.is_empty() {
                    break;
                }
            }
        };
        run_shard(ShardOptions::default(), test).unwrap();
    }
}
