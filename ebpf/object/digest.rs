//! Ties the checked-in object to its sources. `cargo xtask build-ebpf` writes the digest, and the
//! datapath crate's build script checks it.

use std::path::{Path, PathBuf};
use std::{fs, io};

use sha2::{Digest, Sha256};

pub const FILE: &str = "ebpf/object/sources.sha256";

/// Relative to the workspace's root, as is [`FILE`].
pub const SOURCES: [&str; 5] = [
    "ebpf/abi/src",
    "ebpf/programs/.cargo",
    "ebpf/programs/Cargo.lock",
    "ebpf/programs/Cargo.toml",
    "ebpf/programs/src",
];

pub fn of_sources(workspace: &Path) -> io::Result<String> {
    let mut digest = Sha256::new();
    let mut pending: Vec<PathBuf> = SOURCES.iter().map(|path| workspace.join(path)).collect();
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            for entry in fs::read_dir(path)? {
                pending.push(entry?.path());
            }
            pending.sort();
        } else if path
            .extension()
            .is_some_and(|kind| kind == "rs" || kind == "toml" || kind == "lock")
        {
            digest.update(fs::read(path)?);
        }
    }
    Ok(digest.finalize().iter().map(|byte| format!("{byte:02x}")).collect::<String>() + "\n")
}
