//! Who else serves an address.

use std::fs;
use std::net::IpAddr;
use std::path::PathBuf;

/// Whether a process other than this one has a UDP socket on the address, or on every address.
pub fn another_serves(ip: IpAddr, port: u16) -> bool {
    let descriptors = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let ours: Vec<PathBuf> = descriptors.filter_map(|fd| fs::read_link(fd.path()).ok()).collect();
    let bound = [in_proc_notation(ip), "0".repeat(8), "0".repeat(32)];
    let bound = bound.map(|ip| format!("{ip}:{port:04X}"));
    let serves = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, local, _, _, _, _, _, _, _, inode, ..] => {
            bound.iter().any(|bound| bound == local)
                && !ours.contains(&format!("socket:[{inode}]").into())
        }
        _ => false,
    };
    let tables =
        ["udp", "udp6"].map(|name| fs::read_to_string(format!("/proc/thread-self/net/{name}")));
    tables.iter().flatten().any(|table| table.lines().any(serves))
}

/// Each four bytes as a hexadecimal number in the machine's byte order.
fn in_proc_notation(ip: IpAddr) -> String {
    let octets = super::expression::octets(ip);
    octets.as_chunks().0.iter().map(|word| format!("{:08X}", u32::from_ne_bytes(*word))).collect()
}
