//! A small cache for replay to drive, which misbehaves as a test tells it to.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

pub(super) use forestall_testing::free_address;

/// Is given a request's head and the right reply, which it may change or hold back.
type Tamper = dyn Fn(&str, &mut Vec<u8>) + Send + Sync;

pub(super) struct Proxy {
    pub(super) address: SocketAddr,
    pub(super) origin: SocketAddr,
    /// Of every request but the probe, as they came.
    heads: Mutex<Vec<String>>,
    stored: Mutex<HashMap<String, Vec<u8>>>,
    tamper: Box<Tamper>,
}

impl Proxy {
    pub(super) fn start(tamper: impl Fn(&str, &mut Vec<u8>) + Send + Sync + 'static) -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Arc::new(Self {
            address: listener.local_addr().unwrap(),
            origin: free_address(),
            heads: Mutex::default(),
            stored: Mutex::default(),
            tamper: Box::new(tamper),
        });
        let shared = Arc::clone(&proxy);
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let proxy = Arc::clone(&shared);
                thread::spawn(move || proxy.answer(stream));
            }
        });
        proxy
    }

    /// The start of a call that sends the file `log` here.
    pub(super) fn call(&self) -> String {
        format!("replay log --target http://{} --origin-listen {}", self.address, self.origin)
    }

    pub(super) fn heads(&self) -> Vec<String> {
        self.heads.lock().unwrap().clone()
    }

    /// One request for each connection.
    fn answer(&self, mut stream: TcpStream) -> io::Result<()> {
        let lines = BufReader::new(&stream).lines().map_while(Result::ok);
        let head: String = lines.take_while(|l| !l.is_empty()).map(|l| l + "\r\n").collect();
        let Some(key) = head.lines().next() else { return Ok(()) };
        let is_probe = key.contains("probe");
        if !is_probe {
            self.heads.lock().unwrap().push(head.clone());
        }
        let stored = self.stored.lock().unwrap().get(key).cloned();
        let mut reply = stored.map_or_else(|| self.fetch(&head), Ok)?;
        self.stored.lock().unwrap().insert(key.to_owned(), reply.clone());
        if !is_probe {
            (self.tamper)(&head, &mut reply);
        }
        stream.write_all(&reply)
    }

    fn fetch(&self, head: &str) -> io::Result<Vec<u8>> {
        let mut origin = TcpStream::connect(self.origin)?;
        origin.write_all(format!("{head}Connection: close\r\n\r\n").as_bytes())?;
        let mut reply = Vec::new();
        origin.read_to_end(&mut reply)?;
        Ok(reply)
    }
}
