//! A loopback relay that can be cut, and can hold back what a client says.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

type Hook = (&'static str, Box<dyn FnOnce() + Send>);

#[derive(Clone)]
pub(crate) struct Relay {
    pub(crate) address: SocketAddr,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    target: Option<SocketAddr>,
    streams: Vec<TcpStream>,
    hook: Option<Hook>,
}

impl Relay {
    pub(crate) fn to(target: SocketAddr) -> Relay {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Relay { address: listener.local_addr().unwrap(), state: Arc::default() };
        relay.point_at(Some(target));
        let shared = relay.clone();
        thread::spawn(move || {
            listener.incoming().flatten().for_each(|client| shared.adopt(client))
        });
        relay
    }

    /// Closes every connection. New ones go to `target`, or are closed at once.
    pub(crate) fn point_at(&self, target: Option<SocketAddr>) {
        let mut state = self.state.lock().unwrap();
        state.target = target;
        state.streams.drain(..).for_each(|stream| drop(stream.shutdown(Shutdown::Both)));
    }

    /// Runs `action` the next time that a client says `words`, before the server hears them.
    pub(crate) fn before(&self, words: &'static str, action: impl FnOnce() + Send + 'static) {
        self.state.lock().unwrap().hook = Some((words, Box::new(action)));
    }

    fn adopt(&self, client: TcpStream) {
        let mut state = self.state.lock().unwrap();
        let Some(Ok(server)) = state.target.map(TcpStream::connect) else { return };
        for (from, to) in [(&client, &server), (&server, &client)] {
            let relay = self.clone();
            let from = from.try_clone().unwrap();
            let to = to.try_clone().unwrap();
            let _ = to.set_nodelay(true);
            thread::spawn(move || relay.copy(from, to));
        }
        state.streams.extend([client, server]);
    }

    fn copy(&self, mut from: TcpStream, mut to: TcpStream) {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(len @ 1..) = from.read(&mut buffer) {
            let text = String::from_utf8_lossy(&buffer[..len]);
            let hook = self.state.lock().unwrap().hook.take_if(|(words, _)| text.contains(*words));
            hook.into_iter().for_each(|(_, action)| action());
            if to.write_all(&buffer[..len]).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Both);
    }
}
