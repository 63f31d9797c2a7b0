//! Builds, tests, demonstrates and measures nodedns.

mod shell;
mod tools;

use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about)]
enum Verb {
    /// Installs the programs that tests and benchmarks run
    Tools(tools::Args),
}

fn main() -> Result<()> {
    std::env::set_current_dir(shell::workspace())?;
    match Verb::parse() {
        Verb::Tools(args) => tools::run(args),
    }
}
