//! Node objects with no machine behind them, and the chart's programs run as plain processes.

use std::{fs, path::PathBuf, process::Command};

use serde_json::{Value, json};

use super::{ControlPlane, Service, kube_dns_service};
use crate::nodedns;

/// The only sysctl of a node of a [`Fleet`]. It starts as 1.
pub const FLEET_SYSCTL: &str = "net.ipv4.example";

/// A control plane with the chart installed, where each agent has a directory for a node.
pub struct Fleet {
    pub plane: ControlPlane,
}

/// A container of the chart, with its arguments and its service account's rights.
pub struct Program<'a> {
    fleet: &'a Fleet,
    arguments: Vec<String>,
    kubeconfig: PathBuf,
}

impl Fleet {
    pub fn start(values: Value) -> Self {
        let fleet = Self { plane: ControlPlane::start() };
        fleet.plane.apply(kube_dns_service());
        fleet.configure(values);
        fleet
    }

    pub fn configure(&self, mut values: Value) {
        values["webhook"] = json!({ "enabled": false });
        self.plane.install_chart(&values, "");
        if values["hostConfig"]["enabled"] == true {
            self.plane.kubectl("wait --for=condition=Established --timeout=3m crd --all");
        }
    }

    /// Takes each node's name and labels.
    pub fn add_nodes<N: AsRef<str>>(&self, nodes: impl IntoIterator<Item = (N, Value)>) {
        let node = |(name, labels): (N, Value)| {
            let metadata = json!({ "name": name.as_ref(), "labels": labels });
            json!({ "apiVersion": "v1", "kind": "Node", "metadata": metadata })
        };
        let nodes: Vec<_> = nodes.into_iter().map(node).collect();
        let list = json!({ "apiVersion": "v1", "kind": "List", "items": nodes });
        self.plane.kubectl_with("create --validate=false", list).unwrap();
    }

    pub fn controller(&self) -> Program<'_> {
        self.program("deployment", "nodedns-controller")
    }

    pub fn agent(&self) -> Program<'_> {
        self.program("daemonset", "nodedns-host-agent")
    }

    /// The file that stands for [`FLEET_SYSCTL`] on a node.
    pub fn sysctl(&self, node: &str) -> PathBuf {
        self.root(node).join("proc/sys").join(FLEET_SYSCTL.replace('.', "/"))
    }

    fn root(&self, node: &str) -> PathBuf {
        self.plane.machine.path(&directory_of(node))
    }

    fn program(&self, kind: &str, name: &str) -> Program<'_> {
        let workload = self.plane.get(&format!("-n kube-system {kind} {name}"));
        let arguments = workload["spec"]["template"]["spec"]["containers"][0]["args"].clone();
        let kubeconfig = self.plane.kubeconfig_of("kube-system", name);
        Program { fleet: self, arguments: serde_json::from_value(arguments).unwrap(), kubeconfig }
    }
}

impl Program<'_> {
    pub fn start(&self, log: &str) -> Service {
        self.fleet.plane.machine.spawn(log, &mut self.command())
    }

    /// Starts an agent, on the directory that stands for `node`.
    pub fn start_on(&self, node: &str) -> Service {
        let sysctl = self.fleet.sysctl(node);
        if !self.fleet.root(node).exists() {
            fs::create_dir_all(sysctl.parent().unwrap()).unwrap();
            fs::write(sysctl, "1\n").unwrap();
        }
        let mut command = self.command();
        command.args(["--node", node, "--root", &directory_of(node)]);
        self.fleet.plane.machine.spawn(node, &mut command)
    }

    fn command(&self) -> Command {
        let mut command = self.fleet.plane.command(nodedns());
        command.args(&self.arguments).env("KUBECONFIG", &self.kubeconfig);
        command
    }
}

fn directory_of(node: &str) -> String {
    format!("/run/nodes/{node}")
}

/// A HostConfig in nodedns's namespace.
pub fn host_config(name: &str, spec: Value) -> Value {
    json!({
        "apiVersion": "hostconfig.airshipit.org/v1alpha1",
        "kind": "HostConfig",
        "metadata": { "name": name, "namespace": "kube-system" },
        "spec": spec,
    })
}
