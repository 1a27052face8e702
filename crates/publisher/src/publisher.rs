//! Starts and stops a publisher: its port, and each set's threads.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use tokio::runtime::Runtime;
use tokio::sync::mpsc;

use crate::Settings;
use crate::journal::{Journal, default_folder};
use crate::scanner::Scanner;
use crate::server::{Server, Tls};
use crate::set::Set;
use crate::source::Waiter;
use crate::watcher::watch;

/// Scans run on threads of their own, so these only serve.
const WORKERS: usize = 2;

/// A running publisher. Dropping it stops it.
#[derive(Debug)]
pub struct Publisher {
    address: SocketAddr,
    sets: Vec<Arc<Set>>,
    threads: Vec<JoinHandle<()>>,
    fatal_errors: mpsc::UnboundedReceiver<String>,
    runtime: Option<Runtime>,
}

/// Why a publisher did not note.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says it")]
pub enum StartError {
    #[error("cannot listen on {0}: {1}; stop what holds that port, or choose another")]
    Listen(SocketAddr, io::Error),
    #[error("{0}")]
    Settings(String),
    #[error("cannot start the publisher's threads: {0}")]
    Threads(#[from] io::Error),
}

impl Publisher {
    /// Listens, and begins each set's first scan.
    pub fn start(settings: Settings) -> Result<Publisher, StartError> {
        let checks = settings.sets.iter().map(crate::SetSettings::check).chain([settings.check()]);
        checks.collect::<Result<(), _>>().map_err(StartError::Settings)?;
        let Settings { listen, tls, token, read_token, allow_origins, state_dir, sets, .. } =
            settings;
        let tls = tls.map(Tls::new).transpose().map_err(StartError::Settings)?;
        let token = token.for_server();
        if token.is_some() && token == read_token {
            let why = "readers could write with that token; give FORESTALL_READ_TOKEN another";
            return Err(StartError::Settings(why.to_owned()));
        }
        let listener = TcpListener::bind(listen).map_err(|e| StartError::Listen(listen, e))?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;

        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = builder.worker_threads(WORKERS).enable_all().build()?;
        let handle = runtime.handle().clone();
        let (fatal_error, fatal_errors) = mpsc::unbounded_channel();
        let threads = Vec::new();
        let runtime = Some(runtime);
        let mut publisher = Publisher { address, sets: Vec::new(), threads, fatal_errors, runtime };
        for mut set in sets {
            // Unless its operator has accepted a delay, a set watches a source that lets it.
            set.terms.is_watched = set.terms.misses_new_rows() && set.source.can_watch();
            let folder = match &state_dir {
                Some(state_dir) => Ok(state_dir.join(&set.name)),
                None => default_folder(&set.name, address.port()),
            };
            let opened = folder.and_then(|folder| Journal::open(&folder, set.terms.lease));
            let (journal, saved) = opened.map_err(StartError::Settings)?;
            let earlier_lease = saved.lease;
            let rows = journal.rows(&set.source.to_string());
            let set = Arc::new(Set::new(set, saved, rows));
            publisher.sets.push(Arc::clone(&set));
            if set.settings.terms.is_watched {
                let waiter = Waiter::new(handle.clone(), set.signals.subscribe());
                let set = set.clone();
                publisher.spawn("watch", move || watch(&set, &waiter))?;
            }
            let scanner = Scanner::new(Arc::clone(&set), handle.clone());
            let fatal_error = fatal_error.clone();
            publisher.spawn("tickets", move || set.journal_loop(&journal, earlier_lease, rows))?;
            publisher.spawn("scan", move || {
                if let Err(why) = scanner.run() {
                    let _ = fatal_error.send(why);
                }
            })?;
        }
        let server = Server { sets: publisher.sets.clone(), token, read_token, allow_origins };
        let _inside = handle.enter();
        handle.spawn(server.serve(tokio::net::TcpListener::from_std(listener)?, tls));
        Ok(publisher)
    }

    fn spawn(&mut self, name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
        self.threads.push(thread::Builder::new().name(name.to_owned()).spawn(work)?);
        Ok(())
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Waits for a set's first scan to fail with a configuration error, and returns its message.
    pub async fn fatal_error(&mut self) -> String {
        self.fatal_errors
            .recv()
            .await
            .unwrap_or_else(|| "the scans have ended unexpectedly".to_owned())
    }
}

impl Drop for Publisher {
    fn drop(&mut self) {
        self.sets.iter().for_each(|set| set.stop());
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
