//! A program in the background, whose output is kept.

use std::fs;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{LazyLock, Mutex, mpsc};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::NamedTempFile;

use crate::{eventually, eventually_some};

/// Killed when dropped. If the test is failing then, the end of its output is shown.
pub struct Process {
    name: String,
    pid: u32,
    child: Mutex<Child>,
    output: fs::File,
}

impl Process {
    pub fn spawn(mut command: Command) -> Self {
        let name = command.get_program().display().to_string();
        let temporary = NamedTempFile::new().expect("a temporary file");
        let log = || fs::File::options().append(true).open(temporary.path()).expect("a log");
        command.stdin(Stdio::null()).stdout(log()).stderr(log());
        let child = spawn_from_lasting_thread(command);
        let child = child.unwrap_or_else(|error| panic!("starting {name}: {error}"));
        Self { name, pid: child.id(), child: Mutex::new(child), output: temporary.into_file() }
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Does nothing once the process has ended.
    pub fn signal(&self, signal: Signal) {
        let mut child = self.child.lock().expect("not poisoned");
        if matches!(child.try_wait(), Ok(None)) {
            kill(Pid::from_raw(self.pid as i32), signal).expect("signalling a child");
        }
    }

    /// How it ended, if it has.
    pub fn status(&self) -> Option<ExitStatus> {
        self.child.lock().expect("not poisoned").try_wait().expect("waiting for a child")
    }

    #[track_caller]
    pub fn wait(&self) -> ExitStatus {
        eventually_some(&format!("the end of {}", self.name), || self.status())
    }

    /// Sends SIGTERM and waits for the end.
    #[track_caller]
    pub fn stop(&self) -> ExitStatus {
        self.signal(Signal::SIGTERM);
        self.wait()
    }

    /// Sends SIGKILL and waits for the end.
    #[track_caller]
    pub fn kill(&self) {
        self.signal(Signal::SIGKILL);
        self.wait();
    }

    /// Standard output and standard error so far.
    pub fn logs(&self) -> String {
        use std::os::fd::AsRawFd;
        let bytes = fs::read(format!("/proc/self/fd/{}", self.output.as_raw_fd()));
        String::from_utf8_lossy(&bytes.expect("reading a log")).into_owned()
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        self.wait_until(&format!("{text:?} in the log"), || self.logs().contains(text));
    }

    /// As [`eventually`], but fails at once if the process ends first.
    #[track_caller]
    pub fn wait_until(&self, what: &str, mut holds: impl FnMut() -> bool) {
        eventually(what, || {
            let ended = self.status();
            holds() || ended.is_some_and(|end| panic!("{} ended ({end}) before {what}", self.name))
        });
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Ok(child) = self.child.get_mut() {
            let _ = child.kill();
            let _ = child.wait();
        }
        if std::thread::panicking() {
            let logs = self.logs();
            let lines: Vec<_> = logs.lines().collect();
            let tail = lines[lines.len().saturating_sub(60)..].join("\n");
            eprintln!("--- output of {} ({})\n{tail}", self.name, self.pid);
        }
    }
}

/// The parent-death signal comes when the spawning thread ends, so one thread spawns them all.
fn spawn_from_lasting_thread(command: Command) -> std::io::Result<Child> {
    type Job = (Command, mpsc::Sender<std::io::Result<Child>>);
    static JOBS: LazyLock<mpsc::Sender<Job>> = LazyLock::new(|| {
        let (jobs, queue) = mpsc::channel::<Job>();
        std::thread::spawn(move || {
            for (mut command, done) in queue {
                let _ = done.send(command.spawn());
            }
        });
        jobs
    });
    let (done, result) = mpsc::channel();
    JOBS.send((command, done)).expect("the spawning thread lasts");
    result.recv().expect("the spawning thread lasts")
}
