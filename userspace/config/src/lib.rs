//! Flags, Corefile, hosts.yaml and resolv.conf as one checked type, [`Settings`].

mod builtin;
mod cache;
mod domain;
mod forward;
mod hosts;
mod node;
mod server;
mod settings;
mod synthesis;

pub use builtin::*;
pub use cache::*;
pub use domain::*;
pub use forward::*;
pub use hosts::*;
pub use node::*;
pub use server::*;
pub use settings::*;
pub use synthesis::*;
