//! The driver's non-blocking connections, with or without TLS.

use std::io::{ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::bail;
use mio::net::TcpStream;
use mio::{Interest, Poll, Token};
use rustls::{ClientConfig, ClientConnection};

use super::RESPONSE_TIMEOUT;

pub(super) struct Stream {
    socket: TcpStream,
    tls: Option<Box<ClientConnection>>,
}

impl Stream {
    /// Blocks until it is connected, and until any TLS handshake is over.
    pub(super) fn connect(
        address: SocketAddr,
        config: Option<Arc<ClientConfig>>,
        poll: &Poll,
        token: Token,
    ) -> anyhow::Result<Self> {
        let mut socket = std::net::TcpStream::connect(address)?;
        socket.set_nodelay(true)?;
        let mut tls = None;
        if let Some(config) = config {
            let mut connection = ClientConnection::new(config, address.ip().into())?;
            socket.set_read_timeout(Some(RESPONSE_TIMEOUT))?;
            while connection.is_handshaking() {
                connection.complete_io(&mut socket)?;
            }
            tls = Some(Box::new(connection));
        }
        socket.set_nonblocking(true)?;
        let mut socket = TcpStream::from_std(socket);
        poll.registry().register(&mut socket, token, Interest::READABLE)?;
        Ok(Self { socket, tls })
    }

    /// Requests are small and few are in flight, so a full socket buffer is an error.
    pub(super) fn write_all(&mut self, bytes: &[u8]) -> std::io::Result<()> {
        match &mut self.tls {
            Some(tls) => rustls::Stream::new(&mut **tls, &mut self.socket).write_all(bytes),
            None => self.socket.write_all(bytes),
        }
    }

    /// How many bytes were read, or `None` if there are none yet.
    pub(super) fn read(&mut self, buffer: &mut [u8]) -> anyhow::Result<Option<usize>> {
        let result = match &mut self.tls {
            Some(tls) => rustls::Stream::new(&mut **tls, &mut self.socket).read(buffer),
            None => self.socket.read(buffer),
        };
        match result {
            Ok(0) => bail!("the server closed a connection"),
            Ok(count) => Ok(Some(count)),
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
            Err(error) => Err(error.into()),
        }
    }
}
