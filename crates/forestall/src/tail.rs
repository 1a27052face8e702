//! `forestall tail`, which prints a running edge's requests as they end.

use std::fmt::Write as _;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use bytesize::ByteSize;
use forestall_edge::admin::{self, AdminError, LiveRequests, TailFilter};
use serde::Deserialize;

use crate::admin::{AdminFlag, TokenFlag, printable};
use crate::daemon::StopSignals;
use crate::exit::{CommandResult, UsageError};
use crate::messages::{pluralize, print_status, warn};

const RECONNECT_EVERY: Duration = Duration::from_millis(250);

#[derive(Debug, clap::Args)]
pub(crate) struct Tail {
    /// Only this status or class, such as 404 or 5xx; repeatable
    #[arg(long)]
    status: Vec<String>,
    /// Only paths that match this pattern, as in a route, such as '/api/*'; repeatable
    #[arg(long, value_name = "PATTERN")]
    path: Vec<String>,
    /// Only this host, such as shop.example or '*.shop.example'; repeatable
    #[arg(long, value_name = "NAME")]
    host: Vec<String>,
    /// Only this client's address or network; repeatable
    #[arg(long, value_name = "ADDR")]
    client: Vec<String>,
    /// Only this cache outcome: hit, miss, bypass, expired, revalidated, stale, updating or none;
    /// repeatable
    #[arg(long, value_name = "OUTCOME")]
    cache: Vec<String>,
    /// Only requests that needed an origin or storage
    #[arg(long)]
    miss: bool,
    /// Print a JSON object for each request
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    token: TokenFlag,
    #[command(flatten)]
    edge: AdminFlag,
}

/// The part of an edge's line that is printed.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Line {
    /// If this is set, the line is no request.
    dropped: Option<u64>,
    time: String,
    request_id: String,
    client: String,
    method: String,
    host: Option<String>,
    target: String,
    status: u16,
    bytes: u64,
    duration_ms: f64,
    route: Option<String>,
    cache_status: Option<String>,
    miss_reason: Option<String>,
    upstream: Option<String>,
    upstream_status: Option<u16>,
    upstream_tries: u32,
    upstream_time_ms: Option<f64>,
}

impl Tail {
    /// Runs until it is interrupted, or the edge refuses it.
    pub(crate) async fn run(self) -> CommandResult {
        let mut stop = StopSignals::catch()?;
        tokio::select! {
            () = stop.next() => Ok(ExitCode::SUCCESS),
            result = self.watch() => result,
        }
    }

    async fn watch(&self) -> CommandResult {
        let filter = self.filter()?;
        let token = self.token.find()?;
        let address = self.edge.address();
        let mut requests = admin::tail(address, &token, &filter).await?;
        loop {
            print_status(format_args!("forestall: watching the edge at {address}"));
            self.print_all(requests).await?;
            print_status("forestall: lost the edge; its requests are not shown until it is back");
            requests = loop {
                match admin::tail(address, &token, &filter).await {
                    Err(AdminError::Unreachable(..) | AdminError::Unanswered(..)) => {
                        tokio::time::sleep(RECONNECT_EVERY).await;
                    }
                    result => break result?,
                }
            };
        }
    }

    fn filter(&self) -> Result<TailFilter, UsageError> {
        let mut pairs = Vec::new();
        for (name, values) in [
            ("status", &self.status),
            ("path", &self.path),
            ("host", &self.host),
            ("client", &self.client),
            ("cache", &self.cache),
        ] {
            pairs.extend(values.iter().map(|value| (name, value.as_str())));
        }
        if self.miss {
            pairs.push(("miss", "true"));
        }
        TailFilter::new(&pairs).map_err(UsageError)
    }

    async fn print_all(&self, mut requests: LiveRequests) -> anyhow::Result<()> {
        while let Some(text) = requests.next().await {
            let line: Line = serde_json::from_str(&text)?;
            if let Some(count) = line.dropped {
                let count = pluralize(count, "request");
                warn(format_args!("{count} came too fast to be shown; narrow the filter"));
            } else {
                let text = if self.json { text } else { line.describe()? };
                writeln!(io::stdout(), "{}", printable(&text))?;
            }
        }
        Ok(())
    }
}

impl Line {
    fn describe(&self) -> Result<String, std::fmt::Error> {
        let Line { status, duration_ms, client, method, target, request_id, .. } = self;
        let time = self.time.split_once('T').map_or("", |(_, time)| time);
        let outcome = self.cache_status.as_deref().unwrap_or("-");
        let size = ByteSize(self.bytes).to_string();
        let host = self.host.as_deref().unwrap_or_default();
        let mut text = format!(
            "{time} {status} {outcome:<8} {duration_ms:>7.1}ms {size:>9} {client} {method} {host}{target}"
        );
        if let Some(route) = &self.route {
            write!(text, " route=\"{route}\"")?;
        }
        if let Some(reason) = &self.miss_reason {
            write!(text, " why={reason}")?;
        }
        if let Some(upstream) = &self.upstream {
            let status = self.upstream_status.map_or("none".to_owned(), |it| it.to_string());
            let millis = self.upstream_time_ms.unwrap_or_default();
            write!(text, " upstream={upstream} ({status}, {millis:.1}ms)")?;
        }
        if self.upstream_tries > 1 {
            write!(text, " tries={}", self.upstream_tries)?;
        }
        write!(text, " id={request_id}")?;
        Ok(text)
    }
}
