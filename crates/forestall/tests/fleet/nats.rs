//! A NATS server of the test's own, and links to it that can be cut.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU16, Ordering::SeqCst};
use std::thread;

use serde_json::Value;

use crate::support::{Home, eventually};

/// Dropping it kills it.
pub(crate) struct Nats {
    home: Home,
    child: Option<Child>,
    /// Each start takes a free one. It is 0 while the server is down.
    port: Arc<AtomicU16>,
}

/// A lasting address for the server. While it is cut, bytes vanish and nobody is told.
pub(crate) struct NatsLink {
    pub(crate) address: String,
    is_cut: Arc<AtomicBool>,
}

impl Nats {
    pub(crate) fn with(settings: &str) -> Nats {
        let mut nats = Nats { home: Home::new(), child: None, port: Arc::default() };
        nats.home.write("nats.conf", settings);
        nats.start();
        nats
    }

    pub(crate) fn start(&mut self) {
        self.kill();
        let log = self.home.path("log");
        let child = Command::new("nats-server")
            .args(["-c", "nats.conf", "-a", "127.0.0.1", "-p", "-1", "-js", "-sd"])
            .arg(self.data())
            .current_dir(self.home.path(""))
            .stderr(File::create(&log).unwrap())
            .spawn();
        let child = self.child.insert(child.expect("nats-server; run `make test-fleet`"));
        let log = || fs::read_to_string(&log).unwrap();
        eventually("NATS is ready", || {
            assert_eq!(child.try_wait().unwrap(), None, "{}", log());
            log().contains("Server is ready")
        });
        let port = |line: &str| line.split_once("client connections on 127.0.0.1:")?.1.parse().ok();
        self.port.store(log().lines().find_map(port).unwrap(), SeqCst);
    }

    pub(crate) fn kill(&mut self) {
        self.port.store(0, SeqCst);
        if let Some(mut child) = self.child.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }

    /// Where its streams are.
    pub(crate) fn data(&self) -> PathBuf {
        self.home.path("data")
    }

    /// Sends a request as an application would, and returns the answer.
    pub(crate) fn ask(&self, subject: &str, body: &str) -> Value {
        let mut stream = TcpStream::connect(("127.0.0.1", self.port.load(SeqCst))).unwrap();
        let publish = format!("PUB {subject} answer {}\r\n{body}", body.len());
        write!(stream, "CONNECT {{}}\r\nSUB answer 1\r\n{publish}\r\n").unwrap();
        let lines = BufReader::new(stream).lines().map(Result::unwrap);
        let answer = lines.skip_while(|line| !line.starts_with("MSG")).nth(1).unwrap();
        let answer: Value = serde_json::from_str(&answer).unwrap();
        assert_eq!(answer["error"], Value::Null);
        answer
    }

    pub(crate) fn link(&self) -> NatsLink {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let link = NatsLink { address, is_cut: Arc::default() };
        let port = Arc::clone(&self.port);
        let is_cut = Arc::clone(&link.is_cut);
        let join = move |near: TcpStream| {
            let port = Some(port.load(SeqCst)).filter(|&port| port > 0)?;
            let far = TcpStream::connect(("127.0.0.1", port)).ok()?;
            for (from, to) in [(near.try_clone().ok()?, far.try_clone().ok()?), (far, near)] {
                let is_cut = Arc::clone(&is_cut);
                thread::spawn(move || {
                    let _ = carry(&from, &to, &is_cut);
                    [from, to].map(|end| end.shutdown(Shutdown::Both))
                });
            }
            Some(())
        };
        thread::spawn(move || listener.incoming().flatten().for_each(|near| _ = join(near)));
        link
    }
}

impl Drop for Nats {
    fn drop(&mut self) {
        self.kill();
    }
}

impl NatsLink {
    pub(crate) fn cut(&self, is_cut: bool) {
        self.is_cut.store(is_cut, SeqCst);
    }
}

/// A connection that has lost bytes ends when the link is fixed, as TCP's would.
fn carry(mut from: &TcpStream, mut to: &TcpStream, is_cut: &AtomicBool) -> io::Result<()> {
    to.set_nodelay(true)?;
    let mut buffer = [0; 16 << 10];
    while let length @ 1.. = from.read(&mut buffer)? {
        if is_cut.load(SeqCst) {
            while is_cut.load(SeqCst) {
                thread::sleep(std::time::Duration::from_millis(10));
            }
            break;
        }
        to.write_all(&buffer[..length])?;
    }
    Ok(())
}
