//! The zones and cache settings that apply without a Corefile.

use std::net::SocketAddr;
use std::time::Duration;

use hickory_proto::op::ResponseCode;

use crate::{
    Cache, Cluster, DNS_PORT, Datapath, Domain, Endpoints, Forward, Node, Prefetch, Retention,
    ServeStale, Server, Settings, StaleMode, Transport, Upstream,
};

/// The built-in cache's bounds, in seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CacheBounds {
    pub max_ttl: u32,
    pub max_denial_ttl: u32,
    pub max_stale: u32,
}

impl CacheBounds {
    pub const DEFAULT: Self = Self { max_ttl: 30, max_denial_ttl: 5, max_stale: 3600 };

    pub fn cache(self) -> Cache {
        let max_age = Duration::from_secs(self.max_stale.into());
        Cache {
            zones: vec![Domain::root()],
            success: Retention::new(0, self.max_ttl),
            denial: Retention::new(0, self.max_denial_ttl),
            servfail: Duration::from_secs(1),
            prefetch: Some(Prefetch { hits: 1, window: Duration::from_secs(60), percent: 10 }),
            serve_stale: (self.max_stale > 0)
                .then_some(ServeStale { max_age, mode: StaleMode::Verify }),
            keep_ttl: false,
            uniform_ttl: false,
        }
    }
}

impl Server {
    /// A cache on the node's addresses for one zone.
    pub fn builtin(zone: Domain, node: &Node, bounds: CacheBounds, forward: Forward) -> Self {
        Self {
            errors: true,
            loadbalance: true,
            cache: Some(bounds.cache()),
            detect_loops: true,
            forwards: vec![forward],
            ..Self::new(vec![zone], node.local_ips.clone(), node.port)
        }
    }
}

impl Settings {
    /// Cluster and reverse zones go to cluster DNS over TCP, if there is one, and the rest to
    /// `outside` over UDP.
    pub fn builtin(
        node: Node,
        cluster: Cluster,
        bounds: CacheBounds,
        outside: Vec<Upstream>,
    ) -> Self {
        // A resolver that fails or refuses is passed over, as by glibc.
        let failover = [ResponseCode::ServFail, ResponseCode::Refused].map(u16::from).into();
        let outside = Forward { failover, ..Forward::to(outside) };
        let inside = cluster.dns.iter().map(|&ip| SocketAddr::new(ip, DNS_PORT).into()).collect();
        let inside = Forward { transport: Transport::ForceTcp, ..Forward::to(inside) };

        let mut servers = Vec::new();
        if !cluster.dns.is_empty() {
            let [v4, v6] =
                ["in-addr.arpa", "ip6.arpa"].map(|zone| zone.parse().expect("a valid name"));
            for zone in [cluster.domain.clone(), v4, v6] {
                servers.push(Server::builtin(zone, &node, bounds, inside.clone()));
            }
        }
        servers.push(Server::builtin(Domain::root(), &node, bounds, outside));
        Self {
            node,
            datapath: Datapath::default(),
            cluster,
            servers,
            hosts: Default::default(),
            endpoints: Endpoints::default(),
            debug: false,
        }
    }
}
