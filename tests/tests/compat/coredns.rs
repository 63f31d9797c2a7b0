//! The same Corefile and the same queries, for CoreDNS and for nodedns.

use std::collections::BTreeSet;
use std::time::Duration;

use nodedns_tests::RecordType::{A, AAAA, MX, PTR, SRV, TXT};
use nodedns_tests::*;

use crate::site::{Site, records};

const QUESTIONS: &[(&str, RecordType)] = &[
    ("web.default.svc.cluster.local.", A),
    ("WEB.default.svc.Cluster.Local.", AAAA),
    ("web.default.svc.cluster.local.", TXT),
    ("_http._tcp.web.default.svc.cluster.local.", SRV),
    ("nx.default.svc.cluster.local.", A),
    ("4.3.2.10.in-addr.arpa.", PTR),
    ("long.example.", A),
    ("short.example.", A),
    ("chain.example.", A),
    ("nx.example.", A),
];

const HOSTS: &str = "10.8.0.1 listed.corp.example listed.example\nfd00::8 listed.example\n";

fn site() -> Site {
    let site = Site::new();
    site.node.write("/etc/coredns/hosts", HOSTS);
    for upstream in [&site.cluster, &site.outside] {
        upstream
            .set_ttl(25)
            .add("_http._tcp.web.default.svc.cluster.local. 25 SRV 0 100 80 web.default.svc.cluster.local.")
            .add("4.3.2.10.in-addr.arpa. 25 PTR web.default.svc.cluster.local.")
            .add("long.example. 9000 A 192.0.2.1")
            .add("short.example. 1 A 192.0.2.2")
            .add("chain.example. 12 CNAME long.example.");
    }
    site
}

fn coredns(site: &Site, corefile: &str) -> Process {
    let mut text = corefile.to_owned();
    for (variable, value) in [
        ("DNS__DOMAIN", "cluster.local".into()),
        ("LOCAL__DNS", LOCAL.v4.to_string()),
        ("DNS__SERVER", String::new()),
        ("CLUSTER__DNS", site.cluster.ip.v4.to_string()),
        ("UPSTREAM__SERVERS", "/etc/resolv.conf".into()),
    ] {
        text = text.replace(&format!("__PILLAR__{variable}__"), &value);
    }
    // Two are newer than the CoreDNS that can be installed, and `loop` would query it.
    let is_left_out = |line: &str| {
        ["serve_stale", "servfail", "loop"].iter().any(|it| line.trim().starts_with(it))
    };
    let lines = text.lines().filter(|line| !is_left_out(line));
    site.node.write("/etc/Corefile", lines.collect::<Vec<_>>().join("\n"));
    site.node.ip(&format!("address add {} dev lo", LOCAL.v4));

    let mut command = site.node.command(tool("coredns"));
    command.args(["-conf", "/etc/Corefile"]).env("MY_HOST_IP", "127.0.0.1");
    let coredns = Process::spawn(command);
    let client = site.client().timeout(Duration::from_millis(200));
    coredns
        .wait_until("CoreDNS answers", || client.try_ask(&query("up.cluster.local.", A)).is_ok());
    coredns
}

fn nodedns(site: &Site, corefile: &str) -> Daemon {
    site.node.write("/etc/coredns/Corefile.base", corefile);
    let mut command =
        site.node.nodedns("-localip 169.254.20.10 -conf /etc/Corefile -upstreamsvc up");
    command.env("UP_SERVICE_HOST", site.cluster.ip.v4.to_string()).env("MY_HOST_IP", "127.0.0.1");
    Daemon::start(command)
}

/// Which upstream was asked what, and how. Probes are each server's own affair.
fn forwarded(site: &Site) -> BTreeSet<String> {
    let mut asked = BTreeSet::new();
    for (upstream, name) in [(&site.cluster, "cluster"), (&site.outside, "outside")] {
        for request in
            upstream.requests().iter().filter(|request| request.name != "up.cluster.local.")
        {
            let kind = request.message.queries[0].query_type;
            if ![RecordType::HINFO, RecordType::NS].contains(&kind) {
                asked.insert(format!("{name}: {} {kind} {:?}", request.name, request.transport));
            }
        }
    }
    asked
}

/// `ports` are where health or metrics must be served.
fn compare(corefile: &str, more: &[(&str, RecordType)], ports: &[(&str, &str)]) {
    let (theirs, ours) = (site(), site());
    let _coredns = coredns(&theirs, corefile);
    let _nodedns = nodedns(&ours, corefile);

    for &(name, kind) in QUESTIONS.iter().chain(more) {
        let (expected, first) = (theirs.ask(name, kind), ours.ask(name, kind));
        for reply in [&first, &ours.ask(name, kind)] {
            assert_eq!(
                reply.metadata.response_code, expected.metadata.response_code,
                "{name} {kind}"
            );
            assert_eq!(records(reply), records(&expected), "{name} {kind}");
        }
        let ttl = |reply: &Message| {
            reply.answers.iter().chain(&reply.authorities).next().map(|it| it.ttl)
        };
        assert_eq!(ttl(&first), ttl(&expected), "the TTL of {name} {kind}");
    }
    assert_eq!(forwarded(&ours), forwarded(&theirs));
    for (address, path) in ports {
        let address: std::net::SocketAddr = address.parse().unwrap();
        assert_eq!(ours.get(address, path).0, 200, "{address}{path}");
    }
}

const METRICS: (&str, &str) = ("127.0.0.1:9253", "/metrics");

#[test]
fn stock() {
    compare(include_str!("corefiles/stock"), &[], &[("169.254.20.10:8080", "/health"), METRICS]);
}

#[test]
fn kops() {
    compare(include_str!("corefiles/kops"), &[], &[("169.254.20.10:3989", "/health"), METRICS]);
}

#[test]
fn rke2_under_cilium() {
    compare(include_str!("corefiles/cilium"), &[], &[("127.0.0.1:8080", "/health"), METRICS]);
}

#[test]
fn deliveryhero() {
    compare(
        include_str!("corefiles/deliveryhero"),
        &[("long.example.", AAAA)],
        &[("[::1]:8080", "/health")],
    );
}

#[test]
fn kubespray() {
    let more = [
        ("old.corp.example.", A),
        ("listed.corp.example.", A),
        ("a.lab.example.", A),
        ("web.former.local.", A),
        ("listed.example.", AAAA),
        ("listed.example.", MX),
        ("1.0.8.10.in-addr.arpa.", PTR),
    ];
    compare(
        include_str!("corefiles/kubespray"),
        &more,
        &[("169.254.20.10:9254", "/health"), METRICS],
    );
}

#[test]
fn aks() {
    let more = [
        ("a.b.c.d.internal.cloudapp.net.", A),
        ("vm.internal.cloudapp.net.", A),
        ("x.reddog.microsoft.com.", AAAA),
    ];
    compare(include_str!("corefiles/aks"), &more, &[("169.254.20.10:8181", "/ready"), METRICS]);
}

#[test]
fn deckhouse() {
    let ports = [("127.0.0.1:9225", "/health"), ("127.0.0.1:9254", "/metrics")];
    compare(include_str!("corefiles/deckhouse"), &[], &ports);
}

#[test]
fn other_forms_of_the_directives() {
    let more = [
        ("exact.rewritten.example.", A),
        ("db.shop.ns.rewritten.example.", A),
        ("other.rewritten.example.", A),
        ("ip-3-4.made.example.", A),
        ("ip-3-999.made.example.", A),
        ("www.made.example.", A),
        ("text.made.example.", TXT),
        ("other.made.example.", A),
        ("one.listed.example.", A),
        ("one.listed.example.", AAAA),
        ("both.listed.example.", AAAA),
        ("unknown.listed.example.", A),
        ("outside.example.", A),
        ("1.1.9.10.in-addr.arpa.", PTR),
        ("a.empty.example.", A),
        ("no.zone.", A),
    ];
    compare(include_str!("corefiles/directives"), &more, &[]);
}

/// The names and label keys of CoreDNS's own scrape, less those that it has since renamed.
#[test]
fn metrics_have_coredns_names_labels_and_buckets() {
    let (theirs, ours) = (site(), site());
    let corefile = include_str!("corefiles/stock");
    let _coredns = coredns(&theirs, corefile);
    let _nodedns = nodedns(&ours, corefile);
    let series = |site: &Site| {
        // Each gives a miss and a hit.
        QUESTIONS.iter().flat_map(|it| [it, it]).for_each(|&(name, kind)| _ = site.ask(name, kind));
        let page = site.metrics();
        let samples =
            page.lines().filter_map(|line| line.strip_prefix("coredns_")?.rsplit_once(' '));
        samples.map(|(series, _)| comparable(series)).collect::<BTreeSet<_>>()
    };
    let (expected, found) = (series(&theirs), series(&ours));
    // The last belongs to a plugin that node-cache lacks.
    let renamed =
        ["build_info", "forward_conn_cache", "health_request_duration_seconds_bucket", "local_"];
    let missing =
        expected.difference(&found).filter(|it| !renamed.iter().any(|name| it.starts_with(name)));
    assert_eq!(missing.collect::<Vec<_>>(), [""; 0]);
    for sample in ["cache_hits_total", "forward_responses_total", "le=8291", "le=8.192"] {
        assert!(expected.iter().any(|series| series.contains(sample)), "CoreDNS has no {sample}");
    }
}

/// Leaves out the labels that CoreDNS has added or dropped since 1.8, and reads bounds as numbers.
fn comparable(series: &str) -> String {
    let (name, labels) = series.trim_end_matches('}').split_once('{').unwrap_or((series, ""));
    let labels =
        labels.split(',').filter_map(|label| label.split_once('=')).filter_map(|(key, value)| {
            match key {
                "view" | "zones" | "plugin" => None,
                "type" if name.starts_with("dns_request_duration") => None,
                "le" => Some(format!("le={}", value.trim_matches('"').parse::<f64>().unwrap())),
                _ => Some(format!("{key}={value}")),
            }
        });
    format!("{name} {:?}", labels.collect::<BTreeSet<_>>())
}
