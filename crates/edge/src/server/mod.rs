//! Starts, reloads and stops the whole: listeners, workers, the admin port and the log.

mod error;
mod listeners;
mod runtimes;
mod upkeep;

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::thread::JoinHandle;

use forestall_cache::Recoder;
use forestall_tls::server::{Acme, AcmeSettings};
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::runtime::{Handle, Runtime};
use tokio::sync::{mpsc, oneshot};

use crate::access_log::{self, AccessLog};
use crate::admin::{self, Admin};
use crate::cache_effects::Shaping;
use crate::cache_folders::{CacheFolders, Service};
use crate::config::{AdminPort, ConfigError, Settings, StartOnly};
use crate::edge::{Current, Edge, Lasting};
use crate::worker::Worker;
use crate::{Clock, DiskTier, tiers, writes};
pub use error::StartError;
pub(crate) use listeners::accept;
use listeners::{Handoffs, Listener, Planned};
use runtimes::{let_go, spawn};
use upkeep::Task;

/// Past this many connections waiting for one worker, the rest wait in the kernel's backlog.
const HANDOFFS_MAX: usize = 1024;

/// A running edge. Dropping it stops it, after the requests under way have had time to finish.
#[derive(Debug)]
pub struct Server {
    current: Arc<Current>,
    start_only: StartOnly,
    listeners: Vec<Listener>,
    handoffs: Handoffs,
    workers: Vec<JoinHandle<()>>,
    admin: Option<SocketAddr>,
    control: Control,
    chores: Vec<Task>,
    /// An order under way, and the pauses after failures, outlast a reload.
    acme: Option<(AcmeSettings, Task)>,
    recoding: Option<Runtime>,
    disk: Option<DiskTier>,
    /// Dropped last, so that it writes every line.
    log: AccessLog,
}

/// The thread that accepts connections, serves the admin port and does the chores.
#[derive(Debug)]
struct Control {
    handle: Handle,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Server {
    /// Binds the ports and starts to serve.
    pub fn start(settings: Settings, clock: Clock) -> Result<Server, StartError> {
        Server::start_on(settings, clock, Vec::new())
    }

    /// The same, but where a service manager has opened a socket for an address, it takes that.
    pub fn start_on(
        settings: Settings,
        clock: Clock,
        mut inherited: Vec<TcpListener>,
    ) -> Result<Server, StartError> {
        raise_file_limit();
        let ports = listeners::plan(&settings, &[], &mut inherited)?;
        let mut bind_admin = |address| listeners::bind(address, "--admin", &mut inherited);
        let admin = match settings.admin {
            AdminPort::Off => None,
            AdminPort::At(address) => Some(bind_admin(address)?),
            AdminPort::Default => bind_admin(admin::DEFAULT_ADDRESS)
                .inspect_err(|error| tracing::warn!("{error}; going on without an admin port"))
                .ok(),
        };
        let token = admin.as_ref().and_then(|_| settings.token.for_server());
        let (output, start_only) = (access_log::open(&settings.access_log)?, settings.start_only());
        let acme = settings.tls.acme.clone().map(Acme::open).transpose()?;
        let recoding = runtimes::for_recoding(settings.workers).map_err(StartError::Thread)?;
        // It must not be dropped in the usual way by an error below, which would wait for it.
        let (recoder, mut recoding) = (Recoder::new(recoding.handle().clone()), Some(recoding));
        let start = || {
            let (cache, disk) = tiers::open(&settings.cache, &clock, recoder)?;
            let folders = CacheFolders::new(&settings.cache, disk.is_some());
            folders.register(Service::of(&settings));
            let lasting = Lasting::new(&settings, ports[0].address, cache, folders, clock)?;
            let log = AccessLog::start(settings.workers)?;
            let edge = Edge::new(bound(settings, &ports), &lasting, tls_port(&ports), None);
            let edge = edge.inspect_err(|_| lasting.cache.close())?;
            Ok::<_, StartError>((edge, disk, log, Control::start(lasting)?))
        };
        let started = start().inspect_err(|_| recoding.take().into_iter().for_each(let_go));
        let (edge, disk, log, control) = started?;
        log.switch_to(output);
        let mut server = Server {
            current: Arc::new(Current::new(edge)),
            start_only,
            listeners: Vec::new(),
            handoffs: Handoffs::default(),
            workers: Vec::new(),
            admin: admin.as_ref().map(|(_, address)| *address),
            control,
            chores: Vec::new(),
            acme: None,
            recoding,
            disk,
            log,
        };
        server.start_workers()?;
        server.start_services(admin.map(|(listener, _)| listener), token);
        server.put_to_use(ports, acme);
        Ok(server)
    }

    /// Takes new settings, and keeps every connection and the cache. After an error nothing has
    /// changed. Returns the keys that differ but need a restart.
    pub fn reload(
        &mut self,
        settings: Result<Settings, ConfigError>,
    ) -> Result<Vec<&'static str>, StartError> {
        let reloaded = settings.map_err(StartError::from).and_then(|new| self.try_reload(new));
        self.current.edge().lasting.count_reload(reloaded.is_ok());
        reloaded
    }

    fn try_reload(&mut self, settings: Settings) -> Result<Vec<&'static str>, StartError> {
        let (before, start_only) = (self.current.edge(), settings.start_only());
        let ports = listeners::plan(&settings, &self.listeners, &mut Vec::new())?;
        let output = access_log::open(&settings.access_log)?;
        let is_new = |new: &AcmeSettings| self.acme.as_ref().is_none_or(|(old, _)| old != new);
        let acme = settings.tls.acme.clone().filter(is_new).map(Acme::open).transpose()?;
        let service = Service::of(&settings);
        let settings = bound(settings, &ports);
        let edge = Edge::new(settings, &before.lasting, tls_port(&ports), Some(&before))?;
        for loss in Shaping::of(&before.routes).losses(&edge.routes) {
            tracing::warn!("{loss}");
        }
        before.cache_folders.register(service);
        self.log.switch_to(output);
        self.current.replace(edge);
        self.put_to_use(ports, acme);
        if !Arc::ptr_eq(&before.sets, &self.current.edge().sets) {
            self.control.handle.spawn(Arc::clone(&before.sets).wind_down());
        }
        self.control.handle.spawn(upkeep::retire(before));
        Ok(self.start_only.differences(&start_only))
    }

    /// Opens the access log's file again, after it has been moved away.
    pub fn reopen_log(&self) -> Result<(), StartError> {
        access_log::open(&self.current.edge().access_log).map(|output| self.log.switch_to(output))
    }

    /// Where it listens without TLS.
    pub fn addresses(&self) -> Vec<SocketAddr> {
        self.listeners.iter().filter(|port| !port.is_tls()).map(|port| port.address).collect()
    }

    /// Where it listens with TLS.
    pub fn tls_addresses(&self) -> Vec<SocketAddr> {
        self.listeners.iter().filter(|port| port.is_tls()).map(|port| port.address).collect()
    }

    /// Where its admin port is, if it has one.
    pub fn admin(&self) -> Option<SocketAddr> {
        self.admin
    }

    /// Its disk tier, if it has one.
    pub fn disk(&self) -> Option<&DiskTier> {
        self.disk.as_ref()
    }

    fn start_workers(&mut self) -> Result<(), StartError> {
        let mut handoffs = Vec::new();
        for index in 0..self.current.edge().lasting.workers {
            let worker = Worker::new(index, Arc::clone(&self.current), self.log.buffer(index));
            let (worker, (handoff, accepted)) = (Arc::new(worker), mpsc::channel(HANDOFFS_MAX));
            let work = Arc::clone(&worker).run(accepted);
            self.workers.push(spawn(format!("worker-{index}"), work)?.1);
            handoffs.push((worker, handoff));
        }
        self.handoffs = handoffs.into();
        Ok(())
    }

    /// Starts what no reload changes.
    fn start_services(&self, admin: Option<TcpListener>, token: Option<String>) {
        let (control, edge) = (&self.control.handle, self.current.edge());
        if let Some(listener) = admin {
            let workers = self.handoffs.iter().map(|(worker, _)| Arc::clone(worker)).collect();
            control.spawn(Admin::new(Arc::clone(&self.current), workers, token).serve(listener));
        }
        if let Some(fleet) = edge.fleet.clone() {
            let current = Arc::clone(&self.current);
            control.spawn(async move { fleet.run(&*current).await });
        }
        control.spawn(upkeep::sweep(Arc::clone(&edge.cache)));
        control.spawn(Arc::clone(&edge.cache_folders).keep_marking());
        control.spawn(writes::repeat_purges(Arc::clone(&self.current)));
    }

    /// Starts what the current settings need. `acme` is there only if those for it are new.
    fn put_to_use(&mut self, ports: Vec<Planned>, mut acme: Option<Acme>) {
        let (control, edge) = (&self.control.handle, self.current.edge());
        let certificates = &edge.lasting.tls.certificates;
        self.chores.clear();
        certificates.set_files(&edge.certificate_files);
        certificates.retain_issued(edge.acme.as_ref().map_or(&[], |acme| &acme.hosts));
        acme.iter_mut().for_each(|acme| acme.install(certificates));
        let (open, way) = (std::mem::take(&mut self.listeners), (&self.current, &self.handoffs));
        self.listeners = listeners::carry_out(ports, open, control, way);
        self.chores = upkeep::start(&edge, control);
        let new = acme
            .map(|acme| Task::spawn(control, upkeep::run_acme(acme, Arc::clone(&edge.lasting))));
        self.acme = edge.acme.clone().zip(new.or(self.acme.take().map(|(_, task)| task)));
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // With the last hand-off gone, the workers drain.
        self.listeners.clear();
        self.handoffs = Handoffs::default();
        // A panic has been printed already.
        self.workers.drain(..).for_each(|thread| _ = thread.join());
        self.control.stop();
        self.recoding.take().into_iter().for_each(let_go);
        self.current.edge().cache.close();
    }
}

impl Control {
    fn start(lasting: Arc<Lasting>) -> Result<Control, StartError> {
        let (stop, stopped) = oneshot::channel();
        let (handle, thread) = spawn("control".to_owned(), async move {
            let _ = stopped.await;
            if let Some(fleet) = &lasting.fleet {
                fleet.leave().await;
            }
            lasting.cache_folders.mark_if_due().await;
        })?;
        Ok(Control { handle, running: Some((stop, thread)) })
    }

    fn stop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

/// The settings with the address that the port for purges got, which differs if it asked for 0.
fn bound(mut settings: Settings, ports: &[Planned]) -> Settings {
    settings.purge.listen = ports.iter().find(|port| port.is_for_purges).map(|port| port.address);
    settings
}

fn tls_port(ports: &[Planned]) -> Option<u16> {
    ports.iter().find(|port| port.is_tls).map(|port| port.address.port())
}

fn raise_file_limit() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    // Where that is refused, the old limit serves.
    let _ = setrlimit(Resource::Nofile, limit);
}
