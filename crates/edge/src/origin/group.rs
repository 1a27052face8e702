//! An origin's servers, and the choice among them.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::{OptionFuture, join, join_all};
use tokio::time::sleep;
use twox_hash::XxHash3_64;

use super::server::Server;
use crate::StartError;
use crate::config::origins::{Balance, OriginSettings};
use crate::connection::Client;
use crate::inbound::Inbound;

thread_local! {
    /// How many choices this worker has made.
    static TURN: Cell<u64> = const { Cell::new(0) };
}

/// Kept through a reload that leaves its settings as they are.
#[derive(Debug)]
pub(crate) struct Origin {
    pub(crate) settings: OriginSettings,
    pub(super) servers: Vec<Server>,
}

impl Origin {
    pub(crate) fn new(settings: OriginSettings, workers: usize) -> Result<Origin, StartError> {
        let first = settings.servers.iter().map(|url| (url, false));
        let all = first.chain(settings.backups.iter().map(|url| (url, true)));
        let servers = all.map(|(url, is_backup)| Server::new(url, is_backup, &settings, workers));
        Ok(Origin { servers: servers.collect::<Result<_, _>>()?, settings })
    }

    /// The best server that has not been `tried`: one that is up, then one that is no backup,
    /// then by the balance.
    #[inline]
    pub(super) fn choose(
        &self,
        client: &Client,
        request: &Inbound,
        tried: &[usize],
    ) -> Option<usize> {
        match self.servers.len() {
            1 => tried.is_empty().then_some(0),
            _ => self.choose_among(client, request, tried),
        }
    }

    fn choose_among(&self, client: &Client, request: &Inbound, tried: &[usize]) -> Option<usize> {
        let (now, worker) = (client.edge().clock.now(), client.worker.index);
        let hash = |seed, bytes: &[u8]| XxHash3_64::oneshot_with_seed(seed, bytes);
        let affinity = match self.settings.balance {
            Balance::LeastLoaded => None,
            Balance::ClientHash => Some(hash(0, client.address_text.as_bytes())),
            Balance::UrlHash => Some(hash(
                hash(0, request.authority.as_bytes()),
                request.target.as_str().as_bytes(),
            )),
        };
        let rank = |&at: &usize| {
            let server = &self.servers[at];
            let pool = &server.pools[worker];
            let balance = match affinity {
                // Rendezvous hashing: a server that comes or goes moves only its own share.
                Some(affinity) => (0, hash(server.seed, &affinity.to_le_bytes())),
                None => (pool.active.load(Relaxed), pool.turn.load(Relaxed)),
            };
            (!server.health.deserves_a_request(now), server.is_backup, balance)
        };
        let at = (0..self.servers.len()).filter(|at| !tried.contains(at)).min_by_key(rank)?;
        TURN.set(TURN.get() + 1);
        self.servers[at].pools[worker].turn.store(TURN.get(), Relaxed);
        self.servers[at].health.was_chosen(now);
        Some(at)
    }

    /// Called by each worker, once a second.
    pub(crate) fn prune(&self, worker: usize) {
        self.servers.iter().for_each(|server| server.pools[worker].prune());
    }

    /// Checks the servers' health and resolves their names, until it is dropped.
    pub(crate) async fn look_after(self: Arc<Self>) {
        let OriginSettings { health, host, .. } = &self.settings;
        let tasks = self.servers.iter().map(|server| {
            let host = host.as_ref().map_or_else(|| server.url.host_header(), |host| host.value());
            let checks = health.as_ref().map(|check| server.keep_checking(check, host));
            join(OptionFuture::from(checks), self.follow_name(server))
        });
        join_all(tasks).await;
    }

    /// Each new connection resolves the name. This is for those that are kept, and might be for ever.
    async fn follow_name(&self, server: &Server) {
        let mut known = None;
        while server.url.has_name() {
            if let Ok(found) = server.resolve().await.map(BTreeSet::from_iter)
                && known.replace(found.clone()).is_some_and(|before| before != found)
            {
                server.pools.iter().for_each(|pool| pool.renew());
            }
            sleep(self.settings.resolve_every).await;
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let describe = |server: &Server| {
            format!("{}{}", server.url, if server.status.is_up() { "" } else { " (down)" })
        };
        if let Some(name) = &self.settings.name {
            write!(f, "{name}: ")?;
        }
        f.write_str(&self.servers.iter().map(describe).collect::<Vec<_>>().join(", "))
    }
}
