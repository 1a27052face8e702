//! The API behind the mix: hyper, and one prepared statement on PostgreSQL for each request.
//!
//! No application does less. One on a framework would make the id filter look far better.

use std::net::SocketAddr;
use std::process::Command;
use std::sync::Arc;

use anyhow::Context;
use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{Request, Response};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use nix::sched::sched_setaffinity;
use nix::unistd::Pid;
use tokio::net::TcpListener;
use tokio_postgres::{Client, NoTls, Statement};

use crate::process::Process;
use crate::testbed::Testbed;

/// The ids below this exist.
pub(super) const PRODUCTS: usize = 100_000;
pub(super) const NO_SUCH_PRODUCT: &str = r#"{"error":"not found"}"#;

/// The running API.
pub(super) struct Api {
    pub(super) address: SocketAddr,
    /// Its own process, and the database's that serves it.
    pub(super) pids: [Pid; 2],
    _process: Process,
}

/// The server that `scripts/with-postgres` has started.
pub(super) struct Database {
    pub(super) url: String,
    pub(super) password: String,
}

impl Database {
    pub(super) fn find() -> anyhow::Result<Self> {
        let read = |name| std::env::var(name).context("run this under scripts/with-postgres");
        let url = format!("postgres://postgres@127.0.0.1:{}/postgres", read("TEST_POSTGRES_PORT")?);
        Ok(Self { url, password: read("TEST_POSTGRES_PASSWORD")? })
    }

    async fn connect(&self) -> anyhow::Result<Client> {
        let mut config: tokio_postgres::Config = self.url.parse()?;
        let (client, connection) = config.password(&self.password).connect(NoTls).await?;
        tokio::spawn(connection);
        Ok(client)
    }
}

impl Api {
    /// Fills the table, and starts this program again to serve it.
    pub(super) async fn start(testbed: &Testbed, database: &Database) -> anyhow::Result<Self> {
        let client = database.connect().await?;
        client.batch_execute("CREATE TABLE products (id bigint PRIMARY KEY, body text)").await?;
        let bodies: Vec<_> = (0..PRODUCTS).map(product).collect();
        let fill = "INSERT INTO products SELECT n - 1, body \
                    FROM unnest($1::text[]) WITH ORDINALITY AS given (body, n)";
        client.execute(fill, &[&bodies]).await?;
        client.batch_execute("VACUUM ANALYZE products").await?;

        let mut command = Command::new(std::env::current_exe()?);
        command.arg("mix-api");
        let mut process = Process::start(command, testbed.load_core, &testbed.folder()?)?;
        let (address, backend) = process.wait_until(|output| {
            let (address, backend) = output.strip_suffix('\n')?.split_once(' ')?;
            Some((address.parse().ok()?, Pid::from_raw(backend.parse().ok()?)))
        })?;
        sched_setaffinity(backend, &testbed.load_core)?;
        Ok(Self { address, pids: [process.pid(), backend], _process: process })
    }
}

/// Prints its address and its database process, and serves until it is stopped.
pub(crate) async fn serve() -> anyhow::Result<()> {
    let client = Database::find()?.connect().await?;
    let backend: i32 = client.query_one("SELECT pg_backend_pid()", &[]).await?.get(0);
    let statement = client.prepare("SELECT body FROM products WHERE id = $1").await?;
    let shared = Arc::new((client, statement));
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("{} {backend}", listener.local_addr()?);
    loop {
        let (stream, _) = listener.accept().await?;
        let shared = Arc::clone(&shared);
        stream.set_nodelay(true)?;
        let service = service_fn(move |request| respond(Arc::clone(&shared), request));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

async fn respond(
    database: Arc<(Client, Statement)>,
    request: Request<Incoming>,
) -> anyhow::Result<Response<Full<Bytes>>> {
    let id: i64 = request.uri().path().trim_start_matches("/api/products/").parse()?;
    let (status, lifetime, body) = match database.0.query_opt(&database.1, &[&id]).await? {
        Some(row) => (200, "public, max-age=3600", Bytes::from(row.get::<_, String>(0))),
        // A cached 404 would hide a product that is made a moment later.
        None => (404, "no-store", Bytes::from(NO_SUCH_PRODUCT)),
    };
    let head = Response::builder().status(status).header(CONTENT_TYPE, "application/json");
    Ok(head.header(CACHE_CONTROL, lifetime).body(Full::new(body))?)
}

/// Too short for any server to compress.
pub(super) fn product(id: usize) -> String {
    format!(r#"{{"id":{id},"name":"Product {id}","cents":{},"stock":{}}}"#, id * 7 % 9973, id % 40)
}
