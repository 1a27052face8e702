//! Why an edge could not start, or reload, with settings that are valid.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use forestall_setup::ConfigError;
use forestall_site::FolderError;

/// Why an edge did not start, or refused a reload.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says it")]
pub enum StartError {
    #[error("cannot listen on {address}: {error}; {}", bind_advice(error, flag))]
    Bind { address: SocketAddr, error: io::Error, flag: &'static str },
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Folder(#[from] FolderError),
    #[error(transparent)]
    CacheFolder(#[from] forestall_cache::FolderError),
    #[error("cannot open the access log {}: {error}; check its folder and permissions", path.display())]
    AccessLog { path: PathBuf, error: io::Error },
    #[error("cannot reach {0} securely: {1}")]
    Tls(String, String),
    #[error(transparent)]
    TlsServer(#[from] forestall_tls::server::Error),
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
