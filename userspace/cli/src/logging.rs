//! The program's own messages, on standard error.

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Registry, fmt, reload};

pub struct Log {
    /// The level that was asked for.
    pub level: LevelFilter,
    filter: reload::Handle<Targets, Registry>,
}

pub fn start(level: LevelFilter) -> Log {
    let (layer, filter) = reload::Layer::new(targets(level));
    let output = fmt::layer().with_target(false).with_writer(std::io::stderr);
    tracing_subscriber::registry().with(layer).with(output).init();
    Log { level, filter }
}

impl Log {
    /// Turns debug messages on, or goes back to the level that was asked for.
    pub fn debug(&self, on: bool) {
        let level = if on { self.level.max(LevelFilter::DEBUG) } else { self.level };
        self.filter.reload(targets(level)).expect("the subscriber lasts as long as the process");
    }
}

/// Libraries' debug messages would drown ours.
fn targets(level: LevelFilter) -> Targets {
    Targets::new().with_default(level.min(LevelFilter::INFO)).with_target("nodedns", level)
}
