//! The real `nodedns` binary in a node.

use std::ops::Deref;
use std::path::PathBuf;
use std::process::Command;

use crate::{LOCAL, Namespace, Node, Process, Upstream};

/// The binary that was built with this test, or the one that `NODEDNS_BINARY` names.
pub fn nodedns() -> PathBuf {
    let path = std::env::var_os("NODEDNS_BINARY").map(PathBuf::from).unwrap_or_else(|| {
        let me = std::env::current_exe().expect("this program's path");
        let profile = me.ancestors().skip(1).find(|directory| !directory.ends_with("deps"));
        profile.expect("a build directory").join("nodedns")
    });
    assert!(path.exists(), "{} is missing: use `cargo xtask test`", path.display());
    path
}

/// A running `nodedns run`. Signals and logs come from [`Process`].
pub struct Daemon(Process);

impl Daemon {
    /// Starts it and waits until it is ready.
    #[track_caller]
    pub fn start(command: Command) -> Self {
        let daemon = Self::spawn(command);
        daemon.wait_until_ready();
        daemon
    }

    pub fn spawn(command: Command) -> Self {
        Self(Process::spawn(command))
    }

    /// Waits for the word `ready` in the log, which the daemon writes once it serves.
    #[track_caller]
    pub fn wait_until_ready(&self) {
        self.wait_until("the daemon is ready", || {
            self.logs().split_whitespace().any(|word| word == "ready")
        });
    }
}

impl Deref for Daemon {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.0
    }
}

impl From<Daemon> for Process {
    fn from(daemon: Daemon) -> Self {
        daemon.0
    }
}

impl Namespace {
    /// The command `nodedns`, given its arguments apart by spaces.
    pub fn nodedns(&self, args: &str) -> Command {
        let mut command = self.command(nodedns());
        command.args(args.split_whitespace());
        command
    }
}

impl Node {
    /// A ready daemon on [`LOCAL`], with `upstream` as cluster DNS, and further `flags`.
    #[track_caller]
    pub fn daemon(&self, upstream: &Upstream, flags: &str) -> Daemon {
        let cluster_dns = upstream.ip;
        Daemon::start(
            self.nodedns(&format!("run --localip {LOCAL} --cluster-dns {cluster_dns} {flags}")),
        )
    }
}
