//! What operators do beside serving: tracing queries, and rolling out a HostConfig.

use std::time::{Duration, Instant};

use nodedns_tests::cluster::{FLEET_SYSCTL, Fleet, host_config, until};
use nodedns_tests::{Process, eventually};
use serde_json::json;

use crate::client::Load;
use crate::names::Names;
use crate::options::Options;
use crate::report::Bound::AtMost;
use crate::report::{Section, median};
use crate::servers::Server;
use crate::site::{Contender, LONG_TTL};

pub fn trace(options: &Options, section: &mut Section) {
    for (path, flags) in [("kernel", ""), ("userspace", "--datapath off")] {
        let (nodedns, hot) =
            (Contender::start(Server::Nodedns, LONG_TTL, flags), Load::of(Names::HOT));
        nodedns.warm(&hot);
        let node = &nodedns.site.node;
        let round = |traced: bool| {
            let _top = traced.then(|| Process::spawn(node.nodedns("top --for 600")));
            eventually("tracing to be switched", || {
                let status = node.nodedns("status").output().expect("running nodedns").stdout;
                String::from_utf8_lossy(&status).contains("traced by") == traced
            });
            let latency = hot.latency(&nodedns.site.pod, options.round() / 2, 0.5);
            [nodedns.rate(&hot, options.round()), latency]
        };
        let rounds: Vec<_> = (0..options.rounds).map(|_| [round(false), round(true)]).collect();
        for (measure, what) in ["hits/s", "median latency, µs"].into_iter().enumerate() {
            for (traced, state) in ["untraced", "under top"].into_iter().enumerate() {
                let figure = median(rounds.iter().map(|round| round[traced][measure]));
                section.ours(format!("{path}, {state}: {what}"), figure);
            }
        }
    }
}

pub fn rollout(options: &Options, section: &mut Section) {
    let most = 1000 / options.shorten as usize;
    let [few, many] = [most / 5, most].map(|nodes| {
        let (seconds, requests) = roll_out(nodes);
        section.ours(format!("{nodes} nodes: seconds"), seconds);
        section.ours(format!("{nodes} nodes: API requests"), requests) / nodes as f64
    });
    section.target("requests a node, at five times the nodes", many / few, AtMost(1.25), "×");
}

/// The time from making a HostConfig until it is applied, and the requests that took.
fn roll_out(nodes: usize) -> (f64, f64) {
    let fleet = Fleet::start(json!({ "hostConfig": { "enabled": true } }));
    let names: Vec<_> = (0..nodes).map(|index| format!("node-{index}")).collect();
    fleet.add_nodes(names.iter().map(|name| (name, json!({}))));
    let _controller = fleet.controller().start("controller");
    let agent = fleet.agent();
    let _agents: Vec<_> = names.iter().map(|name| agent.start_on(name)).collect();

    let metric = |name: &str, is_wanted: fn(&str) -> bool| -> f64 {
        let page = fleet.plane.kubectl("get --raw /metrics");
        let lines = page.lines().filter(|line| line.starts_with(name) && is_wanted(line));
        lines.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum()
    };
    until("every agent to watch", || {
        std::thread::sleep(Duration::from_secs(1));
        let watches =
            metric("apiserver_longrunning_requests{", |it| it.contains("hostassignments"));
        (watches > nodes as f64).then_some(()).ok_or(watches)
    });
    let requests = || {
        metric("apiserver_request_total{", |line| {
            ["hostconfig.airshipit.org", "events.k8s.io", "\"nodes\""]
                .iter()
                .any(|it| line.contains(it))
        })
    };

    let (before, start) = (requests(), Instant::now());
    let config = json!({ "sysctl": [{ "name": FLEET_SYSCTL, "value": 2 }] });
    fleet.plane.apply(host_config("bench", json!({ "max_hosts_parallel": 50, "config": config })));
    fleet.plane.kubectl("wait -n kube-system hc/bench --for=condition=Ready --timeout=10m");
    let seconds = start.elapsed().as_secs_f64();
    let is_set =
        |name: &String| std::fs::read(fleet.sysctl(name)).is_ok_and(|value| value == b"2\n");
    assert!(names.iter().all(is_set), "a node was skipped");
    (seconds, requests() - before)
}
