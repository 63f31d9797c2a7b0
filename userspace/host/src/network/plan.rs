//! What the node's network should have.

use std::net::IpAddr;
use std::time::Duration;

use nodedns_config::Node;

#[derive(Clone, Debug)]
pub struct Plan {
    pub addresses: Vec<IpAddr>,
    pub port: u16,
    /// A TCP port on the addresses whose traffic also stays out of conntrack.
    pub health_port: u16,
    /// The link to make and put the addresses on. With `None`, someone else provides them.
    pub interface: Option<String>,
    /// Whether to touch netfilter.
    pub rules: bool,
    /// Globs from `--interface`. Queries that come in by the link of a default route are answered
    /// only if it is among them.
    pub chosen_links: Vec<String>,
    /// Whether a stop leaves even Service addresses in place.
    pub skip_teardown: bool,
    /// The longest time between checks.
    pub sync_interval: Duration,
}

impl Plan {
    pub fn new(node: &Node, chosen_links: &[String]) -> Self {
        Self {
            addresses: node.local_ips.clone(),
            port: node.port,
            health_port: node.health_port,
            interface: node.setup_interface.then(|| node.interface.clone()),
            rules: node.setup_rules,
            chosen_links: chosen_links.into(),
            skip_teardown: node.skip_teardown,
            sync_interval: node.sync_interval,
        }
    }
}

impl Default for Plan {
    fn default() -> Self {
        Self::new(&Node::default(), &[])
    }
}
