//! Who listens where, from the kernel's tables. A trial bind could take a query, or block a daemon
//! that is starting.

use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use super::Protocol;

/// Where a socket listens, if it could get what is sent to `address` and its inode is not `ours`.
pub fn rival(protocol: Protocol, address: SocketAddr, ours: &[u64]) -> Option<SocketAddr> {
    let path = |family| format!("/proc/thread-self/net/{}{family}", protocol.name());
    let tables = ["", "6"].map(|family| fs::read_to_string(path(family)));
    let mut sockets = tables.iter().flatten().flat_map(|table| table.lines()).filter_map(parse);
    sockets.find(|(at, inode)| overlap(*at, address) && !ours.contains(inode)).map(|(at, _)| at)
}

/// The inodes of this process's sockets.
pub fn own_sockets() -> Vec<u64> {
    let descriptors = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let files = descriptors.flat_map(|descriptor| fs::metadata(descriptor.path()));
    files.filter(|file| file.file_type().is_socket()).map(|file| file.ino()).collect()
}

pub(super) fn another_serves(ip: IpAddr, port: u16) -> bool {
    rival(Protocol::Udp, (ip, port).into(), &own_sockets()).is_some()
}

fn overlap(a: SocketAddr, b: SocketAddr) -> bool {
    // The IPv6 wildcard takes IPv4 too, as a rule.
    let covers =
        |wide: IpAddr, ip: IpAddr| wide.is_unspecified() && (wide.is_ipv6() || ip.is_ipv4());
    a.port() == b.port() && (a.ip() == b.ip() || covers(a.ip(), b.ip()) || covers(b.ip(), a.ip()))
}

/// The address and inode in a line of /proc/net/tcp or its kin, unless the socket has a peer.
/// Addresses are in 32-bit words of the host's order.
fn parse(line: &str) -> Option<(SocketAddr, u64)> {
    let fields: Vec<_> = line.split_whitespace().collect();
    let (ip, port) = fields.get(1)?.split_once(':')?;
    if !fields.get(2)?.ends_with(":0000") {
        return None;
    }
    let words =
        (0..ip.len()).step_by(8).map(|at| u32::from_str_radix(ip.get(at..at + 8)?, 16).ok());
    let bytes = words.map(|word| word.map(u32::to_ne_bytes)).collect::<Option<Vec<_>>>()?.concat();
    let ip = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(v4) => IpAddr::from(v4),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?).to_canonical(),
    };
    let address = SocketAddr::new(ip, u16::from_str_radix(port, 16).ok()?);
    Some((address, fields.get(9)?.parse().ok()?))
}
