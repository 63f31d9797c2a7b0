//! Finds the programs that `cargo xtask tools` installs.

use std::path::{Path, PathBuf};

/// The repository's root.
pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("tests/ is inside the workspace")
}

/// A program by its name, or with a slash a path in an unpacked package, such as
/// `containernetworking-plugins/usr/lib/cni`. Panics with the command to run if it is missing.
pub fn tool(name: &str) -> PathBuf {
    let path = if name.contains('/') { directory().join(name) } else { programs().join(name) };
    assert!(path.exists(), "{name} is missing: run `cargo xtask tools`");
    path
}

/// The directory that holds every program, for use in `PATH`.
pub fn programs() -> PathBuf {
    directory().join("bin")
}

fn directory() -> PathBuf {
    std::env::var_os("NODEDNS_TOOLS").map_or_else(|| workspace().join("target/tools"), Into::into)
}
