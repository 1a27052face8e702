//! A small proxy that checks each request's path against its site's filter or tree.
//!
//! The product has no trees. So to compare the two, this runs in the process of an edge whose own
//! filters are off. It loads a site's file at that site's first request, answers guesses itself, and
//! passes all else on. Both contenders pay for the same extra hop and the same threads.

use std::collections::HashMap;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;

use anyhow::Context;

use crate::client::Client;
use crate::path_set::{Format, PathSet};

const NOT_FOUND: &[u8] = b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n";

pub(crate) struct Front {
    format: Format,
    /// It has a file for each site, named by [`Format::file_name`].
    folder: PathBuf,
    edge: SocketAddr,
    /// Requests for a site that is being loaded wait for it, and those for other sites do not.
    sites: Mutex<HashMap<String, Arc<OnceLock<Option<PathSet>>>>>,
}

impl Front {
    /// Serves on a free loopback port until the process ends.
    pub(crate) fn start(
        format: Format,
        folder: PathBuf,
        edge: SocketAddr,
    ) -> anyhow::Result<SocketAddr> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let address = listener.local_addr()?;
        let front = Arc::new(Front { format, folder, edge, sites: Mutex::default() });
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let front = Arc::clone(&front);
                thread::spawn(move || {
                    if let Err(error) = front.serve(&stream) {
                        eprintln!("the front closed a connection: {error:#}");
                    }
                });
            }
        });
        Ok(address)
    }

    /// Reads only the requests that [`Client`] sends.
    fn serve(&self, mut stream: &TcpStream) -> anyhow::Result<()> {
        stream.set_nodelay(true)?;
        let mut edge = Client::connect(&self.edge.to_string())?;
        let mut lines = BufReader::new(stream).lines();
        while let (Some(first), Some(second), Some(_)) = (lines.next(), lines.next(), lines.next())
        {
            let first = first?;
            let second = second?;
            let path = first.split(' ').nth(1).context("no path")?;
            let host = second.strip_prefix("Host: ").context("no host")?;
            if self.may_contain(host, path) {
                edge.get(host, path)?;
                stream.write_all(edge.response())?;
            } else {
                stream.write_all(NOT_FOUND)?;
            }
        }
        Ok(())
    }

    /// A host without a file is left to the edge.
    fn may_contain(&self, host: &str, path: &str) -> bool {
        let mut sites = self.sites.lock().expect("no thread panics with it");
        let site = Arc::clone(sites.entry(host.to_owned()).or_default());
        drop(sites);
        let load = || {
            let file = fs::read(self.folder.join(self.format.file_name(host))).ok()?;
            Some(PathSet::open(self.format, file).expect("the benchmark wrote it"))
        };
        let Some(paths) = site.get_or_init(load) else { return true };
        // The names that the edge tries for a path without a trailing slash.
        ["", ".html", "/index.html"].iter().any(|end| paths.may_contain(&[path, end].concat()))
    }
}
