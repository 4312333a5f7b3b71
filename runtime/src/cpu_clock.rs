//! The kernel's count of the CPU time that a process has used.

use std::io;
use std::time::Duration;

/// The user and system time of all the threads that a process has or had, io_uring's workers among
/// them. It is exact for threads that are asleep, and a scheduler tick behind for running ones.
pub fn process_cpu_time(pid: u32) -> io::Result<Duration> {
    let pid = libc::pid_t::try_from(pid).map_err(io::Error::other)?;
    let mut clock = 0;
    // SAFETY: the call writes only to `clock`, which outlives it.
    match unsafe { libc::clock_getcpuclockid(pid, &mut clock) } {
        0 => read(clock),
        code => Err(io::Error::from_raw_os_error(code)),
    }
}

/// The user and system time of the calling thread.
pub fn thread_cpu_time() -> io::Result<Duration> {
    read(libc::CLOCK_THREAD_CPUTIME_ID)
}

fn read(clock: libc::clockid_t) -> io::Result<Duration> {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: the call writes only to `time`, which outlives it.
    match unsafe { libc::clock_gettime(clock, &mut time) } {
        0 => Ok(Duration::new(time.tv_sec as u64, time.tv_nsec as u32)),
        _ => Err(io::Error::last_os_error()),
    }
}

#[test]
fn a_process_is_charged_for_a_thread_that_has_ended() {
    let work = Duration::from_millis(20);
    let before = process_cpu_time(std::process::id()).unwrap();
    let spin = move || while thread_cpu_time().unwrap() < work {};
    std::thread::spawn(spin).join().unwrap();
    assert!(process_cpu_time(std::process::id()).unwrap() - before >= work);
    assert!(process_cpu_time(i32::MAX as u32 >> 4).is_err());
}
