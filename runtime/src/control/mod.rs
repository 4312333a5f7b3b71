//! The control core's executor: Tokio on one thread, with a ring for its files.

mod disk;
mod network;

pub use self::disk::ControlDisk;
pub use self::network::TokioNetwork;
use crate::StartError;

/// Turns this thread into the control core until `main` ends. Tasks start with
/// `tokio::task::spawn_local`.
pub fn run_control<F: Future>(main: F) -> Result<F::Output, StartError> {
    let runtime = tokio_uring::Runtime::new(&tokio_uring::builder())?;
    Ok(runtime.block_on(main))
}
