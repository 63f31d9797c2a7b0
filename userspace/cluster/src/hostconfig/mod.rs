//! HostConfig: sysctls and ulimits, rolled out over nodes in a controlled order.
//!
//! Users write [`HostConfig`] objects. The [controller](Controller) grants each to its nodes, batch
//! by batch, in one [`HostAssignment`] a node. That node's [agent](Agent) watches nothing else: it
//! applies what is granted, keeps it so, and reports in the assignment's status.

mod agent;
pub mod assignment;
mod conflict;
mod controller;
mod duty;
mod intent;
mod plan;
mod rollout;
mod selection;
pub mod spec;
pub mod status;
mod summary;
#[cfg(test)]
mod tests;

pub use agent::Agent;
pub use assignment::HostAssignment;
pub use controller::Controller;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;
pub use nodedns_host::tuning::SysctlKey;
pub use spec::HostConfig;

pub fn definitions() -> [CustomResourceDefinition; 2] {
    [HostConfig::crd(), HostAssignment::crd()]
}
