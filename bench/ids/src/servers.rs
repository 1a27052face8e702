//! A publisher of the set `things`, an edge that gates `/things/{id}`, and an origin.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http::Response;
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;

use crate::client::{Client, Protocol};
use crate::process::Process;
use crate::testbed::Testbed;

const TIMEOUT: Duration = Duration::from_secs(900);

pub(crate) struct Server {
    pub(crate) process: Process,
    pub(crate) address: SocketAddr,
    /// Where its metrics are.
    admin: SocketAddr,
}

impl Server {
    /// Returns once the first scan is published.
    pub(crate) async fn publisher(testbed: &Testbed, flags: &[&str]) -> Result<Self> {
        let mut command = Command::new(&testbed.forestall);
        command.args(["ids", "publish", "things", "--listen", "0"]).args(flags);
        command.env("FORESTALL_SOURCE_PASSWORD", "cassandra");
        let mut publisher = Self::start(testbed, command, "forestall: publishing")?;
        publisher.await_metric("publisher_scans_total", 1.0).await?;
        Ok(publisher)
    }

    /// An edge that enforces, with one worker. With a publisher, it returns once it has a claim.
    pub(crate) async fn edge(
        testbed: &Testbed,
        origin: SocketAddr,
        publisher: Option<&Self>,
    ) -> Result<Self> {
        let route = |path| format!("[[site.route]]\npath = '{path}'\norigin = 'http://{origin}'\n");
        let mut text = format!("[[site]]\n{}{}", route("/*"), route("/things/{id}"));
        if let Some(Self { address, .. }) = publisher {
            text += &format!(
                "ids = 'things'\n[ids.things]\nurl = 'http://{address}/sets/things'\nmode = 'enforce'"
            );
        }
        let file = testbed.folder_of(&[("edge.toml", text.as_bytes())])?.join("edge.toml");
        let mut command = Command::new(&testbed.forestall);
        command.args(["serve", "--listen", "0", "--admin", "0", "--workers", "1", "--disk", "0"]);
        command.arg("--config").arg(file);
        let mut edge = Self::start(testbed, command, "forestall: admin")?;
        if publisher.is_some() {
            edge.await_metric("id_claiming", 1.0).await?;
        }
        Ok(edge)
    }

    fn start(testbed: &Testbed, mut command: Command, last_line: &str) -> Result<Self> {
        let folder = testbed.folder()?;
        command.env("XDG_STATE_HOME", &folder).env("FORESTALL_TOKEN", "benchmark");
        let mut process = Process::start(command, testbed.server_core, &folder)?;
        let (address, admin) = process.wait_until(|output| {
            let address = |opening| {
                let line = output.split_inclusive('\n').find(|line| line.starts_with(opening))?;
                line.strip_suffix('\n')?
                    .split_once(" on http://")?
                    .1
                    .split('/')
                    .next()?
                    .parse()
                    .ok()
            };
            address("forestall: ").zip(address(last_line))
        })?;
        Ok(Self { process, address, admin })
    }

    pub(crate) async fn metric(&self, name: &str) -> Result<f64> {
        let answer = Client::connect(self.admin, Protocol::Http1).await?.metrics().await?;
        let opening = format!("forestall_{name}{{set=\"things\"}} ");
        let mut lines = str::from_utf8(answer.inner.body())?.lines();
        let value = lines.find_map(|line| line.strip_prefix(&opening)?.parse().ok());
        value.with_context(|| format!("/metrics has no {name}"))
    }

    pub(crate) async fn await_metric(&mut self, name: &str, least: f64) -> Result<()> {
        let start = Instant::now();
        loop {
            // This says why, if it has ended.
            self.process.wait_until(|_| Some(()))?;
            if self.metric(name).await.is_ok_and(|value| value >= least) {
                return Ok(());
            }
            ensure!(start.elapsed() < TIMEOUT, "{name} did not reach {least}");
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
}

/// Serves what `answer` makes of each path, on this thread.
pub(crate) async fn origin<F>(
    answer: impl Fn(String) -> F + Clone + Send + 'static,
) -> Result<SocketAddr>
where
    F: Future<Output = Response<Bytes>> + Send + 'static,
{
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let (answer, _) = (answer.clone(), stream.set_nodelay(true));
            let service = service_fn(move |request: http::Request<_>| {
                let response = answer(request.uri().path().to_owned());
                async { Ok::<_, Infallible>(response.await.map(Full::new)) }
            });
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        }
    });
    Ok(address)
}
