//! The edge's CPU per request, as a ratio to a tuned nginx's.
//!
//! A row is only as good as its claim, so every run is checked: one whole response before and
//! after, the load's totals, and the origin's own count of what reached it.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use clap::ValueEnum;

use crate::client::{Answer, Client, Protocol};
use crate::edge::Edge;
use crate::load::{Expected, Load, browser_request};
use crate::nginx::{LARGE_BYTES, NOT_FOUND, Nginx, SMALL_BYTES};
use crate::pairs::{Comparison, Run, Schedule, Side};
use crate::perf::{self, Unwind};
use crate::testbed::{Testbed, noise};
use crate::tls::Certificate;
use crate::verdicts::Verdicts;

/// Enough different paths that remembering the last few does not pass for a filter.
const UNKNOWN_PATHS: usize = 10_000;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The rows to measure, separated by commas [default: all]
    #[arg(long, value_delimiter = ',')]
    rows: Vec<Row>,
    #[command(flatten)]
    schedule: Schedule,
    /// Record the edge with perf in one more run; with several rows, to FILE.ROW
    #[arg(long, value_name = "FILE")]
    perf: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Row {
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
struct Case {
    title: &'static str,
    target: f64,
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

pub(crate) async fn run(
    testbed: &Testbed,
    options: &Options,
    verdicts: &mut Verdicts,
) -> anyhow::Result<()> {
    let rows = if options.rows.is_empty() { Row::value_variants() } else { &options.rows };
    let origin = Nginx::origin(testbed)?;
    let mut table = Vec::new();
    for row in rows {
        let case = row.case(testbed)?;
        let name = row.to_possible_value().context("every row has a name")?;
        let recording = options.perf.clone().map(|file| match rows {
            [_] => file,
            _ => file.with_added_extension(name.get_name()),
        });
        eprintln!("{}: Forestall / nginx", case.title);
        let comparison = case.compare(testbed, &origin, &options.schedule, recording.as_deref());
        let comparison = comparison.await.context(case.title)?;
        let verdict = verdicts.at_most(case.title, comparison.ratio, case.target);
        table.push(format!("| {} | {} | {verdict} |", case.title, comparison.cells()));
    }
    let Schedule { pairs, seconds } = options.schedule;
    println!("Server CPU per request: the median of {pairs} alternating pairs of {seconds} s.\n");
    println!("| Row | Forestall, µs | nginx, µs | Ratio | Range | Target |");
    println!("|---|--:|--:|--:|--:|---|\n{}", table.join("\n"));
    Ok(())
}

impl Row {
    fn case(self, testbed: &Testbed) -> anyhow::Result<Case> {
        let file = |title, target, path: &str, bytes, source| Case {
            title,
            target,
            certificate: None,
            protocol: Protocol::Http1,
            paths: vec![path.to_owned()],
            body: noise(bytes),
            source,
        };
        Ok(match self {
            Self::SmallHit => file("1 KB hit", 0.95, "/hit/1k", SMALL_BYTES, Source::Cache),
            Self::LargeHit => file("100 KB hit", 1.10, "/hit/100k", LARGE_BYTES, Source::Cache),
            Self::PassThrough => {
                file("Pass-through", 1.40, "/pass/1k", SMALL_BYTES, Source::Origin)
            }
            Self::Http2Hit => Case {
                title: "1 KB hit, HTTP/2",
                target: 0.75,
                protocol: Protocol::Http2,
                ..Self::SmallHit.case(testbed)?
            },
            Self::TlsHit => Case {
                title: "1 KB hit, TLS",
                certificate: Some(Certificate::new(testbed)?),
                ..Self::SmallHit.case(testbed)?
            },
            Self::TlsHttp2Hit => Case {
                title: "1 KB hit, HTTP/2 over TLS",
                certificate: Some(Certificate::new(testbed)?),
                ..Self::Http2Hit.case(testbed)?
            },
            Self::Filtered => Case {
                title: "Filtered 404",
                target: 1.05,
                certificate: None,
                protocol: Protocol::Http1,
                paths: (0..UNKNOWN_PATHS).map(|n| format!("/blog/{n}/wp-login.php")).collect(),
                body: NOT_FOUND.into(),
                source: Source::Filter,
            },
        })
    }
}

impl Case {
    async fn compare(
        &self,
        testbed: &Testbed,
        origin: &Nginx,
        schedule: &Schedule,
        recording: Option<&Path>,
    ) -> anyhow::Result<Comparison> {
        let expected = Expected { status: self.status(), body_bytes: self.body.len() };
        let load = Load::browser(testbed, self.protocol, &self.paths, expected)?;
        let certificate = self.certificate.as_ref();
        let load = if certificate.is_some() { load.over_tls() } else { load };
        let nginx = Nginx::contender(testbed, origin.address, self.protocol, certificate)?;
        let edge = if let Some(certificate) = certificate {
            Edge::secure_proxy(testbed, origin.address, certificate)?
        } else if self.source == Source::Filter {
            let site = testbed.folder_of(&[("index.html", b"Home"), ("404.html", &self.body)])?;
            Edge::site(testbed, &site, &[]).await?
        } else {
            Edge::proxy(testbed, origin.address, &[])?
        };
        // Fill each cache, and then let each server grow its pools and buffers.
        for address in [edge.address, nginx.address] {
            self.ask(address).await?;
            self.ask(address).await?;
            load.run(address, 1)?;
        }

        let comparison = Comparison::measure(schedule.pairs, async |side| {
            let asked_before = origin.requests().await?;
            let run = match side {
                Side::Subject => self.run_edge(&edge, &load, schedule.seconds).await?,
                Side::Reference => self.run_nginx(&nginx, &load, schedule.seconds).await?,
            };
            let forwarded = origin.requests().await? - asked_before - 1;
            let as_claimed = match self.source {
                Source::Origin => forwarded >= run.requests,
                Source::Cache | Source::Filter => forwarded == 0,
            };
            ensure!(as_claimed, "{forwarded} of {} requests reached the origin", run.requests);
            Ok(run)
        })
        .await?;

        if let Some(file) = recording {
            perf::record(testbed, &edge, &load, schedule.seconds, Unwind::FramePointers, file)?;
            eprintln!("  to read the profile: perf report --no-children -i {}", file.display());
        }
        Ok(comparison)
    }

    async fn run_edge(&self, edge: &Edge, load: &Load, seconds: u32) -> anyhow::Result<Run> {
        let cache_status = match self.source {
            Source::Cache => "hit",
            Source::Filter => "detail=path-filter",
            Source::Origin => "fwd",
        };
        let rejections = async || match self.source {
            Source::Filter => edge.counter("forestall_filter_rejections_total").await.map(Some),
            Source::Cache | Source::Origin => Ok(None),
        };
        self.ask(edge.address).await?.expect_cache_status(cache_status)?;
        let rejections_before = rejections().await?;
        let run = Run::measure(load, edge.address, edge.process.pid(), seconds)?;
        if let Some((before, after)) = rejections_before.zip(rejections().await?) {
            // A few paths may be false positives.
            let (rejected, all) = (after - before, run.requests);
            ensure!(rejected >= all - all / 1000, "the filter made only {rejected} of {all} 404s");
        }
        self.ask(edge.address).await?.expect_cache_status(cache_status)?;
        Ok(run)
    }

    async fn run_nginx(&self, nginx: &Nginx, load: &Load, seconds: u32) -> anyhow::Result<Run> {
        self.ask(nginx.address).await?;
        let run = Run::measure(load, nginx.address, nginx.worker, seconds)?;
        self.ask(nginx.address).await?;
        Ok(run)
    }

    /// Asks once as the load does, and checks the status and every byte.
    async fn ask(&self, address: SocketAddr) -> anyhow::Result<Answer> {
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
