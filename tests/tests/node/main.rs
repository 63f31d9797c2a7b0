//! Tests on one node made of namespaces, a module a topic.

mod harness;
mod network;
