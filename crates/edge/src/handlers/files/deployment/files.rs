//! Gets a deployment's file: the path filter first, then one piece of the index, then the object.

use std::cell::Cell;
use std::io;
use std::ops::Range;

use forestall_cache::{PIECE_BYTES, Tier, piece_range};
use forestall_http1::Headers;
use forestall_http1::name::{CACHE_CONTROL, CONTENT_ENCODING};
use forestall_policy::coding::{self, AcceptEncoding, Coding};
use forestall_policy::conditional::{Role, Validators};
use forestall_site::{
    Action, File, Indexed, NOT_FOUND_PAGE, PART_BYTES, Piece, RequestPath, StorageError,
    is_certainly_hashed,
};
use futures_util::{StreamExt, stream};
use http::{Method, StatusCode};

use super::content::Content;
use super::explain;
use super::objects::{ObjectReader, ObjectRef};
use super::site::ActiveDeployment;
use crate::handlers::files::explain::slash_redirect;
use crate::handlers::files::responses;
use crate::handlers::files::site::{self, FileName, NotFound, SiteFiles};
use crate::handlers::response_builder::{ResponseBuilder, respond_with_ranges};
use crate::message::{Body, Outcome, Request, Response};
use crate::metrics::Counter;
use crate::route::Route;

/// How many parts of a large file are fetched ahead of its client.
const PARTS_AHEAD: usize = 4;

const IMMUTABLE: &str = "public, max-age=31536000, immutable";

const _: () = assert!(PART_BYTES == PIECE_BYTES, "a stored part is one piece in the cache");

/// A deployment's files, as one request reads them.
pub(super) struct DeploymentFiles<'a> {
    pub(super) objects: ObjectReader<'a>,
    pub(super) active: &'a ActiveDeployment,
    pub(super) route: &'a Route,
    /// Set once the store is found to lack an object that the deployment names.
    pub(super) is_object_missing: Cell<bool>,
}

/// What the filter and the index say about a path.
struct IndexLookup {
    found: Option<Indexed>,
    /// Where the piece of the index came from, or `Filtered` if none was read.
    outcome: Outcome,
}

/// A file's whole body, in one coding.
struct EncodedFile {
    coding: Coding,
    content: Content,
    outcome: Outcome,
}

impl SiteFiles for DeploymentFiles<'_> {
    async fn get(&self, request: &Request, path: &RequestPath<'_>) -> Result<Response, NotFound> {
        let trace = self.objects.cx.dry_run();
        let lookup = self.locate(path).await;
        if let Some(trace) = trace {
            let is_filtered = lookup.as_ref().is_ok_and(|it| it.outcome == Outcome::Filtered);
            explain::path_filter(trace, &self.active.live, !is_filtered);
        }
        let Ok(IndexLookup { found, outcome }) = lookup else {
            return Ok(responses::storage_error());
        };
        let Some(found) = found else {
            if let Some(trace) = trace {
                explain::not_found(trace, outcome != Outcome::Filtered);
            }
            return Err(NotFound(outcome));
        };
        if self.route.withholds(path) {
            return Err(NotFound(Outcome::Local));
        }
        Ok(match (found.action, trace) {
            (Action::Redirect, Some(trace)) => slash_redirect(trace, request, path),
            (Action::Redirect, None) => {
                let location = path.redirect(request.target.query());
                responses::redirect(StatusCode::MOVED_PERMANENTLY, &location).with_outcome(outcome)
            }
            (Action::Serve, Some(trace)) => explain::file(trace, &found),
            (Action::Serve, None) => {
                let response = self.respond(request, &found, outcome).await;
                response.unwrap_or_else(responses::storage_error)
            }
        })
    }

    async fn file_name(&self, _: &Request, path: &RequestPath<'_>) -> FileName {
        match self.locate(path).await.map(|lookup| lookup.found) {
            Ok(Some(Indexed { action: Action::Serve, name, .. })) => FileName::Found(name),
            Ok(_) => FileName::None,
            Err(_) => FileName::Unknown,
        }
    }

    async fn not_found_page(&self, request: &Request) -> Option<Response> {
        site::error_page(self, request, NOT_FOUND_PAGE, StatusCode::NOT_FOUND).await
    }
}

impl DeploymentFiles<'_> {
    async fn locate(&self, path: &RequestPath<'_>) -> Result<IndexLookup, StorageError> {
        if let Some(page) = self.active.live.not_found_page()
            && page.is_at(path)
        {
            let found = Some(page.indexed().clone());
            return Ok(IndexLookup { found, outcome: Outcome::Hit(Tier::Memory) });
        }
        let lookup = self.search_indexes(path).await;
        if let Err(error) = &lookup
            && let Some(trace) = self.objects.cx.dry_run()
        {
            explain::index_error(trace, error);
        }
        lookup
    }

    /// Searches the live deployment's files, and then the assets that it has dropped.
    async fn search_indexes(&self, path: &RequestPath<'_>) -> Result<IndexLookup, StorageError> {
        let cx = self.objects.cx;
        let mut outcome = Outcome::Filtered;
        for deployment in self.active.deployments() {
            if !deployment.may_contain(path) {
                continue;
            }
            let read = self.objects.get_bytes(ObjectRef::IndexPiece(deployment.piece(path))).await;
            let (piece, piece_outcome) = read.inspect_err(|error| self.note_failure(error))?;
            outcome = piece_outcome;
            let found = Piece::new(&piece).and_then(|piece| piece.locate(path));
            match found.map_err(|bad| StorageError::Failed(bad.to_string()))? {
                Some(found) if found.is_served(cx.now(), self.active.live.rules()) => {
                    return Ok(IndexLookup { found: Some(found), outcome });
                }
                None if deployment.filter_error().is_none() => {
                    cx.count(Counter::FilterFalsePositives);
                }
                _ => {}
            }
        }
        Ok(IndexLookup { found: None, outcome })
    }

    /// `None` if the bytes cannot be read. A response that needs none gets the `index_outcome`.
    async fn respond(
        &self,
        request: &Request,
        found: &Indexed,
        index_outcome: Outcome,
    ) -> Option<Response> {
        let file = found.file;
        let mut headers = responses::file_headers(&found.name, file.charset(), Some(file.modified));
        responses::set_etag(&mut headers, &file.object.hash.to_hex());
        if is_certainly_hashed(&found.name) && self.is_named_by_client(request, &found.name) {
            headers.insert(CACHE_CONTROL, IMMUTABLE);
        }
        let may_compress = self.route.compress
            && file.codings().next().is_some()
            && !headers.contains(CONTENT_ENCODING);
        if may_compress {
            coding::vary_by_coding(&mut headers);
        }
        let status = StatusCode::OK;
        let validators = Validators::of(&headers);
        let builder = ResponseBuilder { request, status, validators, role: Role::Site };
        if let Some(response) = builder.check_preconditions(|| headers.clone()) {
            return Some(response.with_outcome(index_outcome));
        }
        // Ranges count the uncompressed bytes.
        let accepted = if may_compress && builder.range_specs().is_none() {
            AcceptEncoding::read(&request.headers)
        } else {
            AcceptEncoding::default()
        };
        let best = accepted.best(file.codings());
        let mut encoded = None;
        if best != Coding::Identity || file.object.length <= PIECE_BYTES {
            encoded = self.read_whole(found, best).await;
        } else if request.method == Method::HEAD {
            let body = self.stream_parts(file, 0..file.object.length, None);
            return Some(Response::new(status, headers, body).with_outcome(index_outcome));
        } else {
            let in_parts = Box::pin(self.respond_in_parts(&builder, headers.clone(), file));
            if let Some(response) = in_parts.await {
                return Some(response);
            }
        }
        let EncodedFile { coding, content, outcome } = match encoded {
            Some(encoded) => encoded,
            None => Box::pin(self.any_cached_copy(file, accepted)).await?,
        };
        let length = content.length();
        let ranges = builder.ranges(length);
        if coding != Coding::Identity {
            coding::set_transcoded_headers(&mut headers, coding);
        }
        // A compressed copy is not read again, since a later deploy may have replaced it.
        let is_resumable = coding == Coding::Identity && content.may_be_lost();
        let slice = |range| {
            if !is_resumable {
                return content.slice(range);
            }
            let whole = ObjectRef::Whole(file, coding);
            content.slice_or_reread(range, self.objects.owned().get(whole))
        };
        let response = match ranges {
            Some(ranges) => respond_with_ranges(headers, length, ranges, slice)?,
            None if is_resumable => Response::new(status, headers, slice(0..length)?),
            None => Response::new(status, headers, content.into_body()),
        };
        Some(response.with_outcome(outcome))
    }

    /// `false` if a rule or a route has led to this file from another path, which may lead to
    /// another file tomorrow.
    fn is_named_by_client(&self, request: &Request, name: &[u8]) -> bool {
        self.route.rewrite.is_none()
            && request.client_target().normal_path().is_ok_and(|path| path.as_bytes() == name)
    }

    async fn read_whole(&self, found: &Indexed, coding: Coding) -> Option<EncodedFile> {
        if let Some(page) = self.active.live.not_found_page()
            && page.indexed().name == found.name
            && let Some(bytes) = page.copy(coding)
        {
            let content = Content::Uncached(bytes.clone());
            return Some(EncodedFile { coding, content, outcome: Outcome::Hit(Tier::Memory) });
        }
        let read = self.objects.get(ObjectRef::Whole(found.file, coding)).await;
        let (content, outcome) = read.inspect_err(|error| self.note_failure(error)).ok()?;
        Some(EncodedFile { coding, content, outcome })
    }

    fn note_failure(&self, error: &StorageError) {
        if matches!(error, StorageError::Missing(_)) {
            self.is_object_missing.set(true);
        }
    }

    /// The fallback when the best copy cannot be read. It is decoded if the client needs that.
    async fn any_cached_copy(&self, file: File, accepted: AcceptEncoding) -> Option<EncodedFile> {
        for coding in file.codings().chain([Coding::Identity]) {
            let cached = self.objects.get_cached(ObjectRef::Whole(file, coding)).await;
            let Some((content, outcome)) = cached else { continue };
            if accepted.allows(coding) {
                return Some(EncodedFile { coding, content, outcome });
            }
            let copy = content.into_bytes().await.ok()?;
            let plain = tokio::task::spawn_blocking(move || file.object.decode(&copy, coding));
            let content = Content::Uncached(plain.await.ok()??);
            return Some(EncodedFile { coding: Coding::Identity, content, outcome });
        }
        None
    }

    /// Serves a large file. The head waits for the first part, so that an outage gives a 503.
    async fn respond_in_parts(
        &self,
        builder: &ResponseBuilder<'_>,
        headers: Headers,
        file: File,
    ) -> Option<Response> {
        let length = file.object.length;
        let ranges = builder.ranges(length);
        let start = ranges.iter().flatten().next().map_or(0, |range| range.start);
        let read = self.objects.get_part(file, start / PIECE_BYTES).await;
        let (first_part, outcome) = read.inspect_err(|error| self.note_failure(error)).ok()?;
        let mut first_part = Some(first_part);
        let mut stream = |range| self.stream_parts(file, range, first_part.take());
        let response = match ranges {
            Some(ranges) => respond_with_ranges(headers, length, ranges, |it| Some(stream(it)))?,
            None => Response::new(builder.status, headers, stream(0..length)),
        };
        Some(response.with_outcome(outcome))
    }

    /// `range` of a large file. `first_part` is the part in which it begins, if that has been read.
    fn stream_parts(&self, file: File, range: Range<u64>, mut first_part: Option<Content>) -> Body {
        let Range { start, end } = range;
        let objects = self.objects.owned();
        let read_part = move |index| {
            let objects = objects.clone();
            let already_read = first_part.take();
            async move {
                let content = match already_read {
                    Some(content) => content,
                    None => {
                        objects.clone().get_part(file, index).await.map_err(io::Error::other)?
                    }
                };
                let part = piece_range(index, file.object.length);
                let wanted = start.saturating_sub(part.start)..end.min(part.end) - part.start;
                content
                    .slice_or_reread(wanted, objects.get_part(file, index))
                    .ok_or_else(|| io::Error::other("a part left the cache as it was opened"))
            }
        };
        let parts = stream::iter(start / PIECE_BYTES..end.div_ceil(PIECE_BYTES)).map(read_part);
        Body::concat(parts.buffered(PARTS_AHEAD), Some(end - start))
    }
}
