//! A NATS of the test's own, and links to it that can be cut. `FORESTALL_NATS_NODES=3` makes it a
//! cluster.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU16, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use forestall_testing::{env_number, free_address};
use serde_json::Value;

use crate::support::{Home, eventually};

/// Dropping it kills it.
pub(crate) struct Nats {
    home: Home,
    /// These three have an item for each node.
    children: Vec<Option<Child>>,
    routes: Vec<SocketAddr>,
    /// Each start takes a free one. It is 0 while the node is down.
    ports: Arc<[AtomicU16]>,
}

/// A lasting address for the server. While it is cut, bytes vanish and nobody is told.
pub(crate) struct NatsLink {
    pub(crate) address: String,
    is_cut: Arc<AtomicBool>,
}

impl Nats {
    pub(crate) fn with(settings: &str) -> Nats {
        Nats::of_size(env_number("FORESTALL_NATS_NODES").unwrap_or(1) as usize, settings)
    }

    pub(crate) fn of_size(nodes: usize, settings: &str) -> Nats {
        let mut nats = Nats {
            home: Home::new(),
            children: (0..nodes).map(|_| None).collect(),
            routes: Vec::new(),
            ports: (0..nodes).map(|_| AtomicU16::new(0)).collect(),
        };
        nats.home.write("nats.conf", settings);
        nats.start();
        nats
    }

    pub(crate) fn size(&self) -> usize {
        self.children.len()
    }

    /// Starts or restarts every node.
    pub(crate) fn start(&mut self) {
        self.kill();
        self.routes = (0..self.size()).map(|_| free_address()).collect();
        for node in 0..self.size() {
            self.start_node(node);
        }
        if self.size() > 1 {
            let is_leader =
                |node| self.log(node).contains("Self is new JetStream cluster metadata");
            eventually("the cluster has a leader", || (0..self.size()).any(is_leader));
        }
    }

    /// The node's name is its number.
    pub(crate) fn start_node(&mut self, node: usize) {
        let mut command = Command::new("nats-server");
        command.args(["-c", "nats.conf", "-a", "127.0.0.1", "-p", "-1", "-js", "-sd"]);
        command.arg(self.data().join(node.to_string())).current_dir(self.home.path(""));
        if self.size() > 1 {
            let routes = Vec::from_iter(self.routes.iter().map(|it| format!("nats://{it}")));
            command.args(["--name", &node.to_string(), "--cluster_name", "tests"]);
            // An edge that learnt the nodes' own addresses could go around its link.
            command.args([
                "--cluster",
                &routes[node],
                "--routes",
                &routes.join(","),
                "--no_advertise",
            ]);
        }
        command.stderr(File::create(self.home.path(&format!("{node}.log"))).unwrap());
        let mut child = command.spawn().expect("nats-server; run `make test-fleet`");
        eventually("NATS is ready", || {
            assert_eq!(child.try_wait().unwrap(), None, "{}", self.log(node));
            self.log(node).contains("Server is ready")
        });
        self.children[node] = Some(child);
        let port = |line: &str| line.split_once("client connections on 127.0.0.1:")?.1.parse().ok();
        self.ports[node].store(self.log(node).lines().find_map(port).unwrap(), SeqCst);
    }

    fn log(&self, node: usize) -> String {
        fs::read_to_string(self.home.path(&format!("{node}.log"))).unwrap()
    }

    pub(crate) fn kill(&mut self) {
        for node in 0..self.size() {
            self.kill_node(node);
        }
    }

    pub(crate) fn kill_node(&mut self, node: usize) {
        self.ports[node].store(0, SeqCst);
        if let Some(mut child) = self.children[node].take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }

    /// Where its streams are.
    pub(crate) fn data(&self) -> PathBuf {
        self.home.path("data")
    }

    /// Sends a request as an application would, and returns the answer. It is repeated while a
    /// cluster is choosing its leaders.
    pub(crate) fn ask(&self, subject: &str, body: &str) -> Value {
        let mut answer = Value::Null;
        eventually("NATS answers", || {
            answer = self.ask_once(subject, body).unwrap_or_default();
            !answer.is_null() && answer["error"]["code"] != 503
        });
        assert_eq!(answer["error"], Value::Null);
        answer
    }

    fn ask_once(&self, subject: &str, body: &str) -> Option<Value> {
        let mut stream = connect(&self.ports)?;
        stream.set_read_timeout(Some(Duration::from_secs(5))).unwrap();
        let publish = format!("PUB {subject} answer {}\r\n{body}", body.len());
        write!(stream, "CONNECT {{}}\r\nSUB answer 1\r\n{publish}\r\n").ok()?;
        let lines = BufReader::new(stream).lines().map_while(Result::ok);
        serde_json::from_str(&lines.skip_while(|line| !line.starts_with("MSG")).nth(1)?).ok()
    }

    pub(crate) fn link(&self) -> NatsLink {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let link = NatsLink { address, is_cut: Arc::default() };
        let ports = Arc::clone(&self.ports);
        let is_cut = Arc::clone(&link.is_cut);
        let join = move |near: TcpStream| {
            let far = connect(&ports)?;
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

/// Connects to any node that is up, as a load balancer would.
fn connect(ports: &[AtomicU16]) -> Option<TcpStream> {
    let up = Vec::from_iter(ports.iter().map(|port| port.load(SeqCst)).filter(|&port| port > 0));
    TcpStream::connect(("127.0.0.1", fastrand::choice(up)?)).ok()
}

/// A connection that has lost bytes ends when the link is fixed, as TCP's would.
fn carry(mut from: &TcpStream, mut to: &TcpStream, is_cut: &AtomicBool) -> io::Result<()> {
    to.set_nodelay(true)?;
    let mut buffer = [0; 16 << 10];
    while let length @ 1.. = from.read(&mut buffer)? {
        if is_cut.load(SeqCst) {
            while is_cut.load(SeqCst) {
                thread::sleep(Duration::from_millis(10));
            }
            break;
        }
        to.write_all(&buffer[..length])?;
    }
    Ok(())
}
