//! Serves a folder: the path filter first, then memory, then storage.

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
use crate::reply::{Forward, Outcome, Reason, Reply};
use crate::route::Route;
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
    route: &'a Route,
    site: usize,
    request: &'a Inbound,
    key: &'a Key,
    path: Option<&'a RequestPath<'a>>,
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
pub(crate) async fn answer(
    client: &Arc<Client>,
    route: &Route,
    index: usize,
    request: &Inbound,
    path: &RequestPath<'_>,
) -> Reply {
    if request.method != Method::GET && request.method != Method::HEAD {
        let mut reply = Reply::refuse(StatusCode::METHOD_NOT_ALLOWED, "files can only be read");
        reply.headers.insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
        return reply;
    }
    let edge = client.edge();
    let site = &edge.sites[index];
    let page = Need { client, route, site: index, request, key: &site.not_found, path: None };
    let mut outcome = Outcome::Filtered;
    if !edge.filters || site.folder.may_contain(path) {
        let key = site.key(path);
        if let Some(mut reply) = (Need { key: &key, path: Some(path), ..page }).get().await {
            if reply.status == StatusCode::MOVED_PERMANENTLY {
                let location =
                    HeaderValue::try_from(path.redirect(request.target.query()).into_bytes());
                reply.headers.extend(location.ok().map(|location| (LOCATION, location)));
            }
            return reply;
        }
        if edge.filters && site.folder.filter_state() == FilterState::Ready {
            client.count(Counter::FilterFalsePositives);
        }
        outcome = Reason::UriMiss.into();
    }
    // Trouble with the page must not change the answer.
    let reply = page.get().await.filter(|reply| reply.status == StatusCode::NOT_FOUND);
    reply
        .unwrap_or_else(|| Reply::refuse(StatusCode::NOT_FOUND, load::NO_SUCH_FILE))
        .because(outcome)
}

impl Need<'_> {
    /// `None` if the path stands for nothing.
    async fn get(self) -> Option<Reply> {
        let stored = self.client.edge().cache.lookup(self.key, &self.request.headers).ok();
        if let Some(found) =
            stored.as_ref().filter(|found| self.site().folder.is_current(found.head.generation))
            && let Some(reply) = self.respond(found, Visit::Again)
        {
            return Some(reply.because(Outcome::Hit));
        }
        Box::pin(self.read(stored)).await
    }

    /// Reads from storage, unless another request is reading the same.
    async fn read(self, outdated: Option<Found>) -> Option<Reply> {
        let folder = &self.site().folder;
        let (edge, headers) = (self.client.edge(), &self.request.headers);
        let reason = if outdated.is_some() { Reason::Stale } else { Reason::UriMiss };
        let lead = match self.site().reads.join(self.key, &Variant::default()) {
            Join::Lead(lead) => Some(lead),
            Join::Wait(wait) => {
                if let Some(found) = wait.landed().await
                    && folder.is_current(found.head.generation)
                    && edge.cache.suits(&found, self.key, headers)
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
        Some(self.respond_directly(loaded).because(reason))
    }

    async fn load(self) -> std::io::Result<Option<Loaded>> {
        let (edge, site) = (Arc::clone(self.client.edge()), self.site);
        let order = Order {
            path: self.path.map(RequestPath::to_owned),
            accepted: Accepted::read(&self.request.headers),
            compress: self.route.compress,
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
        let (found, filler) = cache.store(self.key, draft, Some(bytes.len() as u64)).ok()?;
        filler.fill_with(bytes);
        Some(found)
    }

    fn respond(self, found: &Found, visit: Visit) -> Option<Reply> {
        let view = Presentation::of(self.request, found, Role::Site);
        if let Some(reply) = view.unmet(|| found.head.headers()) {
            found.visit(visit);
            return Some(reply);
        }
        let cache = &self.client.edge().cache;
        let whole = |reader, _| Body::Stored(reader);
        view.stored(cache, found, (visit, false), whole, |reader, range| reader.slice(range))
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

    fn site(&self) -> &Site {
        &self.client.edge().sites[self.site]
    }
}
