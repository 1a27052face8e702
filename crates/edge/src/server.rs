//! Starts and stops the whole: listeners, workers, the admin port and the log.
//!
//! One thread accepts for all workers. With `SO_REUSEPORT` instead, a second edge could bind the
//! same port silently and take half the traffic.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use forestall_cache::{Cache, Recoder};
use forestall_site::FolderError;
use rustix::process::{Resource, getrlimit, setrlimit};
use socket2::{Domain, Socket, Type};
use tokio::runtime::{self, Runtime};
use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep;

use crate::access_log::AccessLog;
use crate::admin::Admin;
use crate::config::{AdminPort, Settings};
use crate::edge::{Current, Edge};
use crate::worker::{Accepted, Worker};
use crate::{Clock, DiskTier, gate, tiers};

const BACKLOG: i32 = 4096;
/// Past this many connections waiting for one worker, the rest wait in the kernel's backlog.
const HANDOFFS_MAX: usize = 1024;

/// A running edge. Dropping it stops it, after the requests under way have had time to finish.
#[derive(Debug)]
pub struct Server {
    addresses: Vec<SocketAddr>,
    admin: Option<SocketAddr>,
    stop: Option<oneshot::Sender<()>>,
    threads: Vec<JoinHandle<()>>,
    recoding: Option<Runtime>,
    cache: Option<Arc<Cache>>,
    disk: Option<DiskTier>,
    /// Dropped last, so that it writes every line.
    _log: Option<AccessLog>,
}

/// Why an edge did not start.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says it")]
pub enum StartError {
    #[error("cannot listen on {address}: {error}; {}", bind_advice(error, flag))]
    Bind { address: SocketAddr, error: io::Error, flag: &'static str },
    #[error(transparent)]
    Folder(#[from] FolderError),
    #[error(transparent)]
    CacheFolder(#[from] forestall_cache::FolderError),
    #[error("cannot open the access log {}: {error}; check its folder and permissions", path.display())]
    AccessLog { path: PathBuf, error: io::Error },
    #[error("cannot reach {0} securely: {1}")]
    Tls(String, String),
    #[error(transparent)]
    Strip(#[from] forestall_headers::Error),
    #[error("{0}")]
    Source(String),
    #[error("cannot start a thread: {0}; lower --workers, or raise the system's limits")]
    Thread(io::Error),
}

fn bind_advice(error: &io::Error, flag: &str) -> String {
    match error.kind() {
        io::ErrorKind::AddrInUse => {
            format!("stop the program that has this port, or choose another with {flag}")
        }
        io::ErrorKind::PermissionDenied => {
            format!("a port below 1024 needs CAP_NET_BIND_SERVICE; or choose another with {flag}")
        }
        _ => format!("give {flag} an address of this machine"),
    }
}

impl Server {
    /// Binds the ports and starts to serve.
    pub fn start(settings: Settings, clock: Clock) -> Result<Server, StartError> {
        raise_file_limit();
        let listeners = settings.listen.iter().map(|&address| bind(address, "--listen"));
        let listeners = listeners.collect::<Result<Vec<_>, _>>()?;
        let admin = match settings.admin {
            AdminPort::Off => None,
            AdminPort::At(address) => Some(bind(address, "--admin")?),
            AdminPort::Default => bind(crate::admin::DEFAULT_ADDRESS, "--admin")
                .inspect_err(|error| tracing::warn!("{error}; going on without an admin port"))
                .ok(),
        };
        let (log, count) = (AccessLog::open(&settings)?, settings.workers);
        let token = admin.as_ref().and_then(|_| settings.token.for_server());
        let recoding = runtime::Builder::new_multi_thread()
            .worker_threads(count)
            // The disk tier's reads wait on these.
            .max_blocking_threads(64)
            .thread_name("recoder")
            .enable_time()
            .build()
            .map_err(StartError::Thread)?;
        let recoder = Recoder::new(recoding.handle().clone());
        let (stop, stopped) = oneshot::channel();
        let mut server = Server {
            addresses: listeners.iter().map(|(_, address)| *address).collect(),
            admin: admin.as_ref().map(|(_, address)| *address),
            stop: Some(stop),
            threads: Vec::new(),
            recoding: Some(recoding),
            cache: None,
            disk: None,
            _log: None,
        };
        let (cache, disk) = tiers::open(&settings.cache, &clock, recoder)?;
        (server.cache, server.disk) = (Some(Arc::clone(&cache)), disk);
        let edge = Arc::new(Edge::new(settings, server.addresses[0], clock, cache)?);

        let current = Arc::new(Current(Arc::clone(&edge).into()));
        let mut handoffs = Vec::new();
        for index in 0..count {
            let buffer = log.as_ref().map(|log| log.buffer(index));
            let worker = Arc::new(Worker::new(Arc::clone(&edge), buffer));
            let (handoff, accepted) = mpsc::channel(HANDOFFS_MAX);
            server.spawn(format!("worker-{index}"), Arc::clone(&worker).run(accepted))?;
            handoffs.push((worker, handoff));
        }
        server._log = log;
        server.spawn("control".to_owned(), async move {
            if let Some((listener, _)) = admin {
                let workers = handoffs.iter().map(|(worker, _)| Arc::clone(worker)).collect();
                tokio::spawn(Admin::new(Arc::clone(&current), workers, token).serve(listener));
            }
            let fleet = edge.fleet.clone();
            if let Some(fleet) = &fleet {
                let running = Arc::clone(fleet);
                tokio::spawn(async move { running.run(move || current.edge()).await });
                fleet.ready().await;
            }
            let mut acceptors = tokio::task::JoinSet::new();
            for (listener, _) in listeners {
                acceptors.spawn(hand_over(listener, handoffs.clone()));
            }
            tokio::spawn(gate::follow(Arc::clone(&edge)));
            tokio::spawn(sweep(edge));
            // Leaving drops the listeners and the hand-offs, which is what stops the workers.
            let _ = stopped.await;
            drop((acceptors, handoffs));
            if let Some(fleet) = fleet {
                fleet.leave().await;
            }
        })?;
        Ok(server)
    }

    /// Where it listens.
    pub fn addresses(&self) -> &[SocketAddr] {
        &self.addresses
    }

    /// Where its admin port is, if it has one.
    pub fn admin(&self) -> Option<SocketAddr> {
        self.admin
    }

    /// Its disk tier, if it has one.
    pub fn disk(&self) -> Option<&DiskTier> {
        self.disk.as_ref()
    }

    fn spawn(
        &mut self,
        name: String,
        work: impl Future<Output = ()> + Send + 'static,
    ) -> Result<(), StartError> {
        let mut builder = runtime::Builder::new_current_thread();
        builder.enable_all().max_blocking_threads(32).thread_name("storage");
        let runtime = builder.build().map_err(StartError::Thread)?;
        let thread = thread::Builder::new().name(name).spawn(move || {
            runtime.block_on(work);
            // A read from a hung file system must not hold up the stop.
            runtime.shutdown_background();
        });
        self.threads.push(thread.map_err(StartError::Thread)?);
        Ok(())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop.take();
        for thread in self.threads.drain(..) {
            // A panic has been printed already.
            let _ = thread.join();
        }
        if let Some(runtime) = self.recoding.take() {
            runtime.shutdown_background();
        }
        self.cache.iter().for_each(|cache| cache.close());
    }
}

fn bind(address: SocketAddr, flag: &'static str) -> Result<(TcpListener, SocketAddr), StartError> {
    let bound = || {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        if address.is_ipv6() {
            // So that `0.0.0.0:80` and `[::]:80` can both be listed.
            socket.set_only_v6(true)?;
        }
        socket.set_nonblocking(true)?;
        socket.bind(&address.into())?;
        socket.listen(BACKLOG)?;
        let listener = TcpListener::from(socket);
        let address = listener.local_addr()?;
        Ok((listener, address))
    };
    bound().map_err(|error| StartError::Bind { address, error, flag })
}

/// The next connection. A lack of file descriptors is waited out.
pub(crate) async fn accept(
    listener: &tokio::net::TcpListener,
) -> (tokio::net::TcpStream, SocketAddr) {
    let mut warned = false;
    loop {
        match listener.accept().await {
            Ok(connection) => return connection,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                if !std::mem::replace(&mut warned, true) {
                    tracing::warn!("cannot accept a connection: {error}; raise `ulimit -n`");
                }
                sleep(Duration::from_millis(50)).await;
            }
        }
    }
}

/// Gives each connection to the worker that has the fewest.
async fn hand_over(listener: TcpListener, workers: Vec<(Arc<Worker>, mpsc::Sender<Accepted>)>) {
    let listener = match tokio::net::TcpListener::from_std(listener) {
        Ok(listener) => listener,
        Err(error) => return tracing::error!("cannot watch a listener: {error}"),
    };
    loop {
        let (stream, peer) = accept(&listener).await;
        let idlest = workers.iter().min_by_key(|(worker, _)| worker.connections.load(Relaxed));
        if let (Some((worker, handoff)), Ok(stream)) = (idlest, stream.into_std())
            && let Ok(place) = handoff.reserve().await
        {
            worker.connections.fetch_add(1, Relaxed);
            place.send((stream, peer));
        }
    }
}

/// Frees what purges have covered. Unless records are about to be forgotten, that may take a
/// fiftieth of one core's time.
async fn sweep(edge: Arc<Edge>) {
    let mut rested = Instant::now();
    loop {
        sleep(Duration::from_millis(100)).await;
        if edge.cache.sweep_due().is_some_and(|urgent| urgent || Instant::now() >= rested) {
            let (began, cache) = (Instant::now(), Arc::clone(&edge.cache));
            let _ = tokio::task::spawn_blocking(move || cache.sweep()).await;
            rested = Instant::now() + began.elapsed() * 50;
        }
    }
}

fn raise_file_limit() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    // Where that is refused, the old limit serves.
    let _ = setrlimit(Resource::Nofile, limit);
}
