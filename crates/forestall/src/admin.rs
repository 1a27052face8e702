//! `forestall explain` and `forestall purge`, which talk to a running edge.

use std::io::{self, Write};
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::process::ExitCode;

use forestall_edge::admin::{self, Confirmations, PurgeOrder, Purged, Question, Token};
use forestall_edge::config::{Address, Timeout};

use crate::exit::CommandResult;

#[derive(Debug, clap::Args)]
pub(crate) struct Explain {
    /// A whole URL, or a path on the edge's own address
    url: String,
    /// A request header, as "Name: value"; repeatable
    #[arg(short = 'H', long = "header", value_name = "HEADER")]
    headers: Vec<String>,
    /// The request's method [default: GET]
    #[arg(short = 'X', long)]
    method: Option<String>,
    /// The client's address [default: 127.0.0.1]
    #[arg(long, value_name = "ADDR")]
    client: Option<IpAddr>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    edge: AdminFlag,
}

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("what").required(true).multiple(true))]
pub(crate) struct Purge {
    /// Every variant of this URL; a bare path is purged on every host; repeatable
    #[arg(long, group = "what")]
    url: Vec<String>,
    /// Every URL that begins so; a bare path is purged on every host; repeatable
    #[arg(long, group = "what", value_name = "URL")]
    prefix: Vec<String>,
    /// Every response with this tag in Surrogate-Key or Cache-Tag; repeatable
    #[arg(long, group = "what")]
    tag: Vec<String>,
    /// Everything
    #[arg(long, group = "what", conflicts_with_all = ["url", "prefix", "tag"])]
    all: bool,
    /// Mark responses as stale, and do not remove them
    #[arg(long)]
    soft: bool,
    /// Take names as they are, even if they look like patterns, lists or URLs
    #[arg(long)]
    literal: bool,
    /// Wait so long, or 10s, for every edge of the fleet, and name any that do not confirm
    #[arg(long, value_name = "DURATION", num_args = 0..=1, default_missing_value = "10s")]
    wait: Option<Timeout>,
    /// Purge this edge alone, and not the rest of its fleet
    #[arg(long, conflicts_with = "wait")]
    local: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    token: TokenFlag,
    #[command(flatten)]
    edge: AdminFlag,
}

#[derive(Debug, clap::Args)]
pub(crate) struct AdminFlag {
    /// The edge's admin port [default: 127.0.0.1:8790]
    #[arg(long, value_name = "ADDR")]
    admin: Option<Address>,
}

#[derive(Debug, clap::Args)]
pub(crate) struct TokenFlag {
    /// Read the admin port's token from this file, not from FORESTALL_TOKEN
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
}

impl TokenFlag {
    pub(crate) fn find(&self) -> anyhow::Result<Token> {
        Token::find(self.token_file.as_deref()).map_err(anyhow::Error::msg)
    }
}

impl AdminFlag {
    pub(crate) fn address(&self) -> SocketAddr {
        self.admin.map_or(admin::DEFAULT_ADDRESS, |address| address.0)
    }
}

impl Explain {
    pub(crate) async fn run(self) -> CommandResult {
        let question = Question {
            client: self.client,
            url: self.url,
            method: self.method,
            headers: self.headers,
        };
        let explanation = admin::explain(self.edge.address(), &question).await?;
        let mut output = io::stdout().lock();
        if self.json {
            writeln!(output, "{}", serde_json::to_string_pretty(&explanation)?)?;
            return Ok(ExitCode::SUCCESS);
        }
        for step in &explanation.steps {
            writeln!(output, "{:<12} {}", step.name, printable(&step.text))?;
        }
        let gap = if explanation.steps.is_empty() { "" } else { "\n" };
        writeln!(output, "{gap}{}", printable(&explanation.verdict))?;
        Ok(ExitCode::SUCCESS)
    }
}

impl Purge {
    pub(crate) async fn run(self) -> CommandResult {
        let token = self.token.find()?;
        let Purge { url: urls, prefix: prefixes, tag: tags, all, soft, literal, local, .. } = self;
        let wait = self.wait.map(|wait| humantime::format_duration(wait.0).to_string());
        let order = PurgeOrder { urls, prefixes, tags, all, soft, literal, local, wait };
        let purged = admin::purge(self.edge.address(), &token, &order).await?;
        let text = if self.json {
            serde_json::to_string_pretty(&purged)?
        } else {
            describe(&purged, soft)
        };
        writeln!(io::stdout(), "{text}")?;
        if let Some(warning) = &purged.warning {
            writeln!(io::stderr(), "forestall: {}", printable(warning))?;
        }
        match purged.edges {
            Some(Confirmations { silent, .. }) if !silent.is_empty() => anyhow::bail!(
                "no answer from {}; each will catch up, and keeps to `max_lag` until then",
                printable(&silent.join(", "))
            ),
            _ => Ok(ExitCode::SUCCESS),
        }
    }
}

fn describe(purged: &Purged, is_soft: bool) -> String {
    let done = if is_soft { "marked as stale" } else { "purged" };
    match &purged.edges {
        Some(Confirmations { confirmed, silent }) => {
            format!("{done} on {} of {} edges", confirmed.len(), confirmed.len() + silent.len())
        }
        None if purged.published => format!("{done}, and sent to the fleet"),
        None => done.to_owned(),
    }
}

/// The name of a file or an edge may hold anything, and must not drive the terminal.
pub(crate) fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}
