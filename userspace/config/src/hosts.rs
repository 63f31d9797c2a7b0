//! Fixed names and their addresses.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

use crate::Domain;

/// Names with their addresses, and addresses with their names, each in the order given.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct HostTable {
    addresses: BTreeMap<Domain, Vec<IpAddr>>,
    names: BTreeMap<Domain, Vec<Domain>>,
}

impl HostTable {
    pub fn insert(&mut self, name: Domain, ip: IpAddr) {
        let addresses = self.addresses.entry(name.clone()).or_default();
        if !addresses.contains(&ip) {
            addresses.push(ip);
            self.names.entry(Domain::reverse(ip)).or_default().push(name);
        }
    }

    /// By host name. A lower-case name in wire form serves as a key.
    pub fn addresses(&self) -> &BTreeMap<Domain, Vec<IpAddr>> {
        &self.addresses
    }

    /// By reverse name.
    pub fn names(&self) -> &BTreeMap<Domain, Vec<Domain>> {
        &self.names
    }

    /// Every pair of a name and an address.
    pub fn entries(&self) -> impl Iterator<Item = (&Domain, IpAddr)> {
        self.addresses.iter().flat_map(|(name, ips)| ips.iter().map(move |&ip| (name, ip)))
    }
}

/// The Corefile's `hosts` directive.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Hosts {
    pub file: PathBuf,
    /// The file's entries and the inline ones.
    pub table: Arc<HostTable>,
    pub zones: Vec<Domain>,
    pub ttl: u32,
    /// Whether PTR queries are answered.
    pub reverse: bool,
    /// Unknown names in these zones are passed on; others get SERVFAIL.
    pub fallthrough: Vec<Domain>,
}
