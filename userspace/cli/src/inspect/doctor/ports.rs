//! Who holds the daemon's ports. It reads the kernel's tables, since a trial bind could take a
//! query or block a daemon that is starting.

use std::fs;
use std::net::{IpAddr, SocketAddr};

use anyhow::{Result, bail};
use nodedns_agent::admin::{self, Reply, Request};
use nodedns_config::DNS_PORT;

use super::Finding;
use crate::inspect::Node;
use crate::inspect::status::{Report, State};

/// A TCP socket that listens, or a UDP socket that is not connected.
#[derive(Debug, PartialEq)]
struct Socket {
    address: SocketAddr,
    inode: u64,
}

pub fn check(node: &Node, report: &Report) -> Vec<Finding> {
    let (dns, http, ours) = match (&report.daemon, &report.kernel) {
        (Some(daemon), _) => match daemon_sockets(node) {
            Ok(ours) => (daemon.listeners.clone(), daemon.endpoints.clone(), ours),
            Err(error) => return vec![Finding::note("ports", error, "try again")],
        },
        // Without its word, the daemon's sockets cannot be told from others'.
        (None, _) if report.state != State::Down => return Vec::new(),
        (None, Some(kernel)) => {
            let owned = kernel.addresses.iter().filter(|address| !address.intercepted);
            (owned.map(|address| (address.ip, kernel.port).into()).collect(), vec![], vec![])
        }
        (None, None) => {
            let defaults = nodedns_config::Node::default().local_ips.into_iter();
            (defaults.map(|ip| (ip, DNS_PORT).into()).collect(), vec![], vec![])
        }
    };

    let mut findings = Vec::new();
    for (protocol, addresses) in [("udp", dns.clone()), ("tcp", [dns, http].concat())] {
        let sockets = listening(protocol);
        for address in addresses {
            let is_rival = |it: &&Socket| overlap(it.address, address) && !ours.contains(&it.inode);
            let Some(rival) = sockets.iter().find(is_rival) else { continue };
            let (flag, port) = (&protocol[..1], address.port());
            findings.push(Finding::fail(
                "ports",
                format!("another process listens on {} ({protocol})", rival.address),
                format!(
                    "unless a rollout is under way, find it on the node with `ss -{flag}lnp sport = \
                     :{port}`, and keep it off {}",
                    address.ip()
                ),
            ));
        }
    }
    if findings.is_empty() {
        findings.push(Finding::ok("ports", "no other process holds ours"));
    }
    findings
}

fn daemon_sockets(node: &Node) -> Result<Vec<u64>> {
    match node.daemon()?.ask(&Request::Sockets)? {
        Reply::Sockets(inodes) => Ok(inodes),
        _ => bail!(admin::Error::Garbled),
    }
}

fn overlap(a: SocketAddr, b: SocketAddr) -> bool {
    // The IPv6 wildcard takes IPv4 too, as a rule.
    let covers =
        |wide: IpAddr, ip: IpAddr| wide.is_unspecified() && (wide.is_ipv6() || ip.is_ipv4());
    a.port() == b.port() && (a.ip() == b.ip() || covers(a.ip(), b.ip()) || covers(b.ip(), a.ip()))
}

fn listening(protocol: &str) -> Vec<Socket> {
    let tables =
        ["", "6"].map(|family| fs::read_to_string(format!("/proc/net/{protocol}{family}")));
    tables.iter().flatten().flat_map(|table| table.lines()).filter_map(parse).collect()
}

/// A line of /proc/net/tcp or its kin, where an address is in 32-bit words of the host's order.
fn parse(line: &str) -> Option<Socket> {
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
    Some(Socket { address, inode: fields.get(9)?.parse().ok()? })
}
