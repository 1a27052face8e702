//! Starts, reloads and stops the whole: listeners, workers, the admin port and the log.

mod background;
mod listeners;
mod memory_pressure;
mod runtimes;
pub mod takeover;
mod worker_loop;

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;
use std::time::Duration;

use forestall_cache::{Clock, Transcoder};
use forestall_tls::server::{Acme, AcmeSettings};
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::runtime::{Handle, Runtime};
use tokio::sync::{mpsc, oneshot, watch};

use crate::access_log::{self, AccessLog};
use crate::admin::Admin;
use crate::cache_effects::Shaping;
use crate::cache_folders::{CacheFolders, Service};
use crate::config::{ConfigError, Settings, StartOnly};
use crate::edge::ProcessState;
use crate::error::StartError;
use crate::services::{Current, Services};
use crate::tiers::{self, DiskTier, OpenDisk};
use crate::worker::Worker;
use listeners::{Inherited, PlannedPort, Port};
use runtimes::{Task, spawn_thread};
use worker_loop::{WorkerSetup, Workers};

/// A running edge. Dropping it stops it, after the requests under way have had time to finish.
#[derive(Debug)]
pub struct Server {
    current: Arc<Current>,
    start_only: StartOnly,
    /// The ports that the workers listen on. They stop when this is dropped.
    ports: watch::Sender<Vec<Arc<Port>>>,
    worker_threads: Vec<JoinHandle<()>>,
    workers: Vec<Arc<Worker>>,
    admin: Option<Port>,
    admin_token: Option<String>,
    control: Control,
    /// The background tasks of the current configuration.
    tasks: Vec<Task>,
    admin_task: Option<Task>,
    /// An order under way, and the pauses after failures, outlast a reload.
    acme: Option<(AcmeSettings, Task)>,
    transcoding: Option<Runtime>,
    disk: Option<DiskTier>,
    /// Dropped last, so that it writes every line.
    log: AccessLog,
}

/// An edge that has all it needs, but accepts no connection yet.
#[derive(Debug)]
struct Prepared {
    server: Server,
    ports: Vec<PlannedPort>,
    acme: Option<Acme>,
}

/// The thread that serves the admin port and runs the background tasks.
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
        activated: Vec<TcpListener>,
    ) -> Result<Server, StartError> {
        let inherited = Inherited { activated, ..Inherited::default() };
        let Prepared { mut server, ports, acme } =
            Server::prepare(settings, clock, inherited, OpenDisk::Now)?;
        server.start_process_tasks();
        server.apply_configuration(ports, acme);
        server.start_admin();
        Ok(server)
    }

    fn prepare(
        settings: Settings,
        clock: Clock,
        mut inherited: Inherited,
        open_disk: OpenDisk,
    ) -> Result<Prepared, StartError> {
        raise_file_limit();
        let ports = listeners::plan(&settings, &inherited.ports, &mut inherited.activated)?;
        let admin = listeners::admin_port(settings.admin, &mut inherited)?;
        let admin_token = admin.as_ref().and_then(|_| settings.token.for_server());
        let output = access_log::open(&settings.log)?;
        let start_only = settings.start_only();
        let acme = settings.tls.acme.clone().map(Acme::open).transpose()?;
        let transcoding =
            runtimes::for_transcoding(settings.workers).map_err(StartError::Thread)?;
        let transcoder = Transcoder::new(transcoding.handle().clone());
        let start = || {
            let (cache, disk) = tiers::open(&settings.cache, &clock, transcoder, open_disk)?;
            let folders = CacheFolders::new(&settings.cache, disk.is_some());
            folders.register(Service::of(&settings));
            let process =
                ProcessState::new(&settings, ports[0].port.address, cache, folders, clock)?;
            let log = AccessLog::start(settings.workers)?;
            let settings = with_bound_purge_port(settings, &ports);
            let services = Services::new(settings, &process, tls_port(&ports), None);
            let services = services.inspect_err(|_| process.cache.close())?;
            Ok::<_, StartError>((services, disk, log, Control::start(process)?))
        };
        let (services, disk, log, control) = match start() {
            Ok(started) => started,
            Err(error) => {
                // Dropping a runtime would wait for its threads.
                transcoding.shutdown_background();
                return Err(error);
            }
        };
        log.switch_to(output);
        let mut server = Server {
            current: Arc::new(Current::new(services)),
            start_only,
            ports: watch::Sender::default(),
            worker_threads: Vec::new(),
            workers: Vec::new(),
            admin,
            admin_token,
            control,
            tasks: Vec::new(),
            admin_task: None,
            acme: None,
            transcoding: Some(transcoding),
            disk,
            log,
        };
        server.workers = server.start_workers()?;
        Ok(Prepared { server, ports, acme })
    }

    /// Makes the health endpoints fail, and asks clients to reconnect. It goes on serving, and
    /// returns for how long it should before it is dropped.
    pub fn begin_draining(&self) -> Duration {
        let edge = &self.current.load().edge;
        edge.lifecycle.set_stopping();
        self.ports.send_modify(|_| {});
        edge.drain.delay
    }

    /// Takes new settings, and keeps every connection and the cache. After an error nothing has
    /// changed. Returns the keys that differ but need a restart.
    pub fn reload(
        &mut self,
        settings: Result<Settings, ConfigError>,
    ) -> Result<Vec<&'static str>, StartError> {
        let reloaded = settings.map_err(StartError::from).and_then(|new| self.try_reload(new));
        self.current.load().edge.count_reload(reloaded.is_ok());
        reloaded
    }

    fn try_reload(&mut self, settings: Settings) -> Result<Vec<&'static str>, StartError> {
        let old = self.current.load();
        let start_only = settings.start_only();
        let ports = listeners::plan(&settings, &self.ports.borrow(), &mut Vec::new())?;
        let output = access_log::open(&settings.log)?;
        let is_new = |new: &AcmeSettings| self.acme.as_ref().is_none_or(|(old, _)| old != new);
        let acme = settings.tls.acme.clone().filter(is_new).map(Acme::open).transpose()?;
        let service = Service::of(&settings);
        let admin_token = self.admin.as_ref().and_then(|_| settings.token.for_server());
        let settings = with_bound_purge_port(settings, &ports);
        let new = Services::new(settings, &old.edge.process, tls_port(&ports), Some(&old))?;

        // Nothing fails from here on.
        for loss in Shaping::of(&old.router.routes).losses(&new.router.routes) {
            tracing::warn!("{loss}");
        }
        old.edge.cache_folders.register(service);
        self.log.switch_to(output);
        self.current.replace(new);
        self.apply_configuration(ports, acme);
        if admin_token != self.admin_token {
            // This also ends each `tail` that the old token opened.
            self.admin_token = admin_token;
            self.start_admin();
        }
        if !Arc::ptr_eq(&old.id_sets, &self.current.load().id_sets) {
            self.control.handle.spawn(Arc::clone(&old.id_sets).wind_down());
        }
        self.control.handle.spawn(background::retire(old));
        Ok(self.start_only.differences(&start_only))
    }

    /// Opens the access log's file again, after it has been moved away.
    pub fn reopen_log(&self) -> Result<(), StartError> {
        self.log.switch_to(access_log::open(&self.current.load().edge.log)?);
        Ok(())
    }

    /// Where it listens without TLS.
    pub fn addresses(&self) -> Vec<SocketAddr> {
        self.addresses_with(false)
    }

    /// Where it listens with TLS.
    pub fn tls_addresses(&self) -> Vec<SocketAddr> {
        self.addresses_with(true)
    }

    fn addresses_with(&self, tls: bool) -> Vec<SocketAddr> {
        let ports = self.ports.borrow();
        let matching = ports.iter().filter(|port| port.is_tls.load(Relaxed) == tls);
        matching.map(|port| port.address).collect()
    }

    /// Where its admin port is, if it has one.
    pub fn admin(&self) -> Option<SocketAddr> {
        self.admin.as_ref().map(|port| port.address)
    }

    /// Its disk tier, if it has one.
    pub fn disk(&self) -> Option<&DiskTier> {
        self.disk.as_ref()
    }

    fn start_workers(&mut self) -> Result<Vec<Arc<Worker>>, StartError> {
        let mut workers = Vec::new();
        let mut receivers = Vec::new();
        for index in 0..self.current.load().edge.workers {
            let (sender, receiver) = mpsc::unbounded_channel();
            workers.push((Arc::new(Worker::new(index, self.log.buffer(index))), sender));
            receivers.push(receiver);
        }
        let workers = Workers::from(workers);
        for (index, passed_on) in receivers.into_iter().enumerate() {
            let setup = WorkerSetup {
                index,
                workers: Arc::clone(&workers),
                current: Arc::clone(&self.current),
                ports: self.ports.subscribe(),
                passed_on,
            };
            let (_, thread) = spawn_thread(format!("worker-{index}"), || worker_loop::run(setup))?;
            self.worker_threads.push(thread);
        }
        Ok(workers.iter().map(|(worker, _)| Arc::clone(worker)).collect())
    }

    fn start_admin(&mut self) {
        let Some(port) = &self.admin else { return };
        let listener = match port.socket.try_clone() {
            Ok(listener) => listener,
            Err(error) => return tracing::error!("cannot serve the admin port: {error}"),
        };
        let current = Arc::clone(&self.current);
        let workers = self.workers.clone();
        let token = self.admin_token.clone();
        let serve = move || Admin::new(current, workers, token).serve(listener);
        self.admin_task = Some(Task::spawn_local(&self.control.handle, serve));
    }

    fn process(&self) -> Arc<ProcessState> {
        Arc::clone(&self.current.load().edge.process)
    }

    /// Starts the background tasks that no reload changes.
    fn start_process_tasks(&self) {
        let control = &self.control.handle;
        let edge = &self.current.load().edge;
        if let Some(fleet) = edge.fleet.clone() {
            let current = Arc::clone(&self.current);
            control.spawn(async move { fleet.run(&*current).await });
        }
        control.spawn(background::sweep(Arc::clone(&edge.cache)));
        control.spawn(Arc::clone(&edge.cache_folders).keep_marking());
        control.spawn(background::repeat_purges(Arc::clone(&self.current)));
    }

    /// Starts what the current settings need. `acme` is there only if its settings are new.
    fn apply_configuration(&mut self, ports: Vec<PlannedPort>, mut acme: Option<Acme>) {
        let control = &self.control.handle;
        let services = self.current.load();
        let edge = &services.edge;
        let certificates = &edge.tls.certificates;
        self.tasks.clear();
        certificates.set_files(&services.certificate_files);
        certificates.retain_issued(services.acme.as_ref().map_or(&[], |acme| &acme.hosts));
        if let Some(acme) = &mut acme {
            acme.install(certificates);
        }
        self.ports.send_replace(ports.into_iter().map(PlannedPort::apply).collect());
        edge.listeners.store(Arc::new([self.addresses(), self.tls_addresses()]));
        self.tasks = background::start(&services, control);
        let acme_task = match acme {
            Some(new) => {
                Some(Task::spawn(control, background::run_acme(new, Arc::clone(&edge.process))))
            }
            None => self.acme.take().map(|(_, task)| task),
        };
        self.acme = services.acme.clone().zip(acme_task);
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let lifecycle = &self.process().lifecycle;
        if !lifecycle.is_replaced() {
            lifecycle.set_stopping();
        }
        // The workers now close their ports, and drain.
        std::mem::take(&mut self.ports).send_replace(Vec::new());
        for thread in self.worker_threads.drain(..) {
            // A panic has been printed already.
            _ = thread.join();
        }
        self.control.stop();
        if let Some(transcoding) = self.transcoding.take() {
            transcoding.shutdown_background();
        }
        self.current.load().edge.cache.close();
    }
}

impl Control {
    fn start(process: Arc<ProcessState>) -> Result<Control, StartError> {
        let (stop, stopped) = oneshot::channel();
        let (handle, thread) = spawn_thread("control".to_owned(), || async move {
            let _ = stopped.await;
            if process.lifecycle.is_replaced() {
                // Such as a purge that waits for its fleet. Each has a timeout of its own.
                process.lifecycle.admin_requests_have_ended().await;
            }
            if let Some(fleet) = &process.fleet {
                fleet.leave().await;
            }
            process.cache_folders.mark_if_due().await;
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
fn with_bound_purge_port(mut settings: Settings, ports: &[PlannedPort]) -> Settings {
    settings.purge.listen = ports.iter().find(|port| port.is_for_purges).map(|it| it.port.address);
    settings
}

fn tls_port(ports: &[PlannedPort]) -> Option<u16> {
    ports.iter().find(|port| port.is_tls).map(|it| it.port.address.port())
}

fn raise_file_limit() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    // Where that is refused, the old limit serves.
    let _ = setrlimit(Resource::Nofile, limit);
}
