//! Pods and Services for the cache to serve, and the checks that it does.

use std::{fs, net::IpAddr};

use anyhow::{Context, Result, ensure};
use nodedns_tests::{
    Libc, Namespace,
    cluster::{Cluster, Machine, OUTSIDE_ADDRESS, images, stdout_of, until},
    workspace,
};
use serde_json::json;

pub const LOCAL: &str = "169.254.20.10";
pub const OUR_PODS: &str = "app.kubernetes.io/name=nodedns";
const WEB: &str = "10.96.0.80";

pub fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

/// The path of a file under deploy/.
pub fn deploy(path: &str) -> String {
    workspace().join("deploy").join(path).display().to_string()
}

/// The namespace `shop`, which opts in to the webhook, with a Service and a headless one.
pub fn make_shop(cluster: &Cluster) {
    cluster.apply(include_str!("shop.yaml"));
}

/// Starts pods, each given as namespace, name and node.
pub fn start_pods<const N: usize>(
    cluster: &Cluster,
    pods: [(&str, &str, &str); N],
) -> [Namespace; N] {
    for (namespace, name, node) in pods {
        let pod = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": { "name": name, "namespace": namespace },
            "spec": { "nodeName": node, "containers": [{ "name": "main", "image": images::BUSYBOX }] },
        });
        until("the namespace to take pods", || cluster.kubectl_with("create", &pod));
    }
    pods.map(|(namespace, name, _)| running(cluster, namespace, name))
}

/// The example of a pod that is configured by hand, on node-1.
pub fn start_example_pod(cluster: &Cluster) -> Namespace {
    let example = fs::read_to_string(deploy("examples/pod-by-hand.yaml")).unwrap();
    let example = example.replace("image: busybox", &format!("image: {}", images::BUSYBOX));
    cluster.apply(example + "  nodeName: node-1\n");
    running(cluster, "default", "by-hand")
}

fn running(cluster: &Cluster, namespace: &str, name: &str) -> Namespace {
    cluster.kubectl(&format!("wait --for=condition=Ready --timeout=3m -n {namespace} pod/{name}"));
    cluster.pod(namespace, name)
}

/// Waits until the API server has a way to the webhook.
pub fn await_webhook(cluster: &Cluster) {
    until("pods to be injected", || {
        let pod =
            cluster.try_kubectl("run probe -n shop --image probe --dry-run=server -o json")?;
        ensure!(pod.contains(LOCAL), "{pod}");
        Ok(())
    });
}

pub fn await_rollout(cluster: &Cluster, workload: &str) {
    cluster.kubectl(&format!("rollout status -n kube-system --timeout=3m {workload}"));
}

/// Waits until exactly `count` pods have the label, those that are stopping included.
pub fn await_pod_count(cluster: &Cluster, label: &str, count: usize) {
    until("old pods to go", || {
        let pods = cluster.try_kubectl(&format!("get pods -n kube-system -o name -l {label}"))?;
        ensure!(pods.lines().count() == count, "{pods}");
        Ok(())
    });
}

pub fn nameserver(pod: &Namespace) -> IpAddr {
    ip(pod
        .read("/etc/resolv.conf")
        .lines()
        .find_map(|line| line.strip_prefix("nameserver "))
        .unwrap())
}

/// Both C libraries resolve a Service, a headless Service and an outside name.
#[track_caller]
pub fn assert_resolves(pod: &Namespace) {
    for (name, expected) in [
        ("web.shop", vec![ip(WEB)]),
        ("db.shop.svc", vec![ip("10.244.9.1"), ip("10.244.9.2")]),
        ("www.outside.example", vec![ip(OUTSIDE_ADDRESS)]),
    ] {
        for libc in Libc::BOTH {
            // A busy computer can outlast the 1 s that injected pods wait. A wrong answer is final.
            let found = until(name, || match pod.getaddrinfo(libc, name) {
                Err(nix::libc::EAI_AGAIN) => Err("timed out"),
                settled => Ok(settled),
            });
            assert_eq!(found, Ok(expected.clone()), "{name} through {libc:?}");
        }
    }
}

/// The kernel of `node` answers the pod's queries.
#[track_caller]
pub fn assert_kernel_hits(node: &Machine, pod: &Namespace) {
    let hits =
        || until("the count of hits", || metric(node, "nodedns_kernel_outcomes_total", "\"hit\""));
    let before = hits();
    let client = pod.client(nameserver(pod));
    until("hits in the kernel", || {
        (0..20).for_each(|_| assert_eq!(client.resolve("web.shop.svc.cluster.local"), [ip(WEB)]));
        ensure!(hits() >= before + 15.0, "{:#?}", samples(node, "nodedns_kernel_", "")?);
        Ok(())
    });
}

/// The samples with this prefix and label, from the port of the metrics Service.
fn samples(node: &Machine, prefix: &str, label: &str) -> Result<Vec<String>> {
    let (_, page) = node.network().http_get("127.0.0.1:9253".parse()?, "/metrics")?;
    let wanted = page.lines().filter(|line| line.starts_with(prefix) && line.contains(label));
    Ok(wanted.map(String::from).collect())
}

pub fn metric(node: &Machine, prefix: &str, label: &str) -> Result<f64> {
    let samples = samples(node, prefix, label)?;
    let values = samples.iter().filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok());
    values.reduce(|sum, value| sum + value).with_context(|| format!("no {prefix} with {label}"))
}

/// Everything on a node that nodedns could change.
pub fn footprint(node: &Machine) -> Vec<String> {
    let state = [
        "ip -brief address",
        "ip route show table all",
        "nft list tables",
        "tc qdisc",
        "find /sys/fs/bpf /etc/ -maxdepth 1",
        "cat /etc/hosts",
    ];
    // Pods' links come and go, and the CNI's bridge and IPv6 link-local routes with them.
    let stable =
        |line: &&str| !["veth", "cni0", "fe80:", "ff00:"].iter().any(|word| line.contains(word));
    let text = state.map(|command| node.run(command)).concat();
    let mut lines: Vec<_> = text.lines().filter(stable).map(String::from).collect();
    lines.sort();
    lines
}

/// Runs the cleanup manifest as docs/install.md says to.
pub fn clean_up(cluster: &Cluster) {
    cluster.kubectl(&format!("apply -k {}", deploy("cleanup")));
    await_rollout(cluster, "daemonset/nodedns-cleanup");
    cluster.kubectl(&format!("delete -k {}", deploy("cleanup")));
}

pub fn uninstall(cluster: &Cluster) {
    stdout_of(cluster.command("helm").args(["uninstall", "-n", "kube-system", "nodedns"])).unwrap();
    await_pod_count(cluster, OUR_PODS, 0);
}
