//! The node as settings see it, with a memory of what they looked at.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::net::{IpAddr, Ipv6Addr, UdpSocket};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nodedns_config::Environment;

/// Twice what the largest hosts list takes.
const MAX_FILE_LEN: u64 = 32 << 20;

/// Changes whenever a file's content may have. `None` if there is no such file.
pub type Stamp = Option<(u64, u64, u64, i64, i64)>;

#[derive(Default)]
pub struct Disk {
    /// Each as it was just before it was read.
    files: RefCell<BTreeMap<PathBuf, Stamp>>,
}

impl Disk {
    pub fn paths(&self) -> Vec<PathBuf> {
        self.files.borrow().keys().cloned().collect()
    }

    pub fn has_changed(&self) -> bool {
        self.files.borrow().iter().any(|(path, then)| stamp(path) != *then)
    }

    pub fn note(&self, path: &Path) {
        self.files.borrow_mut().entry(path.into()).or_insert_with(|| stamp(path));
    }
}

pub fn stamp(path: &Path) -> Stamp {
    let file = fs::metadata(path).ok()?;
    Some((file.dev(), file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
}

impl Environment for Disk {
    fn read(&self, path: &Path) -> io::Result<String> {
        self.note(path);
        let mut bytes = Vec::new();
        if File::open(path)?.take(MAX_FILE_LEN + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_LEN {
            return Err(io::Error::other(format!("it is larger than {} MiB", MAX_FILE_LEN >> 20)));
        }
        // A byte-order mark overrides UTF-8, and is dropped.
        Ok(encoding_rs::UTF_8.decode(&bytes).0.replace("\r\n", "\n").replace('\r', "\n"))
    }

    fn glob(&self, pattern: &Path) -> io::Result<Vec<PathBuf>> {
        // A directory's stamp changes when a file comes or goes.
        let is_literal = |path: &&Path| !path.to_string_lossy().contains(['*', '?', '[']);
        self.note(&pattern.ancestors().find(is_literal).unwrap_or(pattern).join("."));
        // Leaves out kubelet's `..data`, through which every file would match twice.
        let options =
            glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
        let paths =
            glob::glob_with(&pattern.to_string_lossy(), options).map_err(io::Error::other)?;
        let mut paths: Vec<_> = paths.collect::<Result<_, _>>().map_err(io::Error::other)?;
        paths.retain(|path| !path.is_dir());
        paths
            .iter()
            .filter_map(|path| path.parent())
            .for_each(|parent| self.note(&parent.join(".")));
        Ok(paths)
    }

    fn variable(&self, name: &str) -> Option<String> {
        std::env::var(name).ok()
    }

    fn link_addresses(&self, link: &str) -> io::Result<Vec<IpAddr>> {
        nix::net::if_::if_nametoindex(link)?;
        let entries = nix::ifaddrs::getifaddrs()?.filter(|entry| entry.interface_name == link);
        let ips = entries.filter_map(|entry| entry.address).filter_map(|address| {
            let v6 = address
                .as_sockaddr_in6()
                .map(|v6| v6.ip())
                .filter(|ip| !ip.is_unicast_link_local());
            address.as_sockaddr_in().map(|v4| v4.ip().into()).or(v6.map(IpAddr::from))
        });
        Ok(ips.collect())
    }

    fn has_ipv6(&self) -> bool {
        UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)).is_ok()
    }

    fn host_name(&self) -> String {
        nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned()
    }
}
