//! Nodes, pods and upstreams made of namespaces, for tests, the demo and benchmarks.
