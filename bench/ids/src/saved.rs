//! An API on Cassandra is asked for many absent ids and one present, with and without a filter.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use anyhow::{Context, Result};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::{Response, StatusCode};
use scylla::client::session::Session;
use scylla::client::session_builder::SessionBuilder;
use scylla::statement::batch::{Batch, BatchType};
use uuid::Uuid;

use crate::client::{Client, Protocol};
use crate::servers::{Server, origin};
use crate::testbed::Testbed;
use crate::verdicts::Verdicts;

const BATCH_ROWS: usize = 100;
/// `None` is the publisher's default.
const RATES: [Option<&str>; 3] = [Some("0.03"), Some("0.01"), None];
const REACHING_PERCENT_MAX: f64 = 0.2;

#[derive(clap::Args)]
pub(crate) struct Saved {
    /// Rows in the table
    #[arg(long, default_value_t = 620_000)]
    rows: usize,
    /// Absent ids to ask for
    #[arg(long, default_value_t = 50_000)]
    absent: usize,
    /// The table is full already, from an earlier run with as many rows
    #[arg(long)]
    filled: bool,
    /// Only fill the table
    #[arg(long, conflicts_with = "filled")]
    fill: bool,
}

impl Saved {
    pub(crate) async fn run(self, testbed: &Testbed) -> Result<()> {
        let port = std::env::var("TEST_CASSANDRA_PORT")
            .context("run this under scripts/with-cassandra")?;
        let node = format!("127.0.0.1:{port}");
        let session = SessionBuilder::new().known_node(&node).user("cassandra", "cassandra");
        let session = Arc::new(session.build().await?);
        let mut random = fastrand::Rng::with_seed(1);
        let ids: Vec<_> =
            (0..self.rows + self.absent).map(|_| Uuid::from_u128(random.u128(..))).collect();
        let (present, absent) = ids.split_at(self.rows);
        if !self.filled {
            fill(&session, present).await?;
        }
        if self.fill {
            return Ok(());
        }
        let (api, requests) = api(session).await?;
        let ask_all = async |edge: &Server| {
            let mut client = Client::connect(edge.address, Protocol::Http1).await?;
            let (before, start) = (requests.load(Relaxed), Instant::now());
            for (id, status) in absent.iter().map(|id| (id, 404)).chain([(&present[0], 200)]) {
                client.get(&format!("/things/{id}")).await?.expect_status(status)?;
            }
            anyhow::Ok((requests.load(Relaxed) - before, start.elapsed().as_secs_f64()))
        };

        let mut verdicts = Verdicts::default();
        println!(
            "| Rate | First start, s | Scan, s | File, bytes | Reached the API | Saved | Run, s | Target |"
        );
        println!("|---|---|---|---|---|---|---|---|");
        for rate in RATES {
            let source = format!("cassandra://cassandra@{node}/shop");
            let flags =
                ["--source", &source, "--table", "things", "--column", "id", "--key", "uuid"];
            let flags: Vec<_> = flags
                .into_iter()
                .chain(["--staleness", "10m"])
                .chain(rate.into_iter().flat_map(|rate| ["--rate", rate]))
                .collect();
            let start = Instant::now();
            let publisher = Server::publisher(testbed, &flags).await?;
            let (first, scan) =
                (start.elapsed().as_secs_f64(), publisher.metric("publisher_scan_seconds").await?);
            anyhow::ensure!(
                publisher.metric("publisher_rows").await? == self.rows as f64,
                "rows are missing"
            );
            let bytes = publisher.metric("publisher_snapshot_bytes").await?;
            let (reached, seconds) =
                ask_all(&Server::edge(testbed, api, Some(&publisher)).await?).await?;
            let percent = 100.0 * reached as f64 / (self.absent + 1) as f64;
            let target = match rate {
                Some(_) => String::new(),
                None => {
                    verdicts.at_most("percent that reach the API", percent, REACHING_PERCENT_MAX)
                }
            };
            let (rate, saved) = (rate.unwrap_or("default"), 100.0 - percent);
            println!(
                "| {rate} | {first:.1} | {scan:.1} | {bytes} | {reached} | {saved:.2}% | {seconds:.1} | {target} |"
            );
        }
        // Last, so that Cassandra is at its warmest.
        let (reached, seconds) = ask_all(&Server::edge(testbed, api, None).await?).await?;
        println!("| no filter | | | | {reached} | 0% | {seconds:.1} | |");
        verdicts.finish()
    }
}

async fn fill(session: &Session, ids: &[Uuid]) -> Result<()> {
    eprintln!("writing {} rows", ids.len());
    for cql in [
        "CREATE KEYSPACE shop WITH replication = {'class': 'SimpleStrategy', 'replication_factor': 1}",
        "CREATE TABLE shop.things (id uuid PRIMARY KEY, name text)",
    ] {
        session.query_unpaged(cql, ()).await?;
    }
    let insert = &session.prepare("INSERT INTO shop.things (id, name) VALUES (?, 'thing')").await?;
    let write = |ids: &[Uuid]| {
        let mut batch = Batch::new(BatchType::Unlogged);
        ids.iter().for_each(|_| batch.append_statement(insert.clone()));
        let rows: Vec<_> = ids.iter().map(|&id| (id,)).collect();
        async move { session.batch(&batch, rows).await.map(drop) }
    };
    Ok(stream::iter(ids.chunks(BATCH_ROWS)).map(write).buffer_unordered(4).try_collect().await?)
}

/// An API that reads one row for each request, and how many it has had.
async fn api(session: Arc<Session>) -> Result<(SocketAddr, Arc<AtomicU64>)> {
    let select = session.prepare("SELECT name FROM shop.things WHERE id = ?").await?;
    let requests = Arc::<AtomicU64>::default();
    let counter = Arc::clone(&requests);
    let answer = move |path: String| {
        counter.fetch_add(1, Relaxed);
        let (session, select) = (Arc::clone(&session), select.clone());
        let read = async move {
            let id: Uuid = path.trim_start_matches("/things/").parse()?;
            let rows = session.execute_unpaged(&select, (id,)).await?.into_rows_result()?;
            anyhow::Ok(if rows.rows_num() > 0 { StatusCode::OK } else { StatusCode::NOT_FOUND })
        };
        async {
            let mut response = Response::new(Bytes::new());
            *response.status_mut() = read.await.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
            response
        }
    };
    Ok((origin(answer).await?, requests))
}
