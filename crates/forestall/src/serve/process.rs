//! The life of a serving process: its start, its reloads, and its stop or replacement.

mod start;
mod upgrade;

use std::future::pending;
use std::process::ExitCode;

use forestall_edge::Server;
use forestall_edge::config::{ConfigWatch, Flags, Settings, Source};
use forestall_edge::takeover::{ControlSocket, NewProcess, Replaced, Request, TakeoverMode};
use tokio::signal::unix::{SignalKind, signal};
use tracing::Level;

use crate::daemon::StopSignals;
use crate::exit::CommandResult;
use crate::messages::{pluralize, print_at, print_status};
use crate::systemd::{self, Activated};
use start::Started;
pub(super) use start::TakeoverFlags;

/// A running edge, and what it needs to reload.
struct Process<'a> {
    server: Server,
    control: Option<ControlSocket>,
    source: &'a Source,
    flags: Flags,
    name: &'a str,
    watch: ConfigWatch,
    /// Those that have been printed.
    urls: Vec<String>,
    stop: StopSignals,
    /// A stop signal came during a takeover.
    must_stop: bool,
    replaced: Option<Replaced>,
}

/// What is said of a reload or a takeover, and whether it worked.
type Status = Result<String, String>;

pub(super) async fn serve(
    source: &Source,
    flags: &Flags,
    name: &str,
    activated: Activated,
    takeover: TakeoverFlags,
) -> CommandResult {
    let mut stop = StopSignals::catch()?;
    let mut reload = signal(SignalKind::hangup())?;
    let mut reopen = signal(SignalKind::user_defined1())?;
    let mut flags = flags.clone();
    // An ordinary start never waits here, so only a takeover is cut short.
    let Started { server, control, watch, trial } = tokio::select! {
        biased;
        started = start::start(source, &mut flags, name, activated, takeover) => started?,
        () = stop.next() => anyhow::bail!(CALLED_OFF),
    };
    let mut process = Process {
        server,
        control,
        source,
        flags,
        name,
        watch,
        urls: Vec::new(),
        stop,
        must_stop: false,
        replaced: None,
    };
    process.print_start();
    if let Some(mut trial) = trial {
        let objects = pluralize(trial.objects, "object");
        let status = format!("took over from process {}, with {objects} in memory", trial.old_pid);
        let committed = async {
            tokio::select! {
                biased;
                () = process.stop.next() => anyhow::bail!(CALLED_OFF),
                waited = trial.wait() => waited?,
            }
            Ok(trial.commit().await?)
        };
        if let Err(error) = committed.await {
            // Draining would serve responses that the old process may purge meanwhile.
            std::mem::forget(process);
            return Err(error);
        }
        print_status(format!("forestall: {status}"));
    }
    systemd::ready("serving");
    tokio::spawn(crate::allocator::release_memory_periodically());

    while process.replaced.is_none() && !process.must_stop {
        tokio::select! {
            () = process.stop.next() => break,
            _ = reopen.recv() => process.reopen_log(),
            _ = reload.recv() => drop(process.reload(TakeoverMode::Never).await),
            () = process.watch.changed() => drop(process.reload(TakeoverMode::Never).await),
            request = next_request(&mut process.control) => match request {
                Request::Reload(mode, reply) => reply.send(&process.reload(mode).await).await,
                Request::Takeover(new) => {
                    let status = process.hand_over(new).await;
                    process.report(&status);
                }
            },
        }
    }
    Ok(if process.end().await { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn next_request(control: &mut Option<ControlSocket>) -> Request {
    match control {
        Some(control) => control.next().await,
        None => pending().await,
    }
}

impl Process<'_> {
    fn print_start(&mut self) {
        self.print_new_urls();
        if let Some(address) = self.server.admin() {
            print_status(format!("forestall: admin on http://{address}"));
        }
        if let Some(disk) = self.server.disk() {
            let size = bytesize::ByteSize(disk.bytes_max);
            let dir = disk.dir.display();
            print_status(format!("forestall: caching up to {size} on disk in {dir}"));
        }
    }

    fn print_new_urls(&mut self) {
        let plain = self.server.addresses().into_iter().map(|it| format!("http://{it}"));
        let secure = self.server.tls_addresses().into_iter().map(|it| format!("https://{it}"));
        let urls: Vec<_> = plain.chain(secure).collect();
        for url in urls.iter().filter(|url| !self.urls.contains(url)) {
            print_status(format!("forestall: serving {} on {url}", self.name));
        }
        self.urls = urls;
    }

    async fn reload(&mut self, mode: TakeoverMode) -> Status {
        systemd::reloading();
        let may_upgrade = mode == TakeoverMode::IfNeeded && upgrade::is_possible().is_ok();
        // The file may have keys that only the new program knows.
        let status = if mode == TakeoverMode::Always || (may_upgrade && upgrade::is_installed()) {
            self.upgrade().await
        } else {
            match self.reload_settings() {
                Ok(rest) if rest.is_empty() => Ok("reloaded".to_owned()),
                Ok(_) if may_upgrade => self.upgrade().await,
                Ok(rest) => Ok(format!(
                    "reloaded; a change to {} needs a restart, or `forestall reload --takeover`",
                    rest.join(", ")
                )),
                Err(why) => Err(format!("not reloaded, so the old settings go on: {why}")),
            }
        };
        self.report(&status);
        status
    }

    /// Returns the changes that need a new process.
    fn reload_settings(&mut self) -> Result<Vec<&'static str>, String> {
        let settings = Settings::new(self.source, &self.flags);
        let for_process = settings.as_ref().ok().map(|it| (ConfigWatch::new(it), it.messages()));
        let reloaded = self.server.reload(settings).map_err(|error| error.to_string());
        match (&reloaded, for_process) {
            (Ok(_), Some((watch, messages))) => {
                self.watch = watch;
                crate::logging::configure(messages);
            }
            // The signal may have come from a log rotation.
            _ => self.reopen_log(),
        }
        self.print_new_urls();
        reloaded
    }

    /// Starts the installed program, and lets it take over.
    async fn upgrade(&mut self) -> Status {
        let control = self.control.as_ref().expect("the request came through it");
        let started = async { control.greet(upgrade::start_new_process()?).await };
        match started.await {
            Ok(new) => self.hand_over(new).await,
            Err(why) => Err(not_taken_over(&why)),
        }
    }

    async fn hand_over(&mut self, new: NewProcess) -> Status {
        let control = self.control.as_ref().expect("the request came through it");
        let cancel = async {
            self.stop.next().await;
            self.must_stop = true;
        };
        let replaced = self.server.hand_over(new, control, cancel).await;
        let replaced = self.replaced.insert(replaced.map_err(|why| not_taken_over(&why))?);
        self.control = None;
        Ok(format!("process {} has taken over", replaced.new_pid))
    }

    fn report(&self, status: &Status) {
        let (Ok(text) | Err(text)) = status;
        let level = if status.is_ok() { Level::INFO } else { Level::ERROR };
        print_at(level, format!("forestall: {text}"));
        match &self.replaced {
            Some(replaced) => systemd::replaced_by(replaced.new_pid),
            None => systemd::ready(text),
        }
    }

    fn reopen_log(&self) {
        if let Err(error) = self.server.reopen_log() {
            tracing::warn!("{error}; its lines go on to the old file");
        }
    }

    /// Lets the connections end. Returns `false` if a signal cuts that short.
    async fn end(self) -> bool {
        let Process { server, control, mut stop, replaced, .. } = self;
        drop(control);
        let Some(replaced) = replaced else {
            systemd::stopping();
            let delay = server.begin_draining();
            if !delay.is_zero() {
                let time = humantime::format_duration(delay);
                print_status(format!(
                    "forestall: draining: health checks fail, and the ports close in {time}"
                ));
                let _ = tokio::time::timeout(delay, stop.next()).await;
            }
            print_status(FINISHING);
            return stop.wait_for_drop(server).await;
        };

        let (dropped, mut is_dropped) = tokio::sync::oneshot::channel::<()>();
        if !stop.wait_for_drop((server, dropped)).await {
            replaced.stop();
            print_status(FINISHING);
            tokio::select! { _ = &mut is_dropped => {}, () = stop.next() => return false }
        }
        replaced.finish().await;
        true
    }
}

const CALLED_OFF: &str = "the takeover was called off by a signal, so the old process goes on";
const FINISHING: &str = "forestall: finishing the requests under way; signal again to stop at once";

fn not_taken_over(why: &str) -> String {
    format!("not taken over, so the running process goes on: {why}")
}
