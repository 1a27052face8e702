//! Copies a WebSocket's bytes between the client and the origin (RFC 6455).

use std::rc::Rc;
use std::time::Duration;

use tokio::io::copy_bidirectional;
use tokio::time::sleep;

use crate::context::Activity;
use crate::message::Tunnel;
use crate::wire::{Connection, RawStream, Traffic};

/// How often the traffic is checked within one idle timeout.
const CHECKS: u32 = 8;

/// Runs until both sides have closed, one fails, or the tunnel is idle for too long.
pub(super) async fn run(activity: &Activity, client: Rc<Connection>, mut tunnel: Box<Tunnel>) {
    activity.is_tunnel.set(true);
    let mut client = RawStream(client, ());
    tokio::select! {
        _ = copy_bidirectional(&mut client, &mut tunnel.origin) => {}
        () = becomes_idle(&activity.traffic, tunnel.idle_timeout) => {}
    }
}

async fn becomes_idle(traffic: &Traffic, timeout: Duration) {
    let total = || traffic.read_bytes.get() + traffic.written_bytes.get();
    let mut idle_checks = 0;
    while idle_checks < CHECKS {
        let before = total();
        sleep(timeout / CHECKS).await;
        idle_checks = if total() == before { idle_checks + 1 } else { 0 };
    }
}
