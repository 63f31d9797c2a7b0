//! Refuses to embed an eBPF object that was built from other sources than these.

#[path = "../../ebpf/object/digest.rs"]
mod digest;

use std::{fs, io, path::Path};

fn main() -> io::Result<()> {
    let workspace = Path::new("../..");
    for path in digest::SOURCES.iter().chain([&digest::FILE]) {
        println!("cargo::rerun-if-changed={}", workspace.join(path).display());
    }
    if fs::read_to_string(workspace.join(digest::FILE))? != digest::of_sources(workspace)? {
        println!("cargo::error=the eBPF object is stale: run `cargo xtask build-ebpf`");
    }
    Ok(())
}
