//! `forestall ids announce`, `done`, `tickets` and `confirm`: a writer, for scripts.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Error, Result};
use forestall_edge::config::{Timeout, is_plain, is_remote};
use forestall_ids::{Options, Ticket, Writer};
use forestall_setup::{Token, read_certificates};

use crate::exit::{CommandResult, UsageError};

#[derive(Debug, clap::Args)]
pub(super) struct Announce {
    #[command(flatten)]
    target: PublisherFlags,
    /// The new ids
    #[arg(value_name = "ID", required = true, allow_negative_numbers = true)]
    ids: Vec<String>,
    /// The rows are committed already, so no ticket stays open
    #[arg(long, conflicts_with = "ticket")]
    committed: bool,
    /// Call the ticket this, so that a retry opens no second one [default: a random name]
    #[arg(long)]
    ticket: Option<Ticket>,
}

#[derive(Debug, clap::Args)]
pub(super) struct Done {
    #[command(flatten)]
    target: PublisherFlags,
    /// The tickets
    #[arg(value_name = "TICKET", required = true)]
    tickets: Vec<Ticket>,
}

#[derive(Debug, clap::Args)]
pub(super) struct ListTickets {
    #[command(flatten)]
    target: PublisherFlags,
}

#[derive(Debug, clap::Args)]
pub(super) struct Confirm {
    #[command(flatten)]
    target: PublisherFlags,
}

#[derive(Debug, clap::Args)]
struct PublisherFlags {
    /// The set
    name: String,
    /// The publisher's URL; repeat it for each of the set's publishers
    #[arg(long, value_name = "URL", default_value = "http://127.0.0.1:7070")]
    publisher: Vec<String>,
    /// Read the publisher's token from this file, not from FORESTALL_TOKEN
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Trust the authorities in this PEM file, not the system's
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// Send the token to another machine without TLS, where something else encrypts the traffic
    #[arg(long)]
    plain_http: bool,
    /// How long to wait for a publisher; more than its lease
    #[arg(long, value_name = "DURATION", default_value = "10s")]
    timeout: Timeout,
}

impl Announce {
    pub(super) async fn run(self) -> CommandResult {
        let writer = self.target.writer()?;
        if self.committed {
            writer.announce_committed(&self.ids).await?;
            return Ok(ExitCode::SUCCESS);
        }
        let is_ours = self.ticket.is_none();
        let ticket = self.ticket.unwrap_or_else(Ticket::new);
        if let Err(error) = writer.announce(&ticket, &self.ids).await {
            // Nobody else knows this ticket, and the caller will not write after a failure, so
            // close it.
            if is_ours {
                let _ = writer.done([&ticket]).await;
            }
            return Err(error.into());
        }
        writeln!(io::stdout(), "{ticket}")?;
        Ok(ExitCode::SUCCESS)
    }
}

impl Done {
    pub(super) async fn run(self) -> CommandResult {
        self.target.writer()?.done(&self.tickets).await?;
        Ok(ExitCode::SUCCESS)
    }
}

impl ListTickets {
    pub(super) async fn run(self) -> CommandResult {
        for ticket in self.target.writer()?.open_tickets().await? {
            writeln!(io::stdout(), "{ticket}")?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl Confirm {
    pub(super) async fn run(self) -> CommandResult {
        self.target.writer()?.confirm().await?;
        Ok(ExitCode::SUCCESS)
    }
}

impl PublisherFlags {
    fn writer(&self) -> Result<Writer> {
        let mut options = Options::new().announce_timeout(self.timeout.0);
        let certificates =
            self.ca.as_deref().map(read_certificates).transpose().map_err(Error::msg)?;
        for certificate in certificates.unwrap_or_default() {
            options = options.trust(certificate.to_vec());
        }
        // Send the request even without a token: if no publisher runs, that is the more useful
        // error.
        if let Ok(token) = Token::find(self.token_file.as_deref()).map_err(Error::msg)?.for_client()
        {
            options = options.token(token);
        }
        let route = format!("/sets/{}", self.name);
        let urls = self.publisher.iter().map(|url| {
            let scheme = if url.contains("://") { "" } else { "http://" };
            format!("{scheme}{}{route}", url.trim().trim_end_matches('/').trim_end_matches(&route))
        });
        let urls: Vec<_> = urls.collect();
        if let Some(url) =
            urls.iter().find(|url| is_remote(url) && is_plain(url) && !self.plain_http)
        {
            let why =
                format!("the token would go to {url} as plain text; use https, or --plain-http");
            return Err(UsageError(why).into());
        }
        Writer::new(urls, &options).map_err(|error| UsageError(error.to_string()).into())
    }
}
