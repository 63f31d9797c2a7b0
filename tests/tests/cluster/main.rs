//! The chart, the controller and the daemon on real Kubernetes.

mod hostconfig;
mod replicas;
mod webhook;
