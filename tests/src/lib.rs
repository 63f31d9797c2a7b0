//! Nodes, pods and upstreams made of namespaces, for tests, the demo and benchmarks.

mod tools;

pub use tools::{programs, tool, workspace};
