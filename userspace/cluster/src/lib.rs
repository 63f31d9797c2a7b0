//! What talks to Kubernetes: the webhook, HostConfig, replicas and the hosts watch.

mod events;
pub mod hostconfig;
pub mod hosts;
mod mirror;
mod name;
pub mod nodes;
pub mod replicas;
pub mod webhook;

pub use kube::Client;
pub use name::NamespacedName;

/// A client for the pod's own cluster or, outside a pod, for the current kubeconfig.
/// It makes no request, so it succeeds while the API server is down.
pub async fn connect() -> Result<Client, kube::Error> {
    Client::try_default().await
}
