//! Builds every test once and runs it.

use anyhow::Result;

use crate::cargo::{self, Executable, Profile};
use crate::shell::{Run, as_root};
use crate::tools::{self, Use};

#[derive(clap::Args)]
pub struct Args {
    /// Run only the tests whose names contain one of these
    filters: Vec<String>,
    /// Build and run only this binary of tests/tests, such as `node` or `cluster`
    #[arg(long, value_name = "NAME")]
    test: Option<String>,
    /// Use cargo's dev profile, which compiles fastest
    #[arg(long)]
    dev: bool,
    /// Arguments for the test binaries, such as --nocapture
    #[arg(last = true)]
    harness: Vec<String>,
}

pub fn run(args: Args) -> Result<()> {
    tools::install(&[Use::Demo, Use::Test])?;
    let profile = if args.dev { Profile::Dev } else { Profile::Checked };
    let tests = args.test.as_deref().map_or(vec!["--tests"], |name| vec!["--test", name]);
    let built = profile.build(&[&["--workspace", "--bin", "nodedns"], &tests[..]].concat())?;
    let nodedns = cargo::program(&built, "nodedns")?;
    let tools = tools::directory();
    let env = [("NODEDNS_BINARY", nodedns.as_os_str()), ("NODEDNS_TOOLS", tools.as_os_str())];
    for Executable { name, path, package, .. } in built.iter().filter(|built| built.is_test) {
        eprintln!("Testing {name}");
        as_root(path, &env).args(&args.filters).args(&args.harness).current_dir(package).run()?;
    }
    Ok(())
}
