//! A network namespace with a mount namespace of its own, and ways to act inside them.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::Signal;

use crate::{Process, programs};

const ETC: [(&str, &str); 5] = [
    ("group", "root:x:0:\nnogroup:x:65534:\n"),
    ("hosts", "127.0.0.1\tlocalhost\n::1\tlocalhost\n"),
    ("nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n"),
    ("passwd", "root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n"),
    ("resolv.conf", ""),
];

/// Has loopback, and a private `/etc`, `/run`, `/sys` and `/sys/fs/bpf`. Only descriptors hold it,
/// so it cannot outlive this process. Clones refer to the same namespace.
#[derive(Clone)]
pub struct Namespace(Arc<Handles>);

struct Handles {
    network: File,
    mounts: File,
    root: File,
}

impl Handles {
    fn join(&self) -> nix::Result<()> {
        setns(&self.network, CloneFlags::CLONE_NEWNET)?;
        setns(&self.mounts, CloneFlags::CLONE_NEWNS)
    }
}

impl Namespace {
    #[expect(clippy::new_without_default, reason = "it makes namespaces")]
    pub fn new() -> Self {
        // Each takes three descriptors, and sudo leaves a soft limit of 1,024.
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).expect("reading a limit");
        setrlimit(Resource::RLIMIT_NOFILE, most, most).expect("raising a limit");

        let namespace = Self::in_network("/proc/thread-self/ns/net".as_ref());
        namespace.sysctl("net.ipv6.conf.default.accept_dad", "0");
        namespace.ip("link set lo up");
        namespace
    }

    /// Has private files, but the network that `path` names, such as that of a cluster's pod.
    pub(crate) fn in_network(path: &Path) -> Self {
        Self(Arc::new(on_own_thread(|| {
            unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWNS)
                .expect("making namespaces takes root: use `cargo xtask test`");
            furnish().expect("mounting private directories");
            let open = |path| File::open(path).expect(path);
            Handles {
                network: File::open(path).expect("a network namespace"),
                mounts: open("/proc/thread-self/ns/mnt"),
                root: open("/"),
            }
        })))
    }

    /// Runs `work` on a thread inside. Sockets and threads that it makes stay inside.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        on_own_thread(|| {
            unshare(CloneFlags::CLONE_FS).and_then(|()| self.0.join()).expect("joining namespaces");
            work()
        })
    }

    /// A command that runs inside, in `/`, with the tools first on its `PATH`. It is killed when the
    /// thread that starts it ends, unless it is started as a [`Process`].
    #[expect(unsafe_code, reason = "namespaces are joined between fork and exec")]
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env("PATH", format!("{}:/usr/sbin:/usr/bin:/sbin:/bin", programs().display()));
        let handles = Arc::clone(&self.0);
        let join = move || {
            handles.join()?;
            Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?)
        };
        // SAFETY: the closure makes system calls only, and neither allocates nor locks.
        unsafe { command.pre_exec(join) };
        command
    }

    /// Starts a program that runs until its handle is dropped.
    pub fn spawn(&self, program: impl AsRef<OsStr>, args: &[&str]) -> Process {
        let mut command = self.command(program);
        command.args(args);
        Process::spawn(command)
    }

    /// The output of a shell command line, which must succeed.
    #[track_caller]
    pub fn sh(&self, line: &str) -> String {
        stdout(self.command("sh").args(["-ec", line]))
    }

    /// The output of `ip`, given one command a line.
    #[track_caller]
    pub fn ip(&self, commands: &str) -> String {
        stdout(self.command(crate::tool("ip")).args(["-batch", "-"]).stdin(input(commands)))
    }

    /// The output of `nft`, given a script.
    #[track_caller]
    pub fn nft(&self, script: &str) -> String {
        stdout(self.command(crate::tool("nft")).arg(script))
    }

    /// The output of `dig`, given its arguments apart by spaces.
    #[track_caller]
    pub fn dig(&self, args: &str) -> String {
        stdout(self.command(crate::tool("dig")).arg("-r").args(args.split_whitespace()))
    }

    /// Sets a key under `net.`, the only ones that belong to the namespace.
    pub fn sysctl(&self, key: &str, value: &str) {
        assert!(key.starts_with("net."), "{key} would change the whole machine");
        let path = format!("/proc/sys/{}", key.replace('.', "/"));
        self.enter(|| fs::write(&path, value)).expect(key);
    }

    /// The path by which this process reaches a file inside, such as `/etc/hosts`.
    pub fn path(&self, inside: impl AsRef<Path>) -> PathBuf {
        let inside = inside.as_ref();
        descriptor_path(&self.0.root).join(inside.strip_prefix("/").unwrap_or(inside))
    }

    /// Writes a file inside and makes its directory. Only `/etc` and `/run` are private.
    pub fn write(&self, inside: &str, contents: impl AsRef<[u8]>) {
        assert!(inside.starts_with("/etc/") || inside.starts_with("/run/"), "{inside} is shared");
        let path = self.path(inside);
        fs::create_dir_all(path.parent().expect("a file")).expect(inside);
        fs::write(path, contents).expect(inside);
    }

    pub fn read(&self, inside: &str) -> String {
        fs::read_to_string(self.path(inside)).expect(inside)
    }

    /// Names the network namespace to `ip`, `nsenter` and CNI plugins.
    pub fn netns(&self) -> PathBuf {
        descriptor_path(&self.0.network)
    }
}

/// The standard output of a command, which must succeed.
#[track_caller]
pub fn stdout(command: &mut Command) -> String {
    let name = Vec::from_iter(std::iter::once(command.get_program()).chain(command.get_args()));
    let name = name.join(" ".as_ref());
    let output = command.output().unwrap_or_else(|error| panic!("starting {name:?}: {error}"));
    let [out, err] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "{name:?}: {}\n{out}{err}", output.status);
    out.into_owned()
}

fn input(text: &str) -> File {
    use std::os::unix::fs::FileExt;
    let file = tempfile::tempfile().expect("a temporary file");
    file.write_all_at(format!("{text}\n").as_bytes(), 0).expect("writing a temporary file");
    file
}

fn descriptor_path(file: &File) -> PathBuf {
    format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()).into()
}

fn on_own_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let result = std::thread::scope(|scope| scope.spawn(work).join());
    result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn furnish() -> std::io::Result<()> {
    const NONE: Option<&str> = None;
    let fresh = |kind: &str, at: &str| mount(Some(kind), at, Some(kind), MsFlags::empty(), NONE);
    let bind = |from: &str, to: &str| {
        mount(Some(from), to, NONE, MsFlags::MS_BIND | MsFlags::MS_REC, NONE)
    };
    mount(NONE, "/", NONE, MsFlags::MS_PRIVATE | MsFlags::MS_REC, NONE)?;
    fresh("tmpfs", "/run")?;
    fresh("sysfs", "/sys")?;
    fresh("bpf", "/sys/fs/bpf")?;

    fs::create_dir_all("/run/etc/alternatives")?;
    for (name, contents) in ETC {
        fs::write(format!("/run/etc/{name}"), contents)?;
    }
    for name in ["/etc/ld.so.cache", "/etc/protocols", "/etc/services"] {
        if Path::new(name).exists() {
            fs::copy(name, format!("/run{name}"))?;
        }
    }
    if Path::new("/etc/alternatives").exists() {
        bind("/etc/alternatives", "/run/etc/alternatives")?;
    }
    Ok(bind("/run/etc", "/etc")?)
}
