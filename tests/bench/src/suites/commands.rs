//! How long an operator waits, on a small node and on a large one.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Instant;

use nodedns_tests::{LOCAL, stdout};

use crate::client::Load;
use crate::names::{Names, hosts_yaml, listed_name};
use crate::options::Options;
use crate::report::{Section, median};
use crate::servers::Server;
use crate::site::{LONG_TTL, Site};
use crate::wire::Answer;

const HOSTS: &str = "/etc/hosts.d/hosts.yaml";

pub fn timings(options: &Options, section: &mut Section) {
    for (names, entries) in [(1000, 100), (100_000, 10_000)] {
        let site = Site::new(LONG_TTL);
        let (node, client) = (&site.node, site.pod.client(LOCAL.v4));
        node.write(HOSTS, hosts_yaml(entries));
        let _daemon = site.start(Server::Nodedns, &format!("--hosts {HOSTS}"));
        Load::of(Names::Cycle(Answer::One, names)).ask(&site.pod, names);

        let mut time = |what: &str, work: &mut dyn FnMut()| {
            let millis = median((0..options.rounds).map(|_| {
                let start = Instant::now();
                work();
                start.elapsed().as_secs_f64() * 1e3
            }));
            section.ours(format!("{names} names, {entries} hosts: {what}, ms"), millis);
        };
        for command in ["status", "doctor", "cache list", "cache flush one.example"] {
            time(&format!("`{command}`"), &mut || drop(stdout(&mut node.nodedns(command))));
        }
        time("`check` of the hosts", &mut || {
            drop(stdout(&mut node.nodedns(&format!("check {HOSTS}"))))
        });
        let metrics = SocketAddr::from((Ipv4Addr::LOCALHOST, 9253));
        time("a scrape", &mut || assert_eq!(node.http_get(metrics, "/metrics").unwrap().0, 200));
        let mut listed = entries;
        time("one more host, until served", &mut || {
            listed += 1;
            node.write("/etc/hosts.d/next", hosts_yaml(listed));
            std::fs::rename(node.path("/etc/hosts.d/next"), node.path(HOSTS)).expect("renaming");
            nodedns_tests::eventually("the new host", || {
                !client.resolve(&listed_name(listed)).is_empty()
            });
        });
    }
}
