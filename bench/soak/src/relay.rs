//! Passes TCP connections on to a server, and fails when it is told to.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use crate::clock;
use crate::faults::{Faults, Part};

/// A server that takes this long has failed by itself, as it may on a busy machine.
const SLOW: Duration = Duration::from_millis(400);
/// A read this long ends in a file's bytes, and not in a head or in `live.json`.
const FILE_BYTES_MIN: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Trouble {
    Closes,
    Hangs,
    CutsBodies,
    DamagesBodies,
}

pub(crate) struct Relay {
    pub(crate) address: SocketAddr,
    /// `None` while there is no server.
    pub(crate) server: Mutex<Option<SocketAddr>>,
    pub(crate) trouble: watch::Sender<Option<Trouble>>,
    /// Where a slow answer is recorded, and as a fault of what.
    blames: Option<(Arc<Faults>, Part)>,
}

impl Relay {
    pub(crate) async fn start(
        server: Option<SocketAddr>,
        blames: Option<(Arc<Faults>, Part)>,
    ) -> io::Result<Arc<Relay>> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let (address, server) = (listener.local_addr()?, Mutex::new(server));
        let relay = Arc::new(Relay { address, server, trouble: Default::default(), blames });
        let shared = Arc::clone(&relay);
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(Arc::clone(&shared).pass(client));
            }
        });
        Ok(relay)
    }

    async fn pass(self: Arc<Self>, mut client: TcpStream) -> io::Result<()> {
        let Some(server) = *self.server.lock() else { return Ok(()) };
        let mut server = TcpStream::connect(server).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let (mut up, mut down) = (vec![0; 1 << 16], vec![0; 1 << 16]);
        let (mut troubles, mut waiting) = (self.trouble.subscribe(), None);
        loop {
            let (is_answer, count) = tokio::select! {
                count = client.read(&mut up) => (false, count?),
                count = server.read(&mut down) => (true, count?),
            };
            // Dropped at the answer, or when the client gives up.
            waiting = (!is_answer).then(|| waiting.take().unwrap_or_else(|| Wait::begin(&self)));
            let trouble = troubles.wait_for(|trouble| *trouble != Some(Trouble::Hangs)).await;
            let trouble = trouble.map(|trouble| *trouble).map_err(io::Error::other)?;
            match (trouble, is_answer && count >= FILE_BYTES_MIN) {
                _ if count == 0 => return Ok(()),
                (Some(Trouble::Closes), _) => return Ok(()),
                (Some(Trouble::CutsBodies), true) => {
                    return client.write_all(&down[..count / 2]).await;
                }
                (Some(Trouble::DamagesBodies), true) => down[count - 100] ^= 0x10,
                _ => {}
            }
            match is_answer {
                true => client.write_all(&down[..count]).await?,
                false => server.write_all(&up[..count]).await?,
            }
        }
    }
}

/// A wait for the server, which counts as a fault if it is long.
struct Wait<'a>(&'a Relay, Instant, clock::Time);

impl Wait<'_> {
    fn begin(relay: &Relay) -> Wait<'_> {
        Wait(relay, Instant::now(), clock::now())
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        if let Some((faults, part)) = self.0.blames.as_ref().filter(|_| self.1.elapsed() >= SLOW) {
            faults.record(*part, self.2..clock::now());
        }
    }
}
