//! Serves a folder: its rules, the path filter, then memory, then storage.

mod dates;
mod explain;
mod file_name;
mod load;
mod stream;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use forestall_cache::{Draft, Flights, Found, Join, Key, Tags, Tier, Visit};
use forestall_policy::coding::Accepted;
use forestall_policy::conditional::{Role, Validators};
use forestall_policy::{Freshness, Variant};
use forestall_site::{FilterState, Folder, FolderError, RequestPath, Rules};
use futures_util::FutureExt;
use http::StatusCode;
use http::header::LOCATION;

use crate::body::Body;
use crate::config::FolderSettings;
use crate::connection::Client;
use crate::inbound::Inbound;
use crate::metrics::Counter;
use crate::present::site::{FileName, Files, Waiting};
use crate::present::{self, Presentation, in_ranges};
use crate::reply::{Forward, Outcome, Reason, Reply, Step};
use crate::throttle::Throttle;
pub(crate) use explain::explain;
pub(crate) use file_name::file_name;
use load::{Loaded, Order};

/// A folder that is being served.
#[derive(Debug)]
pub(crate) struct ServedFolder {
    pub(crate) folder: Folder,
    pub(crate) name: String,
    pub(crate) settings: FolderSettings,
    /// What each of its keys begins with.
    prefix: Vec<u8>,
    not_found: Key,
    reads: Flights<Found>,
}

/// One request's way to a folder's files.
#[derive(Clone, Copy)]
struct Lookup<'a> {
    client: &'a Arc<Client>,
    route: usize,
    at: usize,
    waiting: Waiting,
}

/// One thing that a request needs from a folder: what its path stands for, or else the 404 page.
#[derive(Clone, Copy)]
struct Need<'a> {
    client: &'a Arc<Client>,
    route: usize,
    at: usize,
    request: &'a Inbound,
    file: Option<(&'a Key, &'a RequestPath<'a>)>,
}

impl ServedFolder {
    pub(crate) fn open(settings: FolderSettings) -> Result<ServedFolder, FolderError> {
        // Not its index, which a reload may give to another folder.
        static OPENED: AtomicU64 = AtomicU64::new(0);
        let prefix = format!("folder {} ", OPENED.fetch_add(1, Relaxed)).into_bytes();
        Ok(ServedFolder {
            folder: Folder::open(&settings.root, &settings.allow_link)?,
            name: settings.root.display().to_string(),
            not_found: Key::new([&prefix, &b"404"[..]].concat()),
            prefix,
            settings,
            reads: Flights::default(),
        })
    }

    /// The query is no part of it, and nor is the host.
    pub(crate) fn key(&self, path: &RequestPath<'_>) -> Key {
        let slash: &[u8] = if path.has_trailing_slash() { b"/" } else { b"" };
        Key::new([&self.prefix, path.as_bytes(), slash].concat())
    }
}

/// Answers a request whose route leads to a folder.
pub(crate) fn answer(
    client: &Arc<Client>,
    route: usize,
    at: usize,
    request: &Inbound,
    path: &RequestPath<'_>,
) -> Step {
    let edge = client.edge();
    let rules = edge.folders[at].folder.rules();
    let lookup = Lookup { client, route, at, waiting: Waiting::Never };
    let at_once = match &rules {
        None if present::site::is_read(request) => lookup.without_rules(request, path),
        rules => lookup.by_rules(rules.as_deref(), request, path),
    };
    if let Some(reply) = at_once {
        return Step::Now(reply);
    }
    let (client, request, path) = (Arc::clone(client), request.clone(), path.to_owned());
    Step::later(async move {
        let lookup = Lookup { client: &client, route, at, waiting: Waiting::Allowed };
        present::site::answer(&lookup, rules.as_deref(), &request, &path).await.reply
    })
}

impl<'a> Lookup<'a> {
    /// What memory has for a path, or for a path that the filter refuses: its 404 page.
    #[inline]
    fn without_rules(self, request: &Inbound, path: &RequestPath<'_>) -> Option<Reply> {
        let key = self.key(path);
        if key.is_some() && self.withholds(path) {
            return self.need(request, None).try_memory().ok().map(|it| it.because(Outcome::Local));
        }
        let reply = self.need(request, key.as_ref().map(|key| (key, path))).try_memory().ok()?;
        Some(if key.is_some() { reply } else { reply.because(Outcome::Filtered) })
    }

    /// Kept apart, so that a folder without rules does not pay for this one's stack.
    #[inline(never)]
    fn by_rules(
        self,
        rules: Option<&Rules>,
        request: &Inbound,
        path: &RequestPath<'_>,
    ) -> Option<Reply> {
        present::site::answer(&self, rules, request, path).now_or_never().map(|answer| answer.reply)
    }

    /// `None` if the path filter refuses the path.
    #[inline]
    fn key(self, path: &RequestPath<'_>) -> Option<Key> {
        let edge = self.client.edge();
        let served = &edge.folders[self.at];
        (!edge.filters || served.folder.may_contain(path)).then(|| served.key(path))
    }

    #[inline]
    fn withholds(self, path: &RequestPath<'_>) -> bool {
        self.client.edge().routes[self.route].withholds(path)
    }

    fn need(self, request: &'a Inbound, file: Option<(&'a Key, &'a RequestPath<'a>)>) -> Need<'a> {
        Need { client: self.client, route: self.route, at: self.at, request, file }
    }

    async fn fetch(self, need: Need<'_>) -> Option<Reply> {
        match need.try_memory() {
            Ok(reply) => Some(reply),
            Err(outdated) => {
                self.waiting.begin().await;
                Box::pin(need.read(outdated)).await
            }
        }
    }
}

impl Files for Lookup<'_> {
    async fn get(&self, request: &Inbound, path: &RequestPath<'_>) -> Result<Reply, Outcome> {
        let key = self.key(path).ok_or(Outcome::Filtered)?;
        if self.withholds(path) {
            return Err(Outcome::Local);
        }
        let need = self.need(request, Some((&key, path)));
        self.fetch(need).await.ok_or_else(|| {
            if self.client.edge().filters
                && need.served().folder.filter_state() == FilterState::Ready
            {
                self.client.count(Counter::FilterFalsePositives);
            }
            Reason::UriMiss.into()
        })
    }

    async fn name(&self, request: &Inbound, path: &RequestPath<'_>) -> FileName {
        file_name(self.client.edge(), self.at, request, path, self.waiting).await
    }

    async fn not_found(&self, request: &Inbound) -> Option<Reply> {
        self.fetch(self.need(request, None)).await
    }
}

impl Need<'_> {
    /// The one hit path. The error has what is in memory, if that is out of date.
    fn try_memory(self) -> Result<Reply, Option<Found>> {
        let found =
            self.client.edge().cache.lookup(self.key(), &self.request.headers).map_err(|_| None)?;
        let is_current = self.served().folder.is_current(found.head.generation);
        let reply = is_current.then(|| self.respond(&found, Visit::Again)).flatten();
        reply.map(|reply| reply.because(Outcome::Hit(Tier::Memory))).ok_or(Some(found))
    }

    /// Reads from storage, unless another request is reading the same. `None` if there is no such file.
    async fn read(self, outdated: Option<Found>) -> Option<Reply> {
        let folder = &self.served().folder;
        let (edge, headers) = (self.client.edge(), &self.request.headers);
        let reason = if outdated.is_some() { Reason::Stale } else { Reason::UriMiss };
        let lead = match self.served().reads.join(self.key(), &Variant::default()) {
            Join::Lead(lead) => Some(lead),
            Join::Wait(wait) => {
                if let Some(found) = wait.landed().await
                    && folder.is_current(found.head.generation)
                    && edge.cache.suits(&found, self.key(), headers)
                    && let Some(reply) = self.respond(&found, Visit::Again)
                {
                    return Some(reply.because(Forward { collapsed: true, ..reason.into() }));
                }
                None
            }
        };
        let born = edge.cache.sequence();
        let (watched, unwatched) = (folder.generation(), folder.unwatched_generation());
        let loaded = match self.load().await {
            Ok(loaded) => loaded?,
            Err(error) => {
                self.client.count(Counter::StorageErrors);
                static LOG: Throttle = Throttle::new();
                if LOG.allows() {
                    let (name, target) = (&self.served().name, &self.request.target);
                    tracing::warn!("{name}: cannot read {target:?}: {error}");
                }
                return Some(present::site::unreadable().because(reason));
            }
        };
        if let Some(bytes) = &loaded.content.bytes {
            let draft = Draft {
                status: loaded.status,
                headers: loaded.headers.clone(),
                freshness: Freshness::default(),
                variant: Variant::new(&loaded.headers, headers, !loaded.has_siblings),
                tags: Tags::default(),
                recodable: loaded.recodable,
                generation: if loaded.content.has_other_names() { unwatched } else { watched },
                born,
            };
            if let Some(found) = self.keep(draft, bytes, outdated)
                && let Some(reply) = self.respond(&found, Visit::First)
            {
                lead.into_iter().for_each(|lead| lead.land(found.clone()));
                return Some(reply.because(Forward { stored: true, ..reason.into() }));
            }
        }
        Some(self.with_location(self.respond_directly(loaded)).because(reason))
    }

    async fn load(self) -> std::io::Result<Option<Loaded>> {
        let (edge, at) = (Arc::clone(self.client.edge()), self.at);
        let order = Order {
            path: self.file.map(|(_, path)| path.to_owned()),
            accepted: Accepted::read(&self.request.headers),
            compress: edge.routes[self.route].compress,
            bytes_max: edge.cache.limits().object_bytes,
        };
        self.client.count(Counter::StorageReads);
        tokio::task::spawn_blocking(move || order.load(&edge.folders[at].folder)).await?
    }

    /// Stores a small file. If it has not changed, its compressed copies stay.
    fn keep(self, draft: Draft, bytes: &[u8], outdated: Option<Found>) -> Option<Found> {
        let cache = &self.client.edge().cache;
        if let Some(old) = outdated {
            if old.head.stored_headers() == draft.headers && old.head.status.is_success() {
                return Some(cache.freshen(&old, draft));
            }
            cache.remove(&old);
        }
        let (found, filler) = cache.store(self.key(), draft, Some(bytes.len() as u64)).ok()?;
        filler.fill_with(bytes);
        Some(found)
    }

    fn respond(self, found: &Found, visit: Visit) -> Option<Reply> {
        let view = Presentation::of(self.request, found, Role::Site);
        if let Some(reply) = view.unmet_by(found, visit) {
            return Some(reply);
        }
        let cache = &self.client.edge().cache;
        let whole = |reader, _| Body::Stored(reader);
        let reply =
            view.stored(cache, found, (visit, false), whole, |reader, range| reader.slice(range));
        reply.map(|reply| self.with_location(reply))
    }

    /// Answers with a file that is not in the cache.
    fn respond_directly(self, Loaded { status, headers, content, .. }: Loaded) -> Reply {
        let validators = &Validators::of(&headers);
        let view = Presentation { request: self.request, status, validators, role: Role::Site };
        let length = content.length();
        let in_part = || {
            let ranges = view.ranges(length)?;
            in_ranges(headers.clone(), length, ranges, |range| Some(content.read(range)))
        };
        let special = view.unmet(|| headers.clone()).or_else(in_part);
        special.unwrap_or_else(|| Reply::new(status, headers, content.read(0..length)))
    }

    /// A redirect keeps the query, so its target is never stored.
    fn with_location(self, mut reply: Reply) -> Reply {
        if let (StatusCode::MOVED_PERMANENTLY, Some((_, path))) = (reply.status, self.file)
            && let Ok(location) = path.redirect(self.request.target.query()).into_bytes().try_into()
        {
            reply.headers.insert(LOCATION, location);
        }
        reply
    }

    fn key(&self) -> &Key {
        self.file.map_or(&self.served().not_found, |(key, _)| key)
    }

    fn served(&self) -> &ServedFolder {
        &self.client.edge().folders[self.at]
    }
}
