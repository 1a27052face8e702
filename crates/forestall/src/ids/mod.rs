//! `forestall ids`: publish a database's ids, and announce new ones.

mod announce;
mod cleanup;
mod lookalikes;
mod publish;
mod settings;

use crate::exit::CommandResult;
pub(crate) use publish::{load_settings, read_document};

#[derive(Debug, clap::Args)]
pub(crate) struct Ids {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Serve a source's ids as a filter, and keep that true
    Publish(Box<publish::Publish>),
    /// Tell a publisher of new ids, and print the ticket that holds them
    Announce(announce::Announce),
    /// Close tickets whose rows are committed, or never will be
    Done(announce::Done),
    /// List a set's open tickets, the oldest first
    Tickets(announce::ListTickets),
    /// Accept that a source has lost most of its ids
    Confirm(announce::Confirm),
    /// Remove what the publisher has made in a database
    Cleanup(cleanup::Cleanup),
}

impl Ids {
    pub(crate) fn run(self) -> CommandResult {
        crate::block_on(async {
            match self.command {
                Command::Publish(command) => command.run().await,
                Command::Announce(command) => command.run().await,
                Command::Cleanup(command) => command.run().await,
                Command::Confirm(command) => command.run().await,
                Command::Done(command) => command.run().await,
                Command::Tickets(command) => command.run().await,
            }
        })
    }
}
