//! Why an executor could not start, and what to change.

use std::io;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(
        "io_uring is blocked ({0}), and doppel cannot run without it. In a container, use a \
         seccomp profile that allows io_uring_setup, io_uring_enter and io_uring_register; on a \
         host, use Linux 5.10 or later and set the sysctl kernel.io_uring_disabled to 0"
    )]
    Blocked(io::Error),
    #[error(
        "io_uring needs more locked memory ({0}). Raise the limit to 8 MiB or more, with \
         `ulimit -l 8192` or systemd's LimitMEMLOCK"
    )]
    LockedMemory(String),
    #[error(
        "there are too few file descriptors to start ({0}). Raise the limit with `ulimit -n` or \
         systemd's LimitNOFILE, or lower `shards`"
    )]
    Descriptors(io::Error),
    #[error("cannot pin a thread to CPU {cpu} ({source}). Choose another, or set shards.pin=false")]
    Pin { cpu: usize, source: io::Error },
    #[error("cannot start io_uring ({0}). doppel needs Linux 5.10 or later")]
    Other(String),
}

impl From<io::Error> for StartError {
    fn from(error: io::Error) -> Self {
        match error.raw_os_error() {
            Some(libc::EPERM | libc::EACCES | libc::ENOSYS) => Self::Blocked(error),
            Some(libc::ENOMEM) => Self::LockedMemory(error.to_string()),
            Some(libc::EMFILE | libc::ENFILE) => Self::Descriptors(error),
            _ => Self::Other(error.to_string()),
        }
    }
}
