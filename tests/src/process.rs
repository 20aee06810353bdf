//! Child processes and scratch folders that go away with us, even if we are killed.

use std::{
    fs::File,
    io::{BufRead, BufReader, Write},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    time::Instant,
};

use rustix::process::{Pid, Signal, kill_process};

/// A shell that runs `cleanup` if its input closes without a word, which is what our death looks
/// like to it.
struct Watchdog(Child);

impl Watchdog {
    fn new(cleanup: &str, argument: impl AsRef<std::ffi::OsStr>) -> Self {
        let mut shell = Command::new("sh");
        shell
            .args(["-c", &format!("read -r _ || {{ {cleanup}; }}"), "watchdog"])
            .arg(argument)
            .process_group(0);
        Self(
            shell
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .expect("sh"),
        )
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        let _ = self.0.stdin.as_mut().map(|input| input.write_all(b"\n"));
        let _ = self.0.wait();
    }
}

pub struct Scratch {
    folder: tempfile::TempDir,
    _watchdog: Watchdog,
}

impl Default for Scratch {
    fn default() -> Self {
        let folder = tempfile::Builder::new()
            .prefix("clusterhub-")
            .tempdir()
            .expect("a scratch folder");
        Self {
            _watchdog: Watchdog::new(r#"sleep 1; rm -rf "$1""#, folder.path()),
            folder,
        }
    }
}

impl Scratch {
    pub fn path(&self, name: &str) -> String {
        self.folder.path().join(name).to_string_lossy().into_owned()
    }

    /// Writes a file in one step, and gives its path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        std::fs::write(self.path("partial"), contents).unwrap();
        std::fs::rename(self.path("partial"), self.path(name)).unwrap();
        self.path(name)
    }
}

pub struct Process {
    pub started: Instant,
    child: Child,
    log: PathBuf,
    watchdog: Option<Watchdog>,
}

impl Process {
    /// Starts a command with its output going to `log`.
    pub fn spawn(command: &mut Command, log: impl AsRef<Path>) -> Self {
        let file = File::create(&log).unwrap();
        command
            .stdin(Stdio::null())
            .stdout(file.try_clone().unwrap())
            .stderr(file)
            .process_group(0);
        let started = Instant::now();
        let child = command
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start {:?}: {error}", command.get_program()));
        let watchdog = Watchdog::new(r#"kill -9 "$1""#, child.id().to_string());
        Self {
            started,
            child,
            log: log.as_ref().into(),
            watchdog: Some(watchdog),
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        if self.watchdog.is_some() {
            kill_process(Pid::from_child(&self.child), signal).unwrap();
        }
    }

    pub fn exited(&mut self) -> Option<ExitStatus> {
        let status = self.child.try_wait().unwrap()?;
        // Once it is reaped, its id may become another process's.
        self.watchdog = None;
        Some(status)
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap()).into_owned()
    }

    pub fn log_lines(&self) -> impl Iterator<Item = String> {
        let lines = BufReader::new(File::open(&self.log).unwrap()).split(b'\n');
        lines.map(|line| String::from_utf8_lossy(&line.unwrap()).into_owned())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
