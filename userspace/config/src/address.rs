//! The ways in which users name servers and listening addresses.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;

use crate::{DNS_PORT, Environment};

/// Parses `IP`, `IP:PORT`, `[IP]` or `[IP]:PORT`.
pub fn parse_server(text: &str, default_port: u16) -> Result<SocketAddr, String> {
    let bare = text.strip_prefix('[').and_then(|text| text.strip_suffix(']')).unwrap_or(text);
    let address =
        bare.parse().map(|ip| SocketAddr::new(ip, default_port)).or_else(|_| text.parse());
    let address = address.ok().filter(|address| address.port() != 0);
    address.ok_or_else(|| format!("{text:?} is not an IP address with an optional port"))
}

/// Parses an HTTP listener's `[HOST]:PORT`. As in Go, `0.0.0.0` and no host take both families.
pub fn parse_endpoint(text: &str) -> Result<SocketAddr, String> {
    let address = text.rsplit_once(':').and_then(|(host, port)| match host {
        "" | "0.0.0.0" => Some((Ipv6Addr::UNSPECIFIED, port.parse().ok()?).into()),
        _ if host.eq_ignore_ascii_case("localhost") => {
            Some((Ipv4Addr::LOCALHOST, port.parse().ok()?).into())
        }
        _ => text.parse().ok(),
    });
    address.ok_or_else(|| format!("{text:?} is not an address such as :8080 or 127.0.0.1:8080"))
}

/// The servers that `text` stands for: itself, or those of the resolv.conf that it names.
pub(crate) fn servers(text: &str, env: &dyn Environment) -> Result<Vec<SocketAddr>, String> {
    if let Ok(server) = parse_server(text, DNS_PORT) {
        return Ok(vec![server]);
    }
    let file = env.read(Path::new(text)).map_err(|error| {
        format!("{text:?} is neither an IP address nor a resolv.conf that can be read: {error}")
    })?;
    // libc skips the lines that it does not understand.
    let (config, _) = resolv_conf::Config::parse_with_errors(file.as_bytes());
    let servers: Vec<_> = (config.nameservers.into_iter())
        .filter(|ip| !matches!(ip, resolv_conf::ScopedIp::V6(_, Some(_))))
        .map(|ip| SocketAddr::new(IpAddr::from(ip), DNS_PORT))
        .collect();
    if servers.is_empty() {
        return Err(format!("{text} has no nameserver line with a plain IP address"));
    }
    Ok(servers)
}
