//! The ways in from NodeLocal DNSCache and back, as docs/migration.md gives them.

use std::{fs, time::Duration};

use anyhow::ensure;
use nodedns_tests::{
    Libc, Namespace, RecordType,
    cluster::{Cluster, KUBE_DNS, Network, images, until},
    query, workspace,
};
use serde_json::json;

use crate::{load::assert_none_lost, workloads::*};

const OLD_PODS: &str = "k8s-app=node-local-dns";

#[test]
fn from_the_stock_manifest_through_a_canary_to_plain_manifests() {
    let cluster = Cluster::start(Network::PtpIptables);
    make_shop(&cluster);
    let pods = start_pods(&cluster, [("default", "a", "node-1"), ("default", "b", "node-2")]);
    until("kube-proxy to serve cluster DNS", || pods[0].getaddrinfo(Libc::Musl, "web.shop"));

    change_only_the_image(&cluster, &pods[0]);
    let stand_in = workspace().join("tests/tests/cluster/stand-in.yaml");
    patch_old_daemons(
        &cluster,
        &[&stand_in.display().to_string(), &deploy("examples/canary-patch.yaml")],
    );
    move_one_node_and_back(&cluster, &pods);

    cluster.kubectl("delete -n kube-system daemonset/node-local-dns service/kube-dns-upstream");
    await_pod_count(&cluster, OLD_PODS, 0);
    apply_plain_manifests(&cluster);
    own_cluster_dns(&cluster, &pods[0]);
}

fn change_only_the_image(cluster: &Cluster, pod: &Namespace) {
    cluster.apply(include_str!("node-local-dns.yaml").replace("IMAGE", images::NODEDNS));
    await_rollout(cluster, "daemonset/node-local-dns");
    let node = &cluster.nodes[0];
    until("queries for the kube-dns address to hit the cache", || {
        assert_resolves(pod);
        ensure!(metric(node, "coredns_cache_hits_total", "10.96.0.10:53")? > 0.0);
        Ok(())
    });
    let health = node.network().http_get((ip(LOCAL), 8080).into(), "/health").unwrap();
    assert_eq!(health.0, 200);

    patch_old_daemons(cluster, &[&deploy("examples/kernel-path-patch.yaml")]);
    assert_kernel_hits(node, pod);
}

fn patch_old_daemons(cluster: &Cluster, patches: &[&str]) {
    for patch in patches {
        cluster.kubectl(&format!(
            "patch -n kube-system daemonset/node-local-dns --patch-file {patch}"
        ));
    }
    await_rollout(cluster, "daemonset/node-local-dns");
}

fn move_one_node_and_back(cluster: &Cluster, [canary, other]: &[Namespace; 2]) {
    let await_stand_in = |pod: &Namespace, expected: bool| {
        until("the other server to answer", || {
            let client = pod.client(ip(LOCAL)).timeout(Duration::from_secs(1));
            let reply = client.try_ask(&query("who.example", RecordType::TXT))?;
            ensure!(reply.answers.is_empty() != expected, "{reply:?}");
            Ok(())
        })
    };
    await_stand_in(canary, true);
    // Helm refuses to install over an object that has the name of one of its own.
    cluster.install_chart(fs::read_to_string(deploy("examples/canary-values.yaml")).unwrap(), "");

    cluster.kubectl("label node node-1 dns-cache=nodedns");
    await_pod_count(cluster, OLD_PODS, 1);
    await_stand_in(canary, false);
    assert_kernel_hits(&cluster.nodes[0], canary);
    await_stand_in(other, true);

    assert_none_lost(&[(canary, ip(LOCAL)), (canary, ip(KUBE_DNS))], || {
        cluster.kubectl("label node node-1 dns-cache-");
        await_pod_count(cluster, OUR_PODS, 0);
        await_stand_in(canary, true);
    });
    uninstall(cluster);
    cluster.kubectl("get -n kube-system service/kube-dns-upstream");
}

fn apply_plain_manifests(cluster: &Cluster) {
    cluster.kubectl(&format!("apply -k {}", deploy("manifests")));
    cluster.kubectl(&format!("apply -f {}", deploy("examples/network-policy.yaml")));
    await_webhook(cluster);
    let [injected] = start_pods(cluster, [("shop", "injected", "node-2")]);
    let resolv_conf = injected.read("/etc/resolv.conf");
    assert!(
        resolv_conf.contains(&format!("nameserver {LOCAL}\nnameserver {KUBE_DNS}\n")),
        "{resolv_conf}"
    );
    assert_kernel_hits(&cluster.nodes[1], &injected);
    assert_resolves(&injected);
    cluster.kubectl(&format!("delete -k {}", deploy("manifests")));
    await_pod_count(cluster, OUR_PODS, 0);
}

const COREFILE: &str = "
. {
    bind 169.254.20.10 10.96.0.10
    cache 7
    forward . {$KUBE_DNS_UPSTREAM_SERVICE_HOST}
    health 169.254.20.10:8080
    prometheus :9253
}";

fn own_cluster_dns(cluster: &Cluster, pod: &Namespace) {
    let mut values = json!({
        "clusterDNS": { "own": true },
        "domainAliases": ["old.local"],
        "upstreams": ["/etc/resolv.conf"],
        "hosts": { "entries": [{ "domain": "registry.corp.example", "ip": "192.0.2.1" }] },
        "webhook": { "enabled": false },
        "minReadySeconds": 0,
    });
    cluster.install_chart(&values, "--wait");
    assert_resolves(pod);
    assert_kernel_hits(&cluster.nodes[0], pod);
    let client = pod.client(ip(LOCAL));
    assert_eq!(client.resolve("kube-dns.kube-system.svc.old.local"), [ip(KUBE_DNS)]);
    until("the chart's hosts entry", || {
        (client.resolve("registry.corp.example") == [ip("192.0.2.1")]).then_some(()).ok_or("absent")
    });

    values["corefile"] = json!(COREFILE);
    let askers = [(pod, ip(LOCAL)), (pod, ip(KUBE_DNS))];
    assert_none_lost(&askers, || {
        cluster.install_chart(&values, "");
        await_rollout(cluster, "daemonset/nodedns");
        await_pod_count(cluster, OUR_PODS, 2);
    });
    assert!(client.lookup("ttl.outside.example", RecordType::A).answers[0].ttl <= 7);
    assert_none_lost(&askers, || uninstall(cluster));
}
