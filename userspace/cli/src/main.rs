//! A node-local DNS cache for Kubernetes that answers in the kernel.

fn main() {}
