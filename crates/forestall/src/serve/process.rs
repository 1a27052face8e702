//! The life of a serving process: its start, its signals and its end.

use std::net::TcpListener;
use std::process::ExitCode;

use forestall_edge::config::{ConfigWatch, Flags, Settings, Source};
use forestall_edge::{Clock, Server};
use tokio::signal::unix::{SignalKind, signal};

use crate::daemon::StopSignals;
use crate::exit::CommandResult;
use crate::messages::print_status;
use crate::systemd;

pub(super) async fn serve(
    source: &Source,
    flags: &Flags,
    name: &str,
    sockets: Vec<TcpListener>,
    _takeover: TakeoverFlags,
) -> CommandResult {
    let mut stop = StopSignals::catch()?;
    let mut reload = signal(SignalKind::hangup())?;
    let mut reopen = signal(SignalKind::user_defined1())?;
    let settings = Settings::new(source, flags)?.with_state_dir(forestall_setup::state_folder());
    let mut watch = ConfigWatch::new(&settings);
    let mut server = Server::start_on(settings, Clock::default(), sockets)?;
    let mut urls = print_urls(&server, name, &[]);
    if let Some(address) = server.admin() {
        print_status(format!("forestall: admin on http://{address}"));
    }
    if let Some(disk) = server.disk() {
        let size = bytesize::ByteSize(disk.bytes_max);
        print_status(format!("forestall: caching up to {size} on disk in {}", disk.dir.display()));
    }
    systemd::ready("serving");
    tokio::spawn(crate::allocator::release_memory_periodically());
    loop {
        tokio::select! {
            () = stop.next() => break,
            () = watch.changed() => print_status(format!("forestall: {}", reload_settings(&mut server, source, flags))),
            _ = reopen.recv() => reopen_log(&server),
            _ = reload.recv() => {
                systemd::reloading();
                let status = reload_settings(&mut server, source, flags);
                urls = print_urls(&server, name, &urls);
                print_status(format!("forestall: {status}"));
                systemd::ready(&status);
            }
        }
    }
    systemd::stopping();
    print_status("forestall: finishing the requests under way; signal again to stop at once");
    Ok(if stop.wait_for_drop(server).await { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Returns the server's URLs, and prints those that are not `known`.
fn print_urls(server: &Server, name: &str, known: &[String]) -> Vec<String> {
    let plain = server.addresses().into_iter().map(|address| format!("http://{address}"));
    let secure = server.tls_addresses().into_iter().map(|address| format!("https://{address}"));
    let urls: Vec<_> = plain.chain(secure).collect();
    for url in urls.iter().filter(|url| !known.contains(url)) {
        print_status(format!("forestall: serving {name} on {url}"));
    }
    urls
}

/// Returns a status message.
fn reload_settings(server: &mut Server, source: &Source, flags: &Flags) -> String {
    match server.reload(Settings::new(source, flags)).as_deref() {
        Ok([]) => "reloaded".to_owned(),
        Ok(rest) => format!("reloaded; a change to {} needs a restart", rest.join(", ")),
        Err(error) => {
            // The signal may have come from a log rotation.
            reopen_log(server);
            format!("not reloaded, so the old settings go on: {error}")
        }
    }
}

fn reopen_log(server: &Server) {
    if let Err(error) = server.reopen_log() {
        tracing::warn!("{error}; its lines go on to the old file");
    }
}

#[derive(Debug, clap::Args)]
pub(super) struct TakeoverFlags {}
