//! An origin, a configuration, and the processes that serve it in turn.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use forestall_testing::{Scratch, Signal, eventually, free_address, run, send_signal};

use crate::client::{Answer, Connection, TOKEN};
use crate::origin::Origin;

pub(crate) struct Scene {
    pub(crate) origin: Origin,
    pub(crate) address: SocketAddr,
    pub(crate) admin: SocketAddr,
    pub(crate) home: Scratch,
    processes: AtomicU32,
}

/// Dropping it kills it.
pub(crate) struct Process {
    pub(crate) child: Child,
    log: PathBuf,
}

/// `FORESTALL_BIN` names another build.
pub(crate) fn program() -> PathBuf {
    std::env::var_os("FORESTALL_BIN").unwrap_or(env!("CARGO_BIN_EXE_forestall").into()).into()
}

impl Scene {
    /// `keys` go at the top of the file.
    pub(crate) fn new(keys: &str) -> Scene {
        let scene = Scene {
            origin: Origin::start(),
            address: free_address(),
            admin: free_address(),
            home: Scratch::default(),
            processes: 0.into(),
        };
        scene.configure(keys);
        scene
    }

    pub(crate) fn configure(&self, keys: &str) {
        let Scene { address, admin, origin: Origin { url, .. }, .. } = self;
        let text = format!(
            "listen = '{address}'\nadmin = '{admin}'\nworkers = 2\n{keys}\n[[site]]\n\
             [[site.route]]\npath = '/*'\norigin = '{url}'\nbuffer_requests = false\n"
        );
        self.home.write("edge.toml", text);
    }

    pub(crate) fn command_of(&self, program: PathBuf, arguments: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(arguments).current_dir(self.home.root()).env("HOME", self.home.root());
        command.env_remove("XDG_STATE_HOME").env_remove("XDG_CACHE_HOME");
        command.env("FORESTALL_TOKEN", TOKEN);
        command
    }

    pub(crate) fn spawn(&self, command: &mut Command) -> Process {
        let log = self.home.path(&format!("{}.log", self.processes.fetch_add(1, SeqCst)));
        Process { child: command.stderr(File::create(&log).unwrap()).spawn().unwrap(), log }
    }

    pub(crate) fn start(&self) -> Process {
        let arguments = ["serve", "--config", "edge.toml"];
        let process = self.spawn(&mut self.command_of(program(), &arguments));
        process.says("admin on");
        process
    }

    pub(crate) fn begin_takeover(&self) -> Process {
        let arguments = ["serve", "--config", "edge.toml", "--takeover"];
        self.spawn(&mut self.command_of(program(), &arguments))
    }

    /// Returns once the old process has let go of everything.
    pub(crate) fn take_over(&self) -> Process {
        let process = self.begin_takeover();
        process.says("took over from");
        process
    }

    /// The exit status, the output and the messages of `forestall reload`.
    pub(crate) fn reload(&self, flags: &[&str]) -> (i32, String, String) {
        run(self.command_of(program(), &["reload", "--config", "edge.toml"]).args(flags))
    }

    pub(crate) fn connect(&self) -> Connection {
        Connection::open(self.address).unwrap()
    }

    pub(crate) fn get(&self, target: &str) -> Answer {
        self.connect().get(target).unwrap()
    }

    pub(crate) fn try_purge(&self, path: &str) -> std::io::Result<Answer> {
        Connection::open(self.admin)?.post("/purge", &format!(r#"{{"urls": ["{path}"]}}"#))
    }

    /// Edits a page and purges it. Returns its new version.
    pub(crate) fn publish(&self, path: &str) -> u64 {
        let version = self.origin.edit(path);
        let answer = self.try_purge(path).unwrap();
        assert_eq!(answer.status(), 200, "{}", answer.text());
        version
    }

    pub(crate) fn metric(&self, name: &str) -> u64 {
        let answer = Connection::open(self.admin).unwrap().get("/metrics").unwrap();
        let prefix = format!("forestall_{name} ");
        answer.text().lines().find_map(|line| line.strip_prefix(&prefix)).unwrap().parse().unwrap()
    }

    /// Waits until the process that serves has written so many objects.
    pub(crate) fn has_written(&self, count: u64) {
        eventually("the disk has them", || {
            self.metric("disk_writes_total") >= count && self.metric("disk_queued_bytes") == 0
        });
    }
}

impl Process {
    pub(crate) fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    #[track_caller]
    pub(crate) fn says(&self, words: &str) {
        eventually(words, || self.log().contains(words));
    }

    pub(crate) fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    #[track_caller]
    pub(crate) fn exits(&mut self, status: i32) {
        eventually("it exits", || self.has_exited());
        assert_eq!(self.child.wait().unwrap().code(), Some(status), "{}", self.log());
    }

    pub(crate) fn signal(&self, signal: Signal) {
        send_signal(&self.child, signal);
    }

    pub(crate) fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            println!("process {} said:\n{}", self.child.id(), self.log());
        }
    }
}
