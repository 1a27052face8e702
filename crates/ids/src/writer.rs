//! Tells publishers of ids that are about to exist.

use std::collections::HashSet;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::Serialize;
use tokio::time::{Instant, sleep};

use crate::protocol::random;
use crate::protocol::round::Round;
use crate::protocol::wire::{
    Announce, ID_BYTES_MAX, TICKETS_LISTED_MAX, TicketList, VERSION, VersionOnly, check_word,
};
use crate::transport::Transport;
use crate::{Error, Options};

/// Ids of this many bytes fit in a message, even if JSON spends six on each.
const BATCH_BYTES: usize = 128 << 10;
/// One retry covers a keep-alive connection that the publisher has just closed.
const RETRY_DELAY: Duration = Duration::from_millis(10);

/// Announces ids to every publisher of one set. Its calls need a tokio runtime.
///
/// It keeps connections open, and its clones share them. Every call is safe to repeat.
#[derive(Clone, Debug)]
pub struct Writer {
    publishers: Vec<Transport>,
    timeout: Duration,
}

/// Names one write, from its announce until its outcome is certain. Never use one for two.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Ticket(String);

impl Writer {
    /// `urls` has the set's URL at each of its publishers.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if there is no URL, or one of them or an option cannot be used.
    pub fn new(
        urls: impl IntoIterator<Item = impl AsRef<str>>,
        options: &Options,
    ) -> Result<Writer, Error> {
        let publishers = urls.into_iter().map(|url| Transport::new(url.as_ref(), options));
        let publishers: Vec<_> = publishers.collect::<Result<_, _>>()?;
        if publishers.is_empty() {
            return Err(Error::Invalid("a writer needs the URL of a set".to_owned()));
        }
        Ok(Writer { publishers, timeout: options.announce_timeout })
    }

    /// Announces ids whose rows are not committed yet. From its return until [`done`](Self::done),
    /// and after that while the rows exist, no registered reader calls them absent.
    ///
    /// # Errors
    ///
    /// If any publisher failed. In `strict` mode the rows must then not be committed. The ticket
    /// may be open all the same, so call `done` in either case.
    pub async fn announce(
        &self,
        ticket: &Ticket,
        ids: impl IntoIterator<Item = impl ToString>,
    ) -> Result<(), Error> {
        self.send_ids(ticket, texts(ids), false).await
    }

    /// Announces ids whose rows are committed already, and so need no ticket.
    ///
    /// # Errors
    ///
    /// If any publisher failed.
    pub async fn announce_committed(
        &self,
        ids: impl IntoIterator<Item = impl ToString>,
    ) -> Result<(), Error> {
        self.send_ids(&Ticket::new(), texts(ids), true).await
    }

    /// Closes tickets whose writes have certainly been committed, or certainly never will be.
    ///
    /// When in doubt, leave a ticket open: that costs one false positive for each of its ids.
    ///
    /// # Errors
    ///
    /// If any publisher failed.
    pub async fn done(&self, tickets: impl IntoIterator<Item = &Ticket>) -> Result<(), Error> {
        let message = |tickets: Vec<_>| (tickets.len(), TicketList { v: VERSION, tickets });
        let messages: Vec<_> = batches(texts(tickets)).into_iter().map(message).collect();
        self.post_to_all("done", &messages).await
    }

    /// Waits until no registered reader calls a row absent that was committed before this call.
    ///
    /// That holds for a set that follows or watches its source. Any other answers at once, and its
    /// new ids must be announced.
    ///
    /// # Errors
    ///
    /// If any publisher failed.
    pub async fn sync(&self) -> Result<(), Error> {
        self.post_to_all("sync", &[(1, VersionOnly { v: VERSION })]).await
    }

    /// Confirms to the publishers that their source is meant to have lost most of its ids.
    ///
    /// # Errors
    ///
    /// If any publisher failed.
    pub async fn confirm(&self) -> Result<(), Error> {
        self.post_to_all("confirm", &[(1, VersionOnly { v: VERSION })]).await
    }

    /// The tickets that are open at any of the publishers, the oldest first.
    ///
    /// # Errors
    ///
    /// If any publisher failed.
    pub async fn open_tickets(&self) -> Result<Vec<Ticket>, Error> {
        let mut open = Vec::new();
        let mut seen = HashSet::new();
        for publisher in &self.publishers {
            let mut first = None;
            for skip in (0..).step_by(TICKETS_LISTED_MAX) {
                let body = publisher.get(&format!("tickets?skip={skip}"), self.timeout).await?;
                let TicketList { tickets, .. } = serde_json::from_slice(&body)
                    .map_err(|_| publisher.unreachable("what answers is not a publisher"))?;
                for name in tickets.iter().filter(|&name| seen.insert(name.clone())) {
                    open.push(name.parse()?);
                }
                // A publisher that skips `skip` gives its first page again.
                let is_repeat = skip > 0 && tickets.first() == first.as_ref();
                if tickets.len() < TICKETS_LISTED_MAX || is_repeat {
                    break;
                }
                first = tickets.into_iter().next();
            }
        }
        Ok(open)
    }

    async fn send_ids(
        &self,
        ticket: &Ticket,
        ids: Vec<String>,
        committed: bool,
    ) -> Result<(), Error> {
        if ids.iter().any(|id| id.len() > ID_BYTES_MAX) {
            return Err(Error::Invalid(format!("an id has at most {ID_BYTES_MAX} bytes")));
        }
        let message = |ids: Vec<_>| {
            (ids.len(), Announce { v: VERSION, ticket: ticket.0.clone(), ids, committed })
        };
        let messages: Vec<_> = batches(ids).into_iter().map(message).collect();
        self.post_to_all("announce", &messages).await
    }

    /// Each message is paired with its number of items.
    async fn post_to_all(
        &self,
        route: &str,
        messages: &[(usize, impl Serialize)],
    ) -> Result<(), Error> {
        let post = |index: usize| async move {
            for (count, message) in messages {
                self.post(&self.publishers[index], route, message, *count).await?;
            }
            Ok(())
        };
        Round::new(self.publishers.len()).run(post).await
    }

    async fn post(
        &self,
        publisher: &Transport,
        route: &str,
        message: &impl Serialize,
        count: usize,
    ) -> Result<(), Error> {
        let start = Instant::now();
        match publisher.post(route, message, count, self.timeout).await {
            Err(Error::Unreachable { .. }) if start.elapsed() < self.timeout / 2 => {
                sleep(RETRY_DELAY).await;
                publisher.post(route, message, count, self.timeout / 2).await
            }
            other => other,
        }
    }
}

fn texts(items: impl IntoIterator<Item = impl ToString>) -> Vec<String> {
    items.into_iter().map(|item| item.to_string()).collect()
}

fn batches(items: Vec<String>) -> Vec<Vec<String>> {
    let mut batches = Vec::<Vec<String>>::new();
    let mut bytes = 0;
    for item in items {
        bytes += item.len() + 1;
        match batches.last_mut() {
            Some(batch) if bytes <= BATCH_BYTES => batch.push(item),
            _ => {
                bytes = item.len() + 1;
                batches.push(vec![item]);
            }
        }
    }
    batches
}

impl Ticket {
    /// A ticket with a random name.
    #[allow(clippy::new_without_default, reason = "no two are alike, so none is the default")]
    pub fn new() -> Ticket {
        Ticket(format!("{:016x}{:016x}", random(), random()))
    }
}

impl FromStr for Ticket {
    type Err = Error;

    /// Takes 1 to 64 ASCII letters, digits, `.`, `_` and `-`.
    fn from_str(name: &str) -> Result<Ticket, Error> {
        check_word("ticket", name).map(|()| Ticket(name.to_owned())).map_err(Error::Invalid)
    }
}

impl fmt::Display for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
