//! Socket activation and readiness notification. Without a service manager, these do nothing.

use std::io;
use std::net::TcpListener;

use anyhow::Context;
use forestall_edge::config::{Address, AdminPort, Flags};
use listenfd::ListenFd;
use sd_notify::NotifyState;

/// Takes the sockets that were opened for us. Each counts as a flag: by its name, `https` as
/// `--tls-listen`, `admin` as `--admin`, and any other as `--listen`.
///
/// It changes the environment, so it must come before any thread starts.
pub(crate) fn inherit_sockets(flags: &mut Flags) -> anyhow::Result<Vec<TcpListener>> {
    let names = std::env::var("LISTEN_FDNAMES").unwrap_or_default();
    let mut names = names.split(':');
    let mut given = ListenFd::from_env();
    let mut sockets = Vec::new();
    for at in 0..given.len() {
        let advice = "give the socket unit a `ListenStream` with a port, and no `Accept=yes`";
        let Some(socket) = given.take_tcp_listener(at).context(advice)? else { continue };
        let address = socket.local_addr()?;
        match names.next() {
            Some("https") => flags.tls_listen.push(Address(address)),
            Some("admin") => flags.admin = Some(AdminPort::At(address)),
            _ => flags.listen.push(Address(address)),
        }
        sockets.push(socket);
    }
    Ok(sockets)
}

pub(crate) fn ready(status: &str) {
    // A line break would start another assignment in the notification.
    report(sd_notify::notify(&[
        NotifyState::Ready,
        NotifyState::Status(&status.replace('\n', " ")),
    ]));
}

pub(crate) fn reloading() {
    let now = NotifyState::monotonic_usec_now();
    report(now.and_then(|now| sd_notify::notify(&[NotifyState::Reloading, now])));
}

pub(crate) fn stopping() {
    report(sd_notify::notify(&[NotifyState::Stopping]));
}

fn report(sent: io::Result<()>) {
    if let Err(error) = sent {
        tracing::warn!("cannot reach the service manager at NOTIFY_SOCKET: {error}");
    }
}
