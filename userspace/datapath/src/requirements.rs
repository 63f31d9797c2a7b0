//! What the kernel path needs of a node.

use std::fs;

use aya::util::KernelVersion;

use crate::error::{Doing, Error};
use crate::pins::PinDir;

/// Names the usual causes of a failure to load, which the kernel's own errors do not.
pub(crate) fn check_node(pins: &PinDir) -> Result<(), Error> {
    check_capabilities()?;
    check_kernel()?;
    if pins.is_on_bpffs() { Ok(()) } else { Err(Error::NoBpffs(pins.path().to_owned())) }
}

pub fn check_capabilities() -> Result<(), Error> {
    const NET_ADMIN: u64 = 1 << 12;
    const SYS_ADMIN: u64 = 1 << 21;
    const PERFMON_AND_BPF: u64 = 1 << 38 | 1 << 39;

    let status =
        fs::read_to_string("/proc/thread-self/status").doing("reading our capabilities")?;
    let effective = status.lines().find_map(|line| line.strip_prefix("CapEff:"));
    let effective = effective.and_then(|hex| u64::from_str_radix(hex.trim(), 16).ok()).unwrap_or(0);
    let has = |capabilities| effective & capabilities == capabilities;
    if !has(NET_ADMIN) || !(has(SYS_ADMIN) || has(PERFMON_AND_BPF)) {
        return Err(Error::NotPermitted);
    }
    Ok(())
}

/// Returns the kernel's version, if it is new enough.
pub fn check_kernel() -> Result<String, Error> {
    let version = KernelVersion::current().doing("reading the kernel's version")?;
    if version < KernelVersion::new(6, 1, 0) {
        return Err(Error::OldKernel(version.to_string()));
    }
    Ok(version.to_string())
}
