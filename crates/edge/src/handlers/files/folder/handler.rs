//! Gets a folder's file for a request: the path filter, then memory, then storage.

use std::io;
use std::rc::Rc;
use std::sync::Arc;

use forestall_cache::{Access, CachedResponse, Join, Key, NewHead, Tags, Tier};
use forestall_http1::name::LOCATION;
use forestall_policy::coding::AcceptEncoding;
use forestall_policy::conditional::{Role, Validators};
use forestall_policy::{Freshness, Variant};
use forestall_site::{FilterState, Folder, Located, NOT_FOUND_PAGE, RequestPath};
use http::StatusCode;

use super::load::{LoadedFile, Loader, POPULAR_BYTES_MAX};
use super::served::ServedFolder;
use super::{explain, open_files};
use crate::context::{Context, Trace};
use crate::handlers::files::explain::slash_redirect;
use crate::handlers::files::responses;
use crate::handlers::files::site::{self, FileName, NotFound, SiteFiles};
use crate::handlers::response_builder::{ReadOptions, ResponseBuilder, respond_with_ranges};
use crate::message::{Body, ForwardInfo, ForwardReason, Outcome, Request, Response};
use crate::metrics::Counter;
use crate::throttle::Throttle;

/// A folder's files, as one request reads them.
#[derive(Clone, Copy)]
pub(crate) struct FolderFiles<'a> {
    cx: &'a Context,
    served: &'a Arc<ServedFolder>,
}

/// The lookup of one file: the one at a path, or the 404 page.
#[derive(Clone, Copy)]
struct FileLookup<'a> {
    cx: &'a Context,
    served: &'a Arc<ServedFolder>,
    request: &'a Request,
    key: &'a Key,
    /// `None` for the 404 page.
    path: Option<&'a RequestPath<'a>>,
}

/// What the memory cache has for a file.
enum Cached {
    Current(CachedResponse),
    /// The file may have changed since it was read.
    Outdated(CachedResponse),
    Nothing,
}

impl<'a> FolderFiles<'a> {
    #[inline]
    pub(crate) fn new(cx: &'a Context, served: &'a Arc<ServedFolder>) -> FolderFiles<'a> {
        FolderFiles { cx, served }
    }

    pub(crate) async fn serve(self, request: &Request, path: &RequestPath<'_>) -> Response {
        let rules = self.served.folder.rules();
        site::serve(self.cx, &self, rules.as_deref(), request, path).await.response
    }

    /// The folder's 404 page for `path`.
    pub(crate) async fn not_found(self, request: &Request, path: &RequestPath<'_>) -> Response {
        match self.not_found_from_memory(request) {
            Some(page) if self.cx.dry_run().is_none() => page,
            _ => site::not_found(self.cx, &self, request, path).await,
        }
    }

    /// The root's 404 page, if no other can be nearer.
    #[inline]
    fn not_found_from_memory(self, request: &Request) -> Option<Response> {
        if self.may_have_nested_404_page() {
            return None;
        }
        self.lookup(request, &self.served.not_found_key, None).try_memory()
    }

    /// What [`Self::serve`] would answer, if no line of `_redirects` matches and memory has the
    /// file or the 404 page. A dry run takes the long way, which records its steps.
    #[inline]
    pub(crate) fn serve_from_memory(
        self,
        request: &Request,
        path: &RequestPath<'_>,
    ) -> Option<Response> {
        if !request.is_read() || self.cx.dry_run().is_some() {
            return None;
        }
        let Some(rules) = self.served.folder.rules() else {
            return self.file_or_404_from_memory(request, path);
        };
        let edits = site::only_header_edits(&rules, request, path)?;
        let mut response = self.file_or_404_from_memory(request, path)?;
        edits.apply(response.status, &mut response.headers, true);
        Some(response)
    }

    #[inline]
    fn file_or_404_from_memory(
        self,
        request: &Request,
        path: &RequestPath<'_>,
    ) -> Option<Response> {
        match self.check_path(path) {
            Ok(()) => self.lookup(request, &self.served.key(path), Some(path)).try_memory(),
            Err(NotFound(outcome)) => {
                Some(self.not_found_from_memory(request)?.with_outcome(outcome))
            }
        }
    }

    /// Fails if the path filter rejects the path, or the route withholds it.
    #[inline]
    fn check_path(self, path: &RequestPath<'_>) -> Result<(), NotFound> {
        let may_exist = self.served.may_contain(self.cx.edge(), path);
        if let Some(trace) = self.cx.dry_run() {
            explain::path_filter(trace, self.cx.edge(), &self.served.folder, may_exist);
        }
        if !may_exist {
            return Err(NotFound(Outcome::Filtered));
        }
        if self.cx.route().withholds(path) {
            return Err(NotFound(Outcome::Local));
        }
        Ok(())
    }

    #[inline]
    fn lookup(
        self,
        request: &'a Request,
        key: &'a Key,
        path: Option<&'a RequestPath<'a>>,
    ) -> FileLookup<'a> {
        FileLookup { cx: self.cx, served: self.served, request, key, path }
    }
}

impl SiteFiles for FolderFiles<'_> {
    async fn get(&self, request: &Request, path: &RequestPath<'_>) -> Result<Response, NotFound> {
        self.check_path(path)?;
        let key = self.served.key(path);
        if let Some(response) = self.lookup(request, &key, Some(path)).run().await {
            return Ok(response);
        }
        if self.cx.edge().filters && self.served.folder.filter_state() == FilterState::Ready {
            self.cx.count(Counter::FilterFalsePositives);
        }
        Err(NotFound(ForwardReason::UriMiss.into()))
    }

    async fn file_name(&self, request: &Request, path: &RequestPath<'_>) -> FileName {
        self.served.file_name(self.cx, request, path).await
    }

    async fn not_found_page(&self, request: &Request) -> Option<Response> {
        self.lookup(request, &self.served.not_found_key, None).run().await
    }

    #[inline]
    fn may_have_nested_404_page(&self) -> bool {
        self.served.folder.may_have_nested_404_page()
    }
}

impl FileLookup<'_> {
    /// From memory, or else from storage. `None` if there is no such file.
    async fn run(self) -> Option<Response> {
        let cached = self.find_cached();
        if let Some(trace) = self.cx.dry_run() {
            return Box::pin(self.dry_run(trace, matches!(cached, Cached::Current(_)))).await;
        }
        let outdated = match cached {
            Cached::Current(cached) => match self.respond_with_hit(&cached) {
                Some(response) => return Some(response),
                // Its body has just been evicted.
                None => Some(cached),
            },
            Cached::Outdated(cached) => Some(cached),
            Cached::Nothing => None,
        };
        Box::pin(self.read_from_storage(outdated)).await
    }

    #[inline]
    fn try_memory(self) -> Option<Response> {
        let Cached::Current(cached) = self.find_cached() else { return None };
        self.respond_with_hit(&cached)
    }

    #[inline]
    fn find_cached(self) -> Cached {
        match self.cx.edge().cache.lookup(self.key, &self.request.headers) {
            Ok(cached) if self.is_current(&cached) => Cached::Current(cached),
            Ok(cached) => Cached::Outdated(cached),
            Err(_) => Cached::Nothing,
        }
    }

    #[inline]
    fn is_current(self, cached: &CachedResponse) -> bool {
        self.served.folder.is_current(self.site_path(), cached.head.source_version)
    }

    #[inline]
    fn site_path(&self) -> &[u8] {
        self.path.map_or(NOT_FOUND_PAGE.as_bytes(), RequestPath::as_bytes)
    }

    /// Finds the file in storage, but neither reads nor caches it.
    async fn dry_run(self, trace: &Trace, is_cached: bool) -> Option<Response> {
        let path = self.path?;
        explain::stored(trace, is_cached);
        match self.served.locate(path).await {
            Ok(Located::File(file)) => Some(explain::file(trace, &file.name, is_cached)),
            Ok(Located::Redirect) => Some(slash_redirect(trace, self.request, path)),
            Ok(Located::Nothing) => {
                explain::not_in_storage(trace);
                None
            }
            Err(error) => Some(explain::storage_error(trace, &error)),
        }
    }

    /// Reads the file, or waits for another request that is reading it.
    async fn read_from_storage(self, outdated: Option<CachedResponse>) -> Option<Response> {
        let cache = &self.cx.edge().cache;
        let request_headers = &self.request.headers;
        let reason = if outdated.is_some() { ForwardReason::Stale } else { ForwardReason::UriMiss };
        let mut is_popular = false;
        if let Some(open) =
            open_files::get(&self.served.folder, self.site_path(), self.key, request_headers)
        {
            // From memory it needs no checks, and no reads for TLS.
            let length = open.file.content.length();
            is_popular = open.has_become_popular
                && length <= POPULAR_BYTES_MAX
                && cache.has_free_room_for(length);
            if !is_popular {
                return Some(self.respond_uncached(&open.file).with_outcome(reason));
            }
        }
        let leader = match self.served.reads.join(self.key, &Variant::default()) {
            Join::Leader(leader) => Some(leader),
            Join::Waiter(waiter) => {
                if let Some(cached) = waiter.result().await
                    && self.is_current(&cached)
                    && cache.is_usable_for(&cached, self.key, request_headers)
                    && let Some(response) = self.respond_from_cache(&cached, Access::Hit)
                {
                    return Some(
                        response.with_outcome(ForwardInfo { collapsed: true, ..reason.into() }),
                    );
                }
                None
            }
        };
        // These are taken before the read, so that a purge or a change during it is not missed.
        let purge_sequence = cache.latest_purge_sequence();
        let generation = self.served.folder.generation(self.site_path());
        let file = match self.load(is_popular).await {
            Ok(file) => Rc::new(file?),
            Err(error) => {
                self.report(&error);
                return Some(responses::storage_error().with_outcome(reason));
            }
        };
        let generation = if file.is_watched { generation } else { Folder::unwatched(generation) };
        if let Some(bytes) = &file.content.bytes {
            let head = NewHead {
                status: file.status,
                headers: file.headers.clone(),
                freshness: Freshness::default(),
                variant: Variant::new(&file.headers, request_headers, !file.has_siblings),
                tags: Tags::default(),
                transcode_from: file.transcode_from,
                source_version: generation,
                purge_sequence,
            };
            if let Some(cached) = self.store(head, bytes, outdated)
                && let Some(response) = self.respond_from_cache(&cached, Access::Fill)
            {
                if let Some(leader) = leader {
                    leader.finish(cached);
                }
                return Some(response.with_outcome(ForwardInfo { stored: true, ..reason.into() }));
            }
        } else {
            open_files::keep(self.key, &file, generation, request_headers);
        }
        let mut response = self.respond_uncached(&file);
        self.set_location(&mut response);
        Some(response.with_outcome(reason))
    }

    async fn load(self, is_popular: bool) -> io::Result<Option<LoadedFile>> {
        let loader = Loader {
            path: self.path.map(RequestPath::to_owned),
            accepted: AcceptEncoding::read(&self.request.headers),
            compress: self.cx.route().compress,
            is_popular,
            bytes_max: self.cx.edge().cache.limits().object_bytes,
        };
        let served = Arc::clone(self.served);
        self.cx.count(Counter::StorageReads);
        tokio::task::spawn_blocking(move || loader.load(&served.folder)).await?
    }

    fn report(self, error: &io::Error) {
        static LOG: Throttle = Throttle::new();
        self.cx.count(Counter::StorageErrors);
        if LOG.allows() {
            let path = self.request.target.path();
            tracing::warn!("{}: cannot read {path}: {error}", self.served.name);
        }
    }

    /// Caches a small file. If it has not changed, its compressed copies are kept.
    fn store(
        self,
        head: NewHead,
        bytes: &[u8],
        outdated: Option<CachedResponse>,
    ) -> Option<CachedResponse> {
        let cache = &self.cx.edge().cache;
        if let Some(old) = outdated {
            // The `ETag` changes with the bytes. An error page has none.
            if old.head.headers.unpack() == head.headers && old.head.status.is_success() {
                return Some(cache.freshen(&old, head));
            }
            cache.remove(&old);
        }
        let (cached, filler) =
            cache.insert_in_memory(self.key, head, Some(bytes.len() as u64)).ok()?;
        filler.fill_from_bytes(bytes);
        Some(cached)
    }

    #[inline]
    fn respond_with_hit(self, cached: &CachedResponse) -> Option<Response> {
        let response = self.respond_from_cache(cached, Access::Hit)?;
        Some(response.with_outcome(Outcome::Hit(Tier::Memory)))
    }

    /// `None` if the body has just been evicted.
    #[inline]
    fn respond_from_cache(self, cached: &CachedResponse, access: Access) -> Option<Response> {
        let builder = ResponseBuilder::of(self.request, cached, Role::Site);
        if let Some(response) =
            builder.check_stored_preconditions(&self.cx.edge().cache, cached, access)
        {
            return Some(response);
        }
        let mut response = builder.build_from_stored_body(
            &self.cx.edge().cache,
            cached,
            ReadOptions { access, no_transform: false },
            |opened, _| Body::Stored(opened.reader),
            |opened, range| opened.reader.slice(range).map(Body::Stored),
        )?;
        self.set_location(&mut response);
        Some(response)
    }

    fn respond_uncached(self, file: &LoadedFile) -> Response {
        let &LoadedFile { status, ref headers, ref content, .. } = file;
        let validators = Validators::of(headers);
        let builder =
            ResponseBuilder { request: self.request, status, validators, role: Role::Site };
        if let Some(response) = builder.check_preconditions(|| headers.clone()) {
            return response;
        }
        let length = content.length();
        let read = |range| Some(content.read(range));
        if let Some(ranges) = builder.ranges(length)
            && let Some(response) = respond_with_ranges(headers.clone(), length, ranges, read)
        {
            return response;
        }
        Response::new(status, headers.clone(), content.read(0..length))
    }

    /// A redirect keeps the request's query, so its `Location` cannot come from the cache.
    #[inline]
    fn set_location(self, response: &mut Response) {
        if response.status == StatusCode::MOVED_PERMANENTLY
            && let Some(path) = self.path
        {
            response.headers.insert(LOCATION, path.redirect(self.request.target.query()));
        }
    }
}
