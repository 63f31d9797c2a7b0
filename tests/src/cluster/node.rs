//! Turns a machine into a Kubernetes node: containerd, a CNI, kubelet and kube-proxy.

use std::path::{Path, PathBuf};

use nix::sys::resource::{Resource, getrlimit};
use serde_json::json;

use super::{
    CONTROL_ADDRESS, ControlPlane, KUBE_DNS, Machine, Network, POD_RANGE, SERVICE_RANGE, images,
    stdout_of, until,
};
use crate::tool;

/// kubelet would set these for the whole computer. It finds them set already, in private files.
const GLOBAL_SYSCTLS: [(&str, &str); 6] = [
    ("vm/overcommit_memory", "1"),
    ("vm/panic_on_oom", "0"),
    ("kernel/panic", "10"),
    ("kernel/panic_on_oops", "1"),
    ("kernel/keys/root_maxkeys", "1000000"),
    ("kernel/keys/root_maxbytes", "25000000"),
];

pub fn address(number: u8) -> String {
    format!("10.250.0.1{number}")
}

pub fn pod_range(number: u8) -> String {
    format!("10.244.{number}.0/24")
}

pub fn start(number: u8, network: Network, plane: &ControlPlane, archives: &[PathBuf]) -> Machine {
    let node = Machine::boot(&format!("node-{number}"));
    node.plug_into(&plane.machine, "lan");
    node.run(&format!("ip address add {}/24 dev eth0", address(number)));
    node.run(&format!("ip route add {SERVICE_RANGE} via {CONTROL_ADDRESS}"));
    node.run("busybox sysctl -w net.ipv4.ip_forward=1");
    start_containerd(&node, number, network, archives);
    start_kubelet(&node, number, &plane.kubeconfig());
    let mode = match network {
        Network::PtpIptables => "iptables",
        Network::BridgeNftables => "nftables",
    };
    node.keep_running(&format!(
        "kube-proxy --kubeconfig {} --proxy-mode {mode} --cluster-cidr {POD_RANGE} \
         --conntrack-max-per-core 0 --oom-score-adj 0",
        plane.kubeconfig().display(),
    ));
    node
}

fn start_containerd(node: &Machine, number: u8, network: Network, archives: &[PathBuf]) {
    let mut plugin = match network {
        Network::PtpIptables => json!({ "type": "ptp" }),
        Network::BridgeNftables => {
            json!({ "type": "bridge", "isGateway": true, "hairpinMode": true })
        }
    };
    let routes = json!([{ "dst": "0.0.0.0/0" }]);
    plugin["ipam"] = json!({ "type": "host-local", "subnet": pod_range(number), "routes": routes });
    let list = json!({ "cniVersion": "1.0.0", "name": "pods", "plugins": [plugin] });
    node.write("/run/cni-config/pods.conflist", list.to_string());

    let (sandbox, plugins) = (images::BUSYBOX, tool("containernetworking-plugins/usr/lib/cni"));
    let config = format!(
        r#"version = 2
        disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "{sandbox}"
        restrict_oom_score_adj = true
        disable_apparmor = true
        cni = {{ bin_dir = {plugins:?}, conf_dir = "/run/cni-config" }}"#
    );
    node.write("/run/containerd.toml", config);
    node.keep_running("containerd --config /run/containerd.toml --log-level warn");
    until("containerd to answer", || stdout_of(&mut node.command_line("ctr version")));
    for archive in archives {
        node.run(&format!("ctr -n k8s.io images import {}", archive.display()));
    }
}

fn start_kubelet(node: &Machine, number: u8, kubeconfig: &Path) {
    for (key, value) in GLOBAL_SYSCTLS {
        node.write(&format!("/run/sysctl/{key}"), value);
        node.run(&format!("mount -n --bind /run/sysctl/{key} /proc/sys/{key}"));
    }
    let config = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": { "anonymous": { "enabled": true }, "webhook": { "enabled": false } },
        "authorization": { "mode": "AlwaysAllow" },
        "clusterDNS": [KUBE_DNS],
        "clusterDomain": "cluster.local",
        "cgroupDriver": "cgroupfs",
        "failCgroupV1": false,
        "failSwapOn": false,
        "oomScoreAdj": 0,
        "maxOpenFiles": getrlimit(Resource::RLIMIT_NOFILE).unwrap().1,
        "evictionHard": { "memory.available": "1Mi" },
        "imageGCHighThresholdPercent": 100,
        "localStorageCapacityIsolation": false,
        "crashLoopBackOff": { "maxContainerRestartPeriod": "2s" },
        "featureGates": { "KubeletCrashLoopBackOffMax": true },
    });
    node.write("/run/kubelet.json", config.to_string());
    node.keep_running(&format!(
        "kubelet --config /run/kubelet.json --kubeconfig {} --node-ip {}",
        kubeconfig.display(),
        address(number),
    ));
}
