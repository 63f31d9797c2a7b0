//! Changes to the node: links, addresses, netfilter and files.

pub mod network;
pub mod tuning;
