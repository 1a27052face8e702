//! Keeps accepting connections after an error.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::time::sleep;

use crate::throttle::Throttle;

const PAUSE: Duration = Duration::from_millis(50);

/// The next connection. A lack of file descriptors is waited out.
pub(crate) async fn accept_with_retry(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok(connection) => return connection,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => pause_after_accept_error(&error).await,
        }
    }
}

/// Logs the error, which is nearly always a lack of file descriptors, and waits for some to close.
pub(crate) async fn pause_after_accept_error(error: &io::Error) {
    static LOG: Throttle = Throttle::new();
    if LOG.allows() {
        tracing::warn!("cannot accept a connection: {error}; raise `ulimit -n`");
    }
    sleep(PAUSE).await;
}
