//! The kinds of request that are measured, and the servers that are set up to answer each.
//!
//! A row is only as good as its claim, so every server's answer is checked whole before and after
//! a run, and so is the origin's own count of what reached it.

use std::net::SocketAddr;
use std::process::Command;

use anyhow::{Context, ensure};
use clap::ValueEnum;

use crate::client::{Answer, Client, Protocol};
use crate::driver::Exchange;
use crate::edge::Edge;
use crate::load::{Expected, Load, browser_request};
use crate::nginx::{LARGE_BYTES, NOT_FOUND, Nginx, SMALL_BYTES};
use crate::testbed::{Testbed, noise};
use crate::tls::Certificate;

/// Enough different paths that remembering the last few does not pass for a filter.
const UNKNOWN_PATHS: usize = 10_000;

#[derive(clap::Args)]
pub(crate) struct Choice {
    /// The rows to measure, separated by commas [default: all that apply]
    #[arg(long, value_delimiter = ',')]
    rows: Vec<Row>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Row {
    #[value(name = "hit-1k")]
    SmallHit,
    #[value(name = "hit-100k")]
    LargeHit,
    #[value(name = "404")]
    Filtered,
    #[value(name = "pass")]
    PassThrough,
    #[value(name = "hit-h2")]
    Http2Hit,
    #[value(name = "hit-tls")]
    TlsHit,
    #[value(name = "hit-h2-tls")]
    TlsHttp2Hit,
}

/// What a row asks for, and what it claims to get.
pub(crate) struct Case {
    pub(crate) row: Row,
    pub(crate) title: &'static str,
    /// The most CPU that the edge may take, as a ratio to nginx's.
    pub(crate) target: f64,
    certificate: Option<Certificate>,
    protocol: Protocol,
    paths: Vec<String>,
    body: Vec<u8>,
    source: Source,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    Cache,
    Filter,
    Origin,
}

impl Choice {
    pub(crate) fn cases(&self, testbed: &Testbed) -> anyhow::Result<Vec<Case>> {
        let rows = if self.rows.is_empty() { Row::value_variants() } else { &self.rows };
        rows.iter().map(|row| row.case(testbed)).collect()
    }

    /// Those on HTTP/1.1 without TLS.
    pub(crate) fn plain_cases(&self, testbed: &Testbed) -> anyhow::Result<Vec<Case>> {
        let rows = if self.rows.is_empty() { &Row::PLAIN[..] } else { &self.rows };
        ensure!(rows.iter().all(|row| row.is_plain()), "this takes no row with TLS or HTTP/2");
        rows.iter().map(|row| row.case(testbed)).collect()
    }
}

impl Row {
    const PLAIN: [Row; 4] = [Row::SmallHit, Row::LargeHit, Row::Filtered, Row::PassThrough];

    pub(crate) fn is_plain(self) -> bool {
        Row::PLAIN.contains(&self)
    }

    pub(crate) fn name(self) -> anyhow::Result<String> {
        Ok(self.to_possible_value().context("every row has a name")?.get_name().to_owned())
    }

    fn case(self, testbed: &Testbed) -> anyhow::Result<Case> {
        let file = |title, target, path: &str, bytes, source| Case {
            row: self,
            title,
            target,
            certificate: None,
            protocol: Protocol::Http1,
            paths: vec![path.to_owned()],
            body: noise(bytes),
            source,
        };
        let small_hit = |title, target| file(title, target, "/hit/1k", SMALL_BYTES, Source::Cache);
        Ok(match self {
            Self::SmallHit => small_hit("1 KB hit", 0.85),
            Self::LargeHit => file("100 KB hit", 1.0, "/hit/100k", LARGE_BYTES, Source::Cache),
            Self::PassThrough => file("Pass-through", 1.2, "/pass/1k", SMALL_BYTES, Source::Origin),
            Self::Filtered => Case {
                paths: (0..UNKNOWN_PATHS).map(|n| format!("/blog/{n}/wp-login.php")).collect(),
                body: NOT_FOUND.into(),
                source: Source::Filter,
                ..small_hit("Filtered 404", 1.0)
            },
            Self::Http2Hit => {
                Case { protocol: Protocol::Http2, ..small_hit("1 KB hit, HTTP/2", 0.75) }
            }
            Self::TlsHit => Case {
                certificate: Some(Certificate::new(testbed)?),
                ..small_hit("1 KB hit, TLS", 0.95)
            },
            Self::TlsHttp2Hit => Case {
                protocol: Protocol::Http2,
                certificate: Some(Certificate::new(testbed)?),
                ..small_hit("1 KB hit, HTTP/2 over TLS", 0.75)
            },
        })
    }
}

impl Case {
    pub(crate) fn load(&self, testbed: &Testbed) -> anyhow::Result<Load> {
        let expected = Expected { status: self.status(), body_bytes: self.body.len() };
        let load = Load::browser(testbed, self.protocol, &self.paths, expected)?;
        Ok(if self.certificate.is_some() { load.over_tls() } else { load })
    }

    /// The same requests, round and round, for our own driver.
    pub(crate) fn exchanges(&self) -> impl Iterator<Item = Exchange<'_>> {
        self.paths.iter().cycle().map(|path| Exchange::new(path, self.status(), &self.body))
    }

    /// The edge that `command` starts, with its cache filled.
    pub(crate) async fn edge(
        &self,
        command: Command,
        testbed: &Testbed,
        origin: &Nginx,
    ) -> anyhow::Result<Edge> {
        let edge = if let Some(certificate) = &self.certificate {
            Edge::secure_proxy(command, testbed, origin.address, certificate)?
        } else if self.source == Source::Filter {
            let site = testbed.folder_of(&[("index.html", b"Home"), ("404.html", &self.body)])?;
            Edge::site_from(command, testbed, &site, &[]).await?
        } else {
            Edge::proxy_from(command, testbed, origin.address, &[])?
        };
        self.fill(edge.address).await?;
        Ok(edge)
    }

    /// nginx, with its cache filled.
    pub(crate) async fn nginx(&self, testbed: &Testbed, origin: &Nginx) -> anyhow::Result<Nginx> {
        let certificate = self.certificate.as_ref();
        let nginx = Nginx::for_rows(testbed, origin.address, self.protocol, certificate)?;
        self.fill(nginx.address).await?;
        Ok(nginx)
    }

    pub(crate) async fn fill(&self, address: SocketAddr) -> anyhow::Result<()> {
        self.ask(address).await?;
        self.ask(address).await.map(drop)
    }

    /// Checks that the edge answers in the way that the row claims. Returns how many 404s its
    /// filter has made.
    pub(crate) async fn check_edge(&self, edge: &Edge) -> anyhow::Result<u64> {
        let cache_status = match self.source {
            Source::Cache => "hit",
            Source::Filter => "detail=path-filter",
            Source::Origin => "fwd",
        };
        self.ask(edge.address).await?.expect_cache_status(cache_status)?;
        edge.counter("forestall_filter_rejections_total").await
    }

    pub(crate) fn check_filtered(&self, filtered: u64, requests: u64) -> anyhow::Result<()> {
        // A few paths may be false positives.
        let as_claimed = self.source != Source::Filter || filtered >= requests - requests / 1000;
        ensure!(as_claimed, "the filter made only {filtered} of {requests} 404s");
        Ok(())
    }

    pub(crate) fn check_forwarded(&self, forwarded: u64, requests: u64) -> anyhow::Result<()> {
        let as_claimed = match self.source {
            Source::Origin => forwarded >= requests,
            Source::Cache | Source::Filter => forwarded == 0,
        };
        ensure!(as_claimed, "{forwarded} of {requests} requests reached the origin");
        Ok(())
    }

    /// Asks once as the load does, and checks the status and every byte.
    pub(crate) async fn ask(&self, address: SocketAddr) -> anyhow::Result<Answer> {
        let (protocol, path) = (self.protocol, &self.paths[0]);
        let answer = match &self.certificate {
            Some(certificate) => certificate.ask(address, protocol, path)?,
            None => Client::connect(address, protocol).await?.send(browser_request(path)?).await?,
        };
        answer.expect_status(self.status())?.expect_body(&self.body)?;
        Ok(answer)
    }

    fn status(&self) -> u16 {
        if self.source == Source::Filter { 404 } else { 200 }
    }
}
