//! Serves a folder: the path filter first, then memory, then storage.

mod explain;
mod load;
mod stream;

use std::sync::Arc;

use forestall_cache::{Draft, Flights, Found, Join, Key, Tags, Visit};
use forestall_policy::coding::Accepted;
use forestall_policy::conditional::{Role, Validators};
use forestall_policy::{Freshness, Variant, range};
use forestall_site::{FilterState, Folder, FolderError, RequestPath};
use http::header::{ALLOW, LOCATION};
use http::{HeaderValue, Method, StatusCode};

use crate::body::Body;
use crate::config::FolderSettings;
use crate::connection::Client;
use crate::inbound::Inbound;
use crate::metrics::Counter;
use crate::present::{Presentation, in_ranges};
use crate::reply::{Forward, Outcome, Reason, Reply, Step};
pub(crate) use explain::explain;
use load::{Loaded, Order};

/// A folder that is being served.
#[derive(Debug)]
pub(crate) struct Site {
    pub(crate) folder: Folder,
    pub(crate) name: String,
    /// What each of its keys begins with.
    prefix: Vec<u8>,
    not_found: Key,
    reads: Flights<Found>,
}

/// One thing that a request needs from a site: what its path stands for, or else the 404 page.
#[derive(Clone, Copy)]
struct Need<'a> {
    client: &'a Arc<Client>,
    route: usize,
    site: usize,
    request: &'a Inbound,
    file: Option<(&'a Key, &'a RequestPath<'a>)>,
}

impl Site {
    pub(crate) fn open(index: usize, settings: &FolderSettings) -> Result<Site, FolderError> {
        let prefix = format!("folder {index} ").into_bytes();
        Ok(Site {
            folder: Folder::open(&settings.root, &settings.allow_link)?,
            name: settings.root.display().to_string(),
            not_found: Key::new([&prefix, &b"404"[..]].concat()),
            prefix,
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
    site: usize,
    request: &Inbound,
    path: &RequestPath<'_>,
) -> Step {
    if request.method != Method::GET && request.method != Method::HEAD {
        let mut reply = Reply::refuse(StatusCode::METHOD_NOT_ALLOWED, "files can only be read");
        reply.headers.insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
        return Step::Now(reply);
    }
    let edge = client.edge();
    let may_exist = !edge.filters || edge.sites[site].folder.may_contain(path);
    let key = may_exist.then(|| edge.sites[site].key(path));
    let need = Need { client, route, site, request, file: key.as_ref().map(|key| (key, path)) };
    let outdated = match need.try_memory() {
        Ok(reply) => {
            return Step::Now(reply.because(if may_exist {
                Outcome::Hit
            } else {
                Outcome::Filtered
            }));
        }
        Err(outdated) => outdated,
    };
    let (client, request, path) = (Arc::clone(client), request.clone(), path.to_owned());
    Step::later(async move {
        let file = key.as_ref().map(|key| (key, &path));
        Need { client: &client, route, site, request: &request, file }
            .read_or_refuse(outdated)
            .await
    })
}

impl Need<'_> {
    /// The one hit path. The error has what is in memory, if that is out of date.
    fn try_memory(self) -> Result<Reply, Option<Found>> {
        let found =
            self.client.edge().cache.lookup(self.key(), &self.request.headers).map_err(|_| None)?;
        let is_current = self.site().folder.is_current(found.head.generation);
        is_current.then(|| self.respond(&found, Visit::Again)).flatten().ok_or(Some(found))
    }

    async fn read_or_refuse(self, outdated: Option<Found>) -> Reply {
        let mut outcome = Outcome::Filtered;
        if self.file.is_some() {
            if let Some(reply) = self.read(outdated).await {
                return reply;
            }
            if self.client.edge().filters && self.site().folder.filter_state() == FilterState::Ready
            {
                self.client.count(Counter::FilterFalsePositives);
            }
            outcome = Reason::UriMiss.into();
        }
        let page = Need { file: None, ..self };
        let reply = match page.try_memory() {
            Ok(reply) => Some(reply),
            Err(outdated) => page.read(outdated).await,
        };
        // Trouble with the page must not change the answer.
        let reply = reply.filter(|reply| reply.status == StatusCode::NOT_FOUND);
        reply
            .unwrap_or_else(|| Reply::refuse(StatusCode::NOT_FOUND, load::NO_SUCH_FILE))
            .because(outcome)
    }

    /// Reads from storage, unless another request is reading the same. `None` if there is no such file.
    async fn read(self, outdated: Option<Found>) -> Option<Reply> {
        let folder = &self.site().folder;
        let (edge, headers) = (self.client.edge(), &self.request.headers);
        let reason = if outdated.is_some() { Reason::Stale } else { Reason::UriMiss };
        let lead = match self.site().reads.join(self.key(), &Variant::default()) {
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
                tracing::warn!(
                    "{}: cannot read {:?}: {error}",
                    self.site().name,
                    self.request.target
                );
                let reply =
                    Reply::refuse(StatusCode::SERVICE_UNAVAILABLE, "the file cannot be read");
                return Some(reply.because(reason));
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
        let (edge, site) = (Arc::clone(self.client.edge()), self.site);
        let order = Order {
            path: self.file.map(|(_, path)| path.to_owned()),
            accepted: Accepted::read(&self.request.headers),
            compress: edge.routes[self.route].compress,
            bytes_max: edge.cache.limits().object_bytes,
        };
        self.client.count(Counter::StorageReads);
        tokio::task::spawn_blocking(move || order.load(&edge.sites[site].folder)).await?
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
            let ranges = range::resolve(&view.specs()?, length)?;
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
        self.file.map_or(&self.site().not_found, |(key, _)| key)
    }

    fn site(&self) -> &Site {
        &self.client.edge().sites[self.site]
    }
}
