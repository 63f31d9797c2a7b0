//! The chart, the controller and the daemon on real Kubernetes.

mod webhook;
