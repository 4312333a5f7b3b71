//! Keeps a pinned thread's memory on the NUMA node of its CPU.

use std::io;
use std::ptr::null_mut;

use libc::{c_int, c_ulong};

use crate::topology::Cpu;

const MPOL_DEFAULT: c_int = 0;
const MPOL_PREFERRED: c_int = 1;
/// The most that a kernel can be built for.
const NODES: usize = 1024;
const WORD_BITS: usize = c_ulong::BITS as usize;

/// Has this thread, and those that it starts, take pages from the node of `cpu` while it has any.
/// The kernel's default does that too, but only for as long as a thread stays there, which
/// io_uring's workers need not. A refusal, as from seccomp, leaves that default.
pub(crate) fn prefer_memory_near(cpu: usize) {
    let Some(node) = Cpu::read(cpu).node.filter(|&node| node < NODES) else {
        return;
    };
    if let Err(error) = prefer(node) {
        tracing::debug!(%error, "cannot prefer the memory of NUMA node {node}");
    }
}

fn prefer(node: usize) -> io::Result<()> {
    // A policy from numactl or systemd is the operator's choice.
    if policy()? != MPOL_DEFAULT {
        return Ok(());
    }
    let mut mask: [c_ulong; _] = [0; NODES / WORD_BITS];
    mask[node / WORD_BITS] = 1 << (node % WORD_BITS);
    // SAFETY: the kernel reads one bit less than it is told, and so exactly `mask`.
    let outcome = unsafe {
        libc::syscall(
            libc::SYS_set_mempolicy,
            MPOL_PREFERRED,
            mask.as_ptr(),
            NODES + 1,
        )
    };
    (outcome == 0)
        .then_some(())
        .ok_or_else(io::Error::last_os_error)
}

fn policy() -> io::Result<c_int> {
    let (mut mode, none, zero): (c_int, *mut c_ulong, c_ulong) = (0, null_mut(), 0);
    // SAFETY: without a mask and without flags, the kernel writes only to `mode`.
    let outcome = unsafe {
        libc::syscall(
            libc::SYS_get_mempolicy,
            &raw mut mode,
            none,
            zero,
            none,
            zero,
        )
    };
    (outcome == 0)
        .then_some(mode)
        .ok_or_else(io::Error::last_os_error)
}

#[test]
fn a_pinned_shard_prefers_its_node_wherever_a_policy_can_be_set() {
    use crate::{ShardOptions, allowed_cpus, run_shard};

    let cpu = allowed_cpus().unwrap()[0];
    let expected = match policy().ok() {
        Some(MPOL_DEFAULT) if Cpu::read(cpu).node.is_some() => Some(MPOL_PREFERRED),
        refused_or_inherited => refused_or_inherited,
    };
    let options = ShardOptions {
        cpu: Some(cpu),
        ..ShardOptions::default()
    };
    let shard = std::thread::spawn(move || run_shard(options, async { policy().ok() }));
    assert_eq!(shard.join().unwrap().unwrap(), expected);
}
