//! The kube-dns replica rule behind a real API server, under the chart's RBAC.

use anyhow::ensure;
use nodedns_tests::cluster::{ControlPlane, Fleet, until};
use serde_json::{Value, json};

fn deployment(name: &str, replicas: u32, args: &[&str]) -> Value {
    let labels = json!({ "app": name });
    let pod = json!({ "containers": [{ "name": name, "image": name, "args": args }] });
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": { "name": name, "namespace": "kube-system" },
        "spec": {
            "replicas": replicas,
            "selector": { "matchLabels": labels },
            "template": { "metadata": { "labels": labels }, "spec": pod },
        },
    })
}

fn replicas(plane: &ControlPlane) -> Value {
    plane.get("-n kube-system deployment coredns")["spec"]["replicas"].clone()
}

#[track_caller]
fn until_replicas(plane: &ControlPlane, expected: u32) {
    until(&format!("{expected} replicas"), || {
        Some(replicas(plane)).filter(|n| *n == expected).ok_or("no")
    });
}

#[track_caller]
fn until_said(plane: &ControlPlane, words: &str) {
    until(words, || {
        let events = plane.kubectl("events -n kube-system --for deployment/coredns");
        ensure!(events.contains(words), "{events}");
        Ok(())
    });
}

#[test]
fn replicas_follow_the_nodes() {
    let fleet = Fleet::start(json!({ "kubeDNSReplicas": { "enabled": true, "dryRun": true } }));
    let plane = &fleet.plane;
    let add = |names: &[&str], role: &str| {
        fleet
            .add_nodes(names.iter().map(|name| (name, json!({ format!("node-role.{role}"): "" }))));
    };
    plane.apply(deployment("coredns", 7, &[]));
    add(&["s1"], "deckhouse.io/system");
    let dry_run = fleet.controller().start("dry-run");
    until_said(plane, "no node has a control-plane or master role");
    add(&["m1"], "kubernetes.io/control-plane");
    until_said(
        plane,
        "would scale from 7 to 2 replicas for 1 master, 0 kube-dns and 1 system nodes",
    );
    assert_eq!(replicas(plane), 7);
    drop(dry_run);

    fleet.configure(json!({ "kubeDNSReplicas": { "enabled": true, "minimum": 2 } }));
    let controller = fleet.controller();
    let _replicas = [controller.start("first"), controller.start("second")];
    until_replicas(plane, 2);
    add(&["m2", "m3"], "kubernetes.io/master");
    add(&["s2", "s3"], "kubernetes.io/system");
    until_replicas(plane, 5);
    plane.kubectl("label node s3 node-role.deckhouse.io/kube-dns=");
    until_replicas(plane, 4);
    plane.kubectl("delete node s1 s2 s3");
    until_replicas(plane, 3);
    plane.kubectl("delete node m2 m3");
    until_replicas(plane, 2);

    plane.apply(deployment("dns-autoscaler", 1, &["--target=Deployment/coredns"]));
    until_said(plane, "the cluster-proportional-autoscaler dns-autoscaler owns the replicas");
    plane.kubectl("autoscale -n kube-system deployment coredns --max 9");
    until_said(plane, "the HorizontalPodAutoscaler coredns owns the replicas");
    plane.kubectl("scale -n kube-system deployment coredns --replicas 8");
    plane.kubectl("delete -n kube-system hpa/coredns deployment/dns-autoscaler");
    until_said(plane, "scaled from 8 to 2");
}
