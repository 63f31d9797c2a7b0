//! How many replicas cluster DNS should have, and when that is not ours to say.

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use kube::ResourceExt;

use crate::nodes::Labels;

const ROLE_FAMILIES: [&str; 2] = ["node-role.kubernetes.io", "node-role.deckhouse.io"];

/// Each node counts once, under the first of these roles that it has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Census {
    pub masters: u32,
    pub kube_dns: u32,
    pub system: u32,
}

impl Census {
    pub fn of<'a>(nodes: impl Iterator<Item = &'a Labels>) -> Self {
        let mut census = Self::default();
        for labels in nodes {
            let is =
                |role| ROLE_FAMILIES.iter().any(|it| labels.contains_key(&format!("{it}/{role}")));
            if is("control-plane") || is("master") {
                census.masters += 1;
            } else if is("kube-dns") {
                census.kube_dns += 1;
            } else if is("system") {
                census.system += 1;
            }
        }
        census
    }

    /// None without a master: the control plane is hidden, and the rule has nothing to go by.
    pub fn replicas(self) -> Option<u32> {
        let others = if self.kube_dns > 0 { self.kube_dns } else { self.system };
        (self.masters > 0).then(|| self.masters + others.min(2))
    }
}

/// The autoscaler, among those of the Deployment's namespace, that already scales it.
pub fn rival<'a>(
    name: &str,
    mut autoscalers: impl Iterator<Item = &'a HorizontalPodAutoscaler>,
    mut deployments: impl Iterator<Item = &'a Deployment>,
) -> Option<String> {
    let horizontal = autoscalers.find(|autoscaler| {
        let target = autoscaler.spec.as_ref().map(|spec| &spec.scale_target_ref);
        target.is_some_and(|target| target.kind == "Deployment" && target.name == name)
    });
    if let Some(autoscaler) = horizontal {
        return Some(format!("the HorizontalPodAutoscaler {}", autoscaler.name_any()));
    }
    let proportional = deployments.find(|deployment| scales_proportionally(deployment, name))?;
    Some(format!("the cluster-proportional-autoscaler {}", proportional.name_any()))
}

/// cluster-proportional-autoscaler shows only in its flag `--target=Deployment/NAME`.
fn scales_proportionally(deployment: &Deployment, name: &str) -> bool {
    let running = deployment.spec.iter().filter(|spec| spec.replicas != Some(0));
    let containers = running.flat_map(|spec| &spec.template.spec).flat_map(|pod| &pod.containers);
    let words: Vec<_> = containers
        .flat_map(|container| container.command.iter().chain(&container.args).flatten())
        .flat_map(|argument| argument.split(['=', ' ']))
        .collect();
    let target = format!("deployment/{name}");
    words.windows(2).any(|it| it[0] == "--target" && it[1].eq_ignore_ascii_case(&target))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_rule() {
        for (masters, kube_dns, system, expected) in [
            (1, 0, 0, Some(1)),
            (3, 0, 0, Some(3)),
            (3, 0, 1, Some(4)),
            (3, 0, 9, Some(5)),
            (3, 1, 9, Some(4)),
            (1, 9, 0, Some(3)),
            (0, 2, 2, None),
        ] {
            assert_eq!(Census { masters, kube_dns, system }.replicas(), expected);
        }
    }

    #[test]
    fn a_node_counts_once_in_either_family() {
        let nodes = [
            &["kubernetes.io/control-plane", "kubernetes.io/master", "deckhouse.io/system"][..],
            &["deckhouse.io/kube-dns", "deckhouse.io/system", "deckhouse.io/frontend"],
            &["kubernetes.io/system"],
            &["example.org/system"],
        ]
        .map(|roles| {
            roles.iter().map(|role| (format!("node-role.{role}"), String::new())).collect()
        });
        assert_eq!(Census::of(nodes.iter()), Census { masters: 1, kube_dns: 1, system: 1 });
    }

    #[test]
    fn a_running_proportional_autoscaler_is_a_rival() {
        for (replicas, args, expected) in [
            (1, &["--target=Deployment/coredns"][..], true),
            (1, &["--target", "deployment/coredns"], true),
            (1, &["--target=deployment/coredns-2"], false),
            (0, &["--target=deployment/coredns"], false),
        ] {
            let template = json!({ "spec": { "containers": [{ "name": "a", "args": args }] } });
            let deployment = json!({ "spec": { "replicas": replicas, "template": template } });
            let deployment = serde_json::from_value(deployment).unwrap();
            assert_eq!(scales_proportionally(&deployment, "coredns"), expected, "{args:?}");
        }
    }
}
