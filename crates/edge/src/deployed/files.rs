//! A deployment's files: the path filter first, then one piece of the index, then the object.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use forestall_cache::{PIECE_BYTES, piece_range};
use forestall_policy::Time;
use forestall_policy::coding::{self, Accepted, Coding};
use forestall_policy::conditional::{Role, Validators};
use forestall_site::{Action, File, Indexed, PART_BYTES, Piece, RequestPath, StorageError};
use futures_util::{StreamExt, TryStreamExt, stream};
use http::header::{CONTENT_ENCODING, ETAG};
use http::{HeaderMap, Method, StatusCode};

use super::objects::{Content, Objects, Wanted};
use super::site::View;
use crate::body::Body;
use crate::inbound::Inbound;
use crate::metrics::Counter;
use crate::present::site::{self, FileName, Files, NOT_FOUND_PAGE, Waiting};
use crate::present::{Presentation, in_ranges};
use crate::reply::{Outcome, Reply};
use crate::route::Route;

/// How many parts of a large file are fetched ahead of its client.
const PARTS_AHEAD: usize = 4;

const _: () = assert!(PART_BYTES == PIECE_BYTES, "a stored part is one piece in the cache");

/// One deployment, as one request sees it.
#[derive(Clone, Copy)]
pub(super) struct Deployed<'a> {
    pub(super) objects: Objects<'a>,
    pub(super) view: &'a View,
    pub(super) route: &'a Route,
    pub(super) now: Time,
    /// Set if the store lacks something that the deployment names.
    pub(super) is_lost: &'a AtomicBool,
}

impl Files for Deployed<'_> {
    async fn get(&self, request: &Inbound, path: &RequestPath<'_>) -> Result<Reply, Outcome> {
        let reply = match self.locate(path).await {
            Ok((None, outcome)) => return Err(outcome),
            Ok(_) if self.route.withholds(path) => return Err(Outcome::Local),
            Ok((Some(Indexed { action: Action::Redirect, .. }), outcome)) => {
                let location = path.redirect(request.target.query());
                Some(site::redirect(StatusCode::MOVED_PERMANENTLY, &location).because(outcome))
            }
            Ok((Some(found), outcome)) => self.respond(request, &found, outcome).await,
            Err(_) => None,
        };
        Ok(reply.unwrap_or_else(site::unreadable))
    }

    async fn name(&self, _: &Inbound, path: &RequestPath<'_>) -> FileName {
        self.locate(path).await.map_or(FileName::Unknown, |(found, _)| name_of(found))
    }

    async fn not_found(&self, request: &Inbound) -> Option<Reply> {
        site::error_page(self, request, NOT_FOUND_PAGE, StatusCode::NOT_FOUND).await
    }
}

pub(super) fn name_of(found: Option<Indexed>) -> FileName {
    match found {
        Some(Indexed { action: Action::Serve, name, .. }) => FileName::Found(name),
        _ => FileName::None,
    }
}

impl Deployed<'_> {
    /// Looks among the deployment's files, and then among the assets that it has dropped.
    async fn locate(
        self,
        path: &RequestPath<'_>,
    ) -> Result<(Option<Indexed>, Outcome), StorageError> {
        let mut outcome = Outcome::Filtered;
        for deployment in self.view.deployments().filter(|deployment| deployment.may_contain(path))
        {
            let piece;
            let read = self.objects.in_one_slice(Wanted::Piece(deployment.piece(path))).await;
            (piece, outcome) = self.noting_loss(read)?;
            let found = Piece::new(&piece).and_then(|piece| piece.locate(path));
            match found.map_err(|bad| StorageError::Failed(bad.to_string()))? {
                Some(found) if found.is_served(self.now, self.view.live.rules()) => {
                    return Ok((Some(found), outcome));
                }
                None if deployment.filter_trouble().is_none() => {
                    self.objects.client.count(Counter::FilterFalsePositives);
                }
                _ => {}
            }
        }
        Ok((None, outcome))
    }

    /// `None` if the bytes cannot be had. `outcome` is that of the look at the index.
    async fn respond(self, request: &Inbound, found: &Indexed, outcome: Outcome) -> Option<Reply> {
        let Indexed { name, file, .. } = found;
        let mut headers = site::describe_file(name, file.charset(), Some(file.modified));
        headers.insert(ETAG, site::entity_tag(&file.object.hash.to_hex()));
        let is_compressed = self.route.compress
            && file.codings().next().is_some()
            && !headers.contains_key(CONTENT_ENCODING);
        if is_compressed {
            coding::vary_by_coding(&mut headers);
        }
        let validators = &Validators::of(&headers);
        let view = Presentation { request, status: StatusCode::OK, validators, role: Role::Site };
        if let Some(reply) = view.unmet(|| headers.clone()) {
            return Some(reply.because(outcome));
        }
        // Ranges count the plain bytes.
        let accepted = match is_compressed && view.specs().is_none() {
            true => Accepted::read(&request.headers),
            false => Accepted::default(),
        };
        let best = accepted.best(file.codings());
        let mut copy = None;
        if best != Coding::Identity || file.object.length <= PIECE_BYTES {
            let read = self.objects.get(Wanted::Whole(file.object, best)).await;
            copy = self.noting_loss(read).ok().map(|got| (best, got));
        } else if request.method == Method::HEAD {
            return Some(
                Reply::new(view.status, headers, self.parts(*file, 0..file.object.length, None))
                    .because(outcome),
            );
        } else if let Some(reply) = self.respond_in_parts(&view, headers.clone(), *file).await {
            return Some(reply);
        }
        let (coding, (content, outcome)) = match copy {
            Some(copy) => copy,
            None => Box::pin(self.other_copy(*file, accepted)).await?,
        };
        if coding != Coding::Identity {
            coding::describe_recoded(&mut headers, coding);
        }
        let reply = match view.ranges(content.length()) {
            Some(ranges) => in_ranges(headers, content.length(), ranges, |r| content.slice(r))?,
            None => Reply::new(view.status, headers, content.into_body()),
        };
        Some(reply.because(outcome))
    }

    fn noting_loss<T>(self, read: Result<T, StorageError>) -> Result<T, StorageError> {
        if matches!(read, Err(StorageError::Missing(_))) {
            self.is_lost.store(true, Relaxed);
        }
        read
    }

    /// With the best copy out of reach, any that is cached will do, decoded if need be.
    async fn other_copy(
        self,
        file: File,
        accepted: Accepted,
    ) -> Option<(Coding, (Content, Outcome))> {
        for coding in file.codings().chain([Coding::Identity]) {
            let Some((content, outcome)) =
                self.objects.cached(Wanted::Whole(file.object, coding)).await
            else {
                continue;
            };
            if accepted.allows(coding) {
                return Some((coding, (content, outcome)));
            }
            let copy = content.into_bytes().await.ok()?;
            let plain = tokio::task::spawn_blocking(move || file.object.decode(&copy, coding));
            return Some((Coding::Identity, (Content::Loose(plain.await.ok()??), outcome)));
        }
        None
    }

    /// The head waits for the first part, so that storage which is down gives a 503.
    async fn respond_in_parts(
        self,
        view: &Presentation<'_>,
        headers: HeaderMap,
        file: File,
    ) -> Option<Reply> {
        self.objects.waiting.begin().await;
        let object = file.object;
        let ranges = view.ranges(object.length);
        let at =
            ranges.as_ref().and_then(|ranges| ranges.first()).map_or(0, |r| r.start / PIECE_BYTES);
        let (first, outcome) = self.noting_loss(self.objects.part(file, at).await).ok()?;
        let mut first = Some(first);
        let mut read = |range| self.parts(file, range, first.take());
        let reply = match ranges {
            Some(ranges) => in_ranges(headers, object.length, ranges, |range| Some(read(range)))?,
            None => Reply::new(view.status, headers, read(0..object.length)),
        };
        Some(reply.because(outcome))
    }

    /// `range` of a large file. `first` is the part in which it begins, if that is at hand.
    fn parts(self, file: File, range: Range<u64>, mut first: Option<Content>) -> Body {
        let (client, site) = (Arc::clone(self.objects.client), Arc::clone(self.objects.site));
        let (Range { start, end }, admit) = (range, self.objects.admit);
        let part = move |at| {
            let (client, site, held) = (Arc::clone(&client), Arc::clone(&site), first.take());
            async move {
                let objects =
                    Objects { client: &client, site: &site, admit, waiting: Waiting::Allowed };
                let content = match held {
                    Some(content) => content,
                    None => objects.part(file, at).await.map_err(io::Error::other)?.0,
                };
                let whole = piece_range(at, file.object.length);
                let inside = content
                    .slice(start.saturating_sub(whole.start)..end.min(whole.end) - whole.start);
                inside
                    .map(Body::into_bytes)
                    .ok_or(io::Error::other("a part left the cache as it was opened"))
            }
        };
        let parts = stream::iter(start / PIECE_BYTES..end.div_ceil(PIECE_BYTES)).map(part);
        Body::stream(parts.buffered(PARTS_AHEAD).try_flatten(), Some(end - start))
    }
}
