//! Fixed names and their addresses.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

use crate::{Cluster, Domain, Place, Problem, any_holds};

pub const MAX_HOST_NAMES: usize = 1 << 17;
/// As many AAAA records as fit a DNS message, in round figures.
pub const MAX_ADDRESSES_PER_NAME: usize = 2000;
/// Later names of an address are left out of its PTR answer, which must fit a DNS message.
pub const MAX_NAMES_PER_ADDRESS: usize = 200;

/// Names with their addresses, and addresses with their names, each in the order given.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct HostTable {
    addresses: BTreeMap<Domain, Vec<IpAddr>>,
    names: BTreeMap<Domain, Vec<Domain>>,
}

impl HostTable {
    pub fn insert(&mut self, name: Domain, ip: IpAddr) -> Result<(), String> {
        if name.is_root() {
            return Err("the root cannot be given an address".into());
        }
        let is_full = self.addresses.len().max(self.names.len()) >= MAX_HOST_NAMES;
        if is_full {
            return Err(format!("there are more than {MAX_HOST_NAMES} names or addresses"));
        }
        let addresses = self.addresses.entry(name.clone()).or_insert_with(|| Vec::with_capacity(1));
        if addresses.contains(&ip) {
            return Ok(());
        }
        if addresses.len() == MAX_ADDRESSES_PER_NAME {
            return Err(format!("{name} has more than {MAX_ADDRESSES_PER_NAME} addresses"));
        }
        addresses.push(ip);
        let names = self.names.entry(Domain::reverse(ip)).or_insert_with(|| Vec::with_capacity(1));
        if names.len() < MAX_NAMES_PER_ADDRESS {
            names.push(name);
        }
        Ok(())
    }

    /// Adds one line of a hosts file: an address and its names.
    pub fn insert_line<'a>(
        &mut self,
        mut words: impl Iterator<Item = &'a str>,
    ) -> Result<(), String> {
        let Some(first) = words.next() else { return Ok(()) };
        let (unscoped, _) = first.split_once('%').unwrap_or((first, ""));
        let ip = unscoped.parse().map_err(|_| format!("{first:?} is not an IP address"))?;
        // One bad name must not cost its neighbours their entries.
        let outcomes: Vec<_> = words.map(|name| self.insert(name.parse()?, ip)).collect();
        outcomes.into_iter().collect()
    }

    /// Adds the lines of a hosts file, and returns what it had to skip, as libc would.
    pub fn insert_lines(&mut self, text: &str, file: &Place) -> Vec<Problem> {
        let skipped = text.lines().zip(1..).filter_map(|(line, number)| {
            let (entry, _comment) = line.split_once('#').unwrap_or((line, ""));
            let cause = self.insert_line(entry.split_whitespace()).err()?;
            Some(file.line(number).problem(format_args!("skipped: {cause}")))
        });
        skipped.collect()
    }

    /// Keeps the names in `zones`.
    pub(crate) fn restrict(&mut self, zones: &[Domain]) {
        self.addresses.retain(|name, _| any_holds(zones, name.wire()));
        self.names.retain(|_, names| {
            names.retain(|name| self.addresses.contains_key(name));
            !names.is_empty()
        });
    }

    /// The table with each name under the cluster domain repeated under every alias.
    pub fn with_aliases(mut self: Arc<Self>, cluster: &Cluster) -> Arc<Self> {
        let mut copies = Vec::new();
        for (name, ips) in &self.addresses {
            let moved =
                cluster.aliases.iter().filter_map(|alias| name.moved(&cluster.domain, alias));
            copies.extend(moved.map(|name| (name, ips.clone())));
        }
        for (name, ips) in copies {
            Arc::make_mut(&mut self).addresses.entry(name).or_insert(ips);
        }
        self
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
