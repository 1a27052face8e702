//! Socket activation and readiness notification. Without a service manager, these do nothing.

use std::io;
use std::net::TcpListener;

use anyhow::Context;
use forestall_edge::config::{Address, AdminPort, Flags};
use forestall_edge::takeover::ActivatedSocket;
use listenfd::ListenFd;
use sd_notify::NotifyState;

/// The sockets that were opened for us.
#[derive(Debug, Default)]
pub(crate) struct Activated {
    pub(crate) listeners: Vec<TcpListener>,
    pub(crate) sockets: Vec<ActivatedSocket>,
}

/// Takes the sockets that were opened for us, and adds them to `flags`.
///
/// It changes the environment, so it must come before any thread starts.
pub(crate) fn inherit_sockets(flags: &mut Flags) -> anyhow::Result<Activated> {
    let names = std::env::var("LISTEN_FDNAMES").unwrap_or_default();
    let mut names = names.split(':');
    let mut given = ListenFd::from_env();
    let mut activated = Activated::default();
    for at in 0..given.len() {
        let advice = "give the socket unit a `ListenStream` with a port, and no `Accept=yes`";
        let Some(listener) = given.take_tcp_listener(at).context(advice)? else { continue };
        let name = names.next().unwrap_or_default().to_owned();
        activated.sockets.push(ActivatedSocket { name, address: listener.local_addr()? });
        activated.listeners.push(listener);
    }
    add_to_flags(&activated.sockets, flags);
    Ok(activated)
}

/// Each socket counts as a flag: by its name, `https` as `--tls-listen`, `admin` as `--admin`, and
/// any other as `--listen`.
pub(crate) fn add_to_flags(sockets: &[ActivatedSocket], flags: &mut Flags) {
    for ActivatedSocket { name, address } in sockets {
        match name.as_str() {
            "https" => flags.tls_listen.push(Address(*address)),
            "admin" => flags.admin = Some(AdminPort::At(*address)),
            _ => flags.listen.push(Address(*address)),
        }
    }
}

/// Names the process that has taken over from this one.
pub(crate) fn replaced_by(pid: u32) {
    report(sd_notify::notify(&[NotifyState::MainPid(pid), NotifyState::Ready]));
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
