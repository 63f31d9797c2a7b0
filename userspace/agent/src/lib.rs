//! The daemon: listeners, upstreams, reload, metrics and the map writer.

pub mod kernel;
