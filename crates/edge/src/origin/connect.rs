//! Opens a connection to an origin, plain or over TLS.

use std::io;
use std::path::Path;
use std::sync::Arc;

use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::pool::Sender;
use crate::StartError;
use crate::config::{OriginSettings, OriginUrl};

/// Room for a great many tags. It also bounds what one read of a body takes.
const HEAD_BYTES_MAX: usize = 256 << 10;
const HEADERS_MAX: usize = 256;

#[derive(Debug)]
pub(crate) struct Origin {
    url: OriginUrl,
    tls: Option<(Arc<ClientConfig>, ServerName<'static>)>,
}

impl Origin {
    pub(crate) fn new(settings: OriginSettings) -> Result<Origin, StartError> {
        let OriginSettings { url, ca, tls_name } = settings;
        let secure = || {
            let name = ServerName::try_from(tls_name).map_err(|error| error.to_string())?;
            Ok((tls_config(ca.as_deref())?, name))
        };
        let tls = url.is_secure.then(secure).transpose();
        Ok(Origin { tls: tls.map_err(|why| StartError::Tls(url.to_string(), why))?, url })
    }

    pub(crate) fn url(&self) -> &OriginUrl {
        &self.url
    }

    pub(super) async fn connect(&self) -> io::Result<Sender> {
        let stream = TcpStream::connect((self.url.host.as_str(), self.url.port)).await?;
        stream.set_nodelay(true)?;
        match &self.tls {
            None => handshake(stream).await,
            Some((config, name)) => {
                let connector = TlsConnector::from(Arc::clone(config));
                handshake(connector.connect(name.clone(), stream).await?).await
            }
        }
    }
}

async fn handshake(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> io::Result<Sender> {
    let mut builder = http1::Builder::new();
    // One buffer goes out with `send`, which costs less than `writev`.
    builder.writev(false).max_buf_size(HEAD_BYTES_MAX).max_headers(HEADERS_MAX);
    // RFC 9112 §5.1 and §5.2 ask a proxy to mend these two.
    builder.allow_spaces_after_header_name_in_responses(true);
    builder.allow_obsolete_multiline_headers_in_responses(true);
    let (sender, connection) =
        builder.handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
    // Its errors reach whoever waits for the response or its body.
    tokio::spawn(connection);
    Ok(sender)
}

/// Trusts the certificates in `ca`, or else the system's.
fn tls_config(ca: Option<&Path>) -> Result<Arc<ClientConfig>, String> {
    let mut roots = RootCertStore::empty();
    match ca {
        Some(path) => roots.add_parsable_certificates(forestall_setup::read_certificates(path)?),
        None => roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs),
    };
    if roots.is_empty() {
        return Err("no trusted certificate was found; install the system's \
                    ca-certificates, or set `origin_ca` on the route"
            .to_owned());
    }
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder.map_err(|error| error.to_string())?;
    let mut config = builder.with_root_certificates(roots).with_no_client_auth();
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(Arc::new(config))
}
