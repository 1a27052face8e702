//! One trip to the origin on the cache's behalf, and what becomes of the response.
//!
//! Being wrong here hands one client's page to another. So a response reaches the cache, and the
//! waiters, only after the policy has judged it.

use std::ops::Range;

use forestall_cache::{Claim, Draft, Filler, Found, Lead, Sequence, Tags, Visit};
use forestall_policy::coding::{self, Accepted, Coding};
use forestall_policy::conditional::{Role, Validators, restore_origin_tags};
use forestall_policy::range::Extent;
use forestall_policy::{
    Comparison, Freshness, Outage, Refusal, Timing, Variant, credentials, is_about_the_request,
    judge, range, update,
};
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, stream};
use http::header::ACCEPT_ENCODING;
use http::{HeaderMap, Method, StatusCode};

use super::{Landing, Trip, credentialed, pieces, relay, tier};
use crate::origin::{Answer, Download, Failure, Upload};
use crate::present::Presentation;
use crate::reply::{Forward, Reason, Reply};

#[derive(Debug)]
pub(super) struct Fetch {
    pub(super) trip: Box<Trip>,
    pub(super) reason: Reason,
    /// The stored response that the origin is asked to validate.
    pub(super) stale: Option<Found>,
    pub(super) mode: Mode,
    pub(super) lead: Option<Lead<Landing>>,
}

/// What the origin is asked for.
#[derive(Debug)]
pub(super) enum Mode {
    /// What can be stored, in place of what this one client wants.
    Shared,
    /// The same without a range, since the origin's answer to one could not be trusted.
    Unranged,
    /// The response is unlikely to be stored, so the client's own conditions and ranges stay.
    AsSent,
    /// The request has credentials, and may be signed, so nothing in it changes.
    Credentialed { stored: Option<Found>, lead: Option<Lead<()>> },
    /// The whole of what an anonymous client gets, to compare with a credentialed response.
    Comparison,
}

/// When a fetch ran, by the clock and in the order of purges.
#[derive(Clone, Copy, Debug)]
pub(super) struct Moment {
    pub(super) timing: Timing,
    born: Sequence,
}

/// A response that the policy lets us store.
#[derive(Debug)]
pub(super) struct Judged {
    freshness: Freshness,
    tags: Option<Tags>,
    born: Sequence,
}

impl Fetch {
    pub(super) async fn run(mut self) -> Reply {
        let request = &self.trip.query.request;
        let stays_head = self.is_as_sent() || self.stale.is_some();
        let method = if stays_head { request.method.clone() } else { Method::GET };
        let span = pieces::first_wanted(request)
            .filter(|_| matches!(self.mode, Mode::Shared | Mode::Comparison));
        let (born, requested) = (self.trip.cache().sequence(), self.trip.now());
        let adjust = |headers: &mut HeaderMap| self.adjust(headers, span.as_ref());
        let answer = match self.trip.way().send(request, &method, adjust, Upload::NONE).await {
            Ok(answer) => answer,
            Err(failure) => {
                // An origin may be slow for one user alone.
                let is_own = failure == Failure::Slow && self.trip.query.asked.has_credentials();
                self.land(Landing::Failed(if is_own { Failure::Broken } else { failure }));
                let reason = self.reason.into();
                let stale = self.trip.stand_in(self.stale_to_serve(), Outage::Unreachable, reason);
                return stale.unwrap_or_else(|| failure.reply(reason));
            }
        };
        let moment = Moment { timing: Timing { requested, received: self.trip.now() }, born };
        if matches!(answer.status.as_u16(), 500 | 502..=504) {
            let forward = Forward { status: Some(answer.status), ..self.reason.into() };
            if let Some(reply) =
                self.trip.stand_in(self.stale_to_serve(), Outage::ServerError, forward)
            {
                self.land(Landing::ServerError(answer.status));
                return reply;
            }
        }
        if let Mode::Credentialed { stored, lead } = &mut self.mode {
            let (stored, lead) = (stored.take(), lead.take());
            return Box::pin(self.credentialed(answer, moment, stored, lead)).await;
        }
        if matches!(self.mode, Mode::Comparison) && credentialed::is_trouble(answer.status) {
            return self.relay(answer);
        }
        if let Some(stale) = &self.stale {
            self.trip.purge_if_gone(stale, answer.status);
        }
        match self.extent(&answer, span.as_ref()) {
            Extent::Whole => {}
            Extent::Unknown if span.is_some() => {
                // A second request might not get the same answer, as with a link that works once.
                if self.judge(answer.status, &answer.headers, moment).is_ok() {
                    drop(answer);
                    return Fetch { mode: Mode::Unranged, ..self }.run_boxed().await;
                }
            }
            Extent::Part | Extent::Unknown => {
                self.refused(Refusal::Partial, answer.status);
                // If the range was ours, these are not the bytes that the client asked for.
                let reply = span.is_none().then(|| self.relay(answer));
                return self.or_pass(reply).await;
            }
        }
        match (answer.status.as_u16(), self.stale.clone(), span) {
            (304, Some(stale), _) => Box::pin(self.validated(&stale, answer, moment)).await,
            (200, Some(stale), _) if method == Method::HEAD => {
                Box::pin(self.headed(&stale, answer, moment)).await
            }
            (206 | 416, _, Some(span)) => Box::pin(self.first_piece(span, answer, moment)).await,
            (304 | 206, ..) => self.about_one_request(answer, moment),
            _ if method == Method::HEAD => {
                self.remove_outdated(answer.status);
                self.about_one_request(answer, moment)
            }
            _ => {
                let reply =
                    self.whole(answer, moment).unwrap_or_else(|answer| Some(self.relay(*answer)));
                self.or_pass(reply).await
            }
        }
    }

    /// Runs it for the cache's sake alone.
    pub(super) fn run_unattended(self) {
        tokio::spawn(self.run_boxed().map(drop));
    }

    pub(super) fn run_boxed(self) -> BoxFuture<'static, Reply> {
        Box::pin(self.run())
    }

    fn is_as_sent(&self) -> bool {
        matches!(self.mode, Mode::AsSent | Mode::Credentialed { .. })
    }

    /// A comparison has no client, and needs the origin's own answer.
    fn stale_to_serve(&self) -> Option<&Found> {
        self.stale.as_ref().filter(|_| !matches!(self.mode, Mode::Comparison))
    }

    /// How much a 2xx that is no 206 holds. `span` is the range that we asked for.
    pub(super) fn extent(&self, answer: &Answer, span: Option<&Range<u64>>) -> Extent {
        if !answer.status.is_success() || answer.status == StatusCode::PARTIAL_CONTENT {
            return Extent::Whole;
        }
        let sent = match span {
            Some(span) => Some(vec![range::Spec::Span(span.start, span.end - 1)]),
            None if self.is_as_sent() => range::requested(&self.trip.query.request.headers),
            None => None,
        };
        range::extent(&answer.headers, sent.as_deref(), answer.body.remaining())
    }

    fn adjust(&self, headers: &mut HeaderMap, span: Option<&Range<u64>>) {
        match (&self.mode, &self.stale) {
            (Mode::Credentialed { .. }, _) => return restore_origin_tags(headers),
            (Mode::AsSent, _) => restore_origin_tags(headers),
            (Mode::Shared | Mode::Unranged, Some(stale)) => {
                update::remove_conditions(headers);
                update::add_validators(
                    headers,
                    &stale.head.stored_headers(),
                    &stale.head.freshness,
                );
            }
            (Mode::Shared | Mode::Unranged | Mode::Comparison, _) => {
                update::remove_conditions(headers)
            }
        }
        if self.lead.is_some() {
            headers.append(tier::CDN_LOOP, self.trip.loop_mark());
        }
        match span {
            Some(span) => pieces::ask_for(span, headers),
            None if headers.contains_key(ACCEPT_ENCODING) => {
                headers.insert(ACCEPT_ENCODING, Accepted::read(headers).to_header());
            }
            None => {}
        }
    }

    /// Stores a complete response, or else gives it back. `None` if it has gone again already.
    pub(super) fn whole(
        &mut self,
        answer: Answer,
        moment: Moment,
    ) -> Result<Option<Reply>, Box<Answer>> {
        let Answer { status, headers, body } = answer;
        let stored = self.judge(status, &headers, moment).and_then(|judged| {
            let recodable =
                coding::recodable(status, &headers).filter(|_| self.trip.route().compress);
            let (draft, unshared) = self.draft(status, headers.clone(), judged, recodable);
            let (cache, query, length) = (self.trip.cache(), &self.trip.query, body.remaining());
            if query.request.method == Method::HEAD && length > Some(cache.limits().object_bytes) {
                // Nobody has asked for all those bytes.
                return Err(Refusal::TooLarge);
            }
            let (found, filler) = cache.admit(&query.key, draft, length, self.claim())?;
            Ok((found, filler, unshared))
        });
        match stored {
            Ok((found, filler, unshared)) => Ok(self.fill(&found, filler, unshared, body)),
            Err(refusal) => {
                self.refused(refusal, status);
                Err(Box::new(Answer { status, headers, body }))
            }
        }
    }

    fn fill(
        &mut self,
        found: &Found,
        filler: Filler,
        unshared: HeaderMap,
        body: Download,
    ) -> Option<Reply> {
        let fits = |&length: &u64| length <= self.trip.cache().limits().object_bytes;
        let (length, mut rest) = (body.remaining().filter(fits), body.into_bytes());
        // Most small bodies came with their head, and need no task. Text has one to compress it.
        let is_simple = length.is_some() && found.head.recodable.is_none();
        match is_simple.then(|| rest.next().now_or_never()).flatten().flatten() {
            Some(Ok(data)) if length == Some(data.len() as u64) => {
                filler.fill_with(&data);
                self.admitted(found, unshared, None)
            }
            first => {
                // The client takes its seat first, so no byte can be gone before it reads.
                let reply = self.admitted(found, unshared, None);
                tokio::spawn(filler.fill_from(stream::iter(first).chain(rest)));
                reply
            }
        }
    }

    pub(super) fn claim(&self) -> Claim {
        let is_second = self.stale.is_some() || self.lead.as_ref().is_some_and(Lead::has_waiters);
        Claim { admit: self.trip.route().admit, is_second }
    }

    /// Handles a 304 (RFC 9111 §4.3.4).
    async fn validated(mut self, stale: &Found, answer: Answer, moment: Moment) -> Reply {
        let status = stale.head.status;
        let mut headers = stale.head.stored_headers();
        update::freshen(&mut headers, &answer.headers);
        let recodable = stale.head.recodable;
        if !stale.head.validators.agree_with(&Validators::of(&answer.headers))
            || (recodable.is_some() && coding::recodable(status, &headers) != recodable)
        {
            // It speaks of another version, or forbids the codings that we hold.
            self.trip.cache().remove(stale);
            return Fetch { stale: None, ..self }.run_boxed().await;
        }
        let verdict = self.judge(status, &headers, moment);
        let (judged, refusal) = match verdict {
            Ok(judged) => (judged, None),
            Err(refusal) => (
                Judged { freshness: Freshness::default(), tags: None, born: moment.born },
                Some(refusal),
            ),
        };
        let tags = judged.tags.clone().or_else(|| Some(stale.head.tags.clone()));
        let (draft, unshared) = self.draft(status, headers, Judged { tags, ..judged }, recodable);
        let (cache, query) = (self.trip.cache(), &self.trip.query);
        let reply = if refusal.is_none() && cache.suits(stale, &query.key, &query.request.headers) {
            let fresh = cache.freshen(stale, draft);
            self.admitted(&fresh, unshared, Some(answer.status))
        } else {
            // The origin has vouched for these bytes to this client, but to nobody else.
            let reply = self.trip.respond(&stale.with_private_head(draft), Visit::First);
            refusal.into_iter().for_each(|refusal| self.refused(refusal, status));
            let forward = Forward { status: Some(answer.status), ..self.reason.into() };
            reply.map(|reply| own(reply, unshared).because(forward))
        };
        self.or_pass(reply).await
    }

    /// Handles a 200 to `HEAD`, which validates or outdates what is stored (RFC 9111 §4.3.5).
    async fn headed(self, stale: &Found, answer: Answer, moment: Moment) -> Reply {
        let length = coding::content_length(&answer.headers);
        if stale.head.status == StatusCode::OK
            && stale.head.validators.are_same(&Validators::of(&answer.headers))
            && length.is_none_or(|length| stale.length() == Some(length))
        {
            return self.validated(stale, answer, moment).await;
        }
        self.remove_outdated(answer.status);
        self.relay(answer)
    }

    /// Passes on a 206, a 304 or an answer to `HEAD`. It cannot be stored, but it may show that
    /// the next full response could be.
    fn about_one_request(self, answer: Answer, moment: Moment) -> Reply {
        let is_joinable = || Validators::of(&answer.headers).for_if_range().is_some();
        if answer.status == StatusCode::PARTIAL_CONTENT
            && self.judge(StatusCode::OK, &answer.headers, moment).is_ok()
            && is_joinable()
            && self.trip.query.last_refusal(self.trip.cache(), false) != Some(Refusal::Unjoinable)
        {
            self.trip.note(None);
        }
        self.relay(answer)
    }

    pub(super) fn judge(
        &self,
        status: StatusCode,
        headers: &HeaderMap,
        Moment { timing, born }: Moment,
    ) -> Result<Judged, Refusal> {
        let trip = &self.trip;
        let mut freshness = judge(status, headers, &trip.query.asked, &trip.route().rules, timing)?;
        // The mark can be evicted, or lost in a restart, before the response is.
        if !matches!(self.mode, Mode::Comparison)
            && !trip.query.asked.has_credentials()
            && matches!(trip.cache().comparison(&trip.query.key), Some(Comparison::Personal { .. }))
        {
            freshness = freshness.without_credentialed_use();
        }
        if trip.route().varies_by_client(headers) {
            return Err(Refusal::Vary);
        }
        Ok(Judged { freshness, tags: Tags::read(headers, &trip.edge().purge.tag_headers)?, born })
    }

    /// The head to store, and the fields that are for this client alone.
    pub(super) fn draft(
        &self,
        status: StatusCode,
        mut headers: HeaderMap,
        Judged { freshness, tags, born }: Judged,
        recodable: Option<Coding>,
    ) -> (Draft, HeaderMap) {
        let is_plain = Coding::of(&headers) == Some(Coding::Identity);
        // An encoded body is only for clients that can read it, even if the origin forgets to say.
        if recodable.is_some() || !is_plain {
            coding::vary_by_coding(&mut headers);
        }
        let any_coding = recodable.is_some() || (is_plain && !coding::is_text(&headers));
        let variant = Variant::new(&headers, &self.trip.query.request.headers, any_coding);
        let unshared = update::take_unshared(&mut headers);
        if !self.trip.edge().clients.has_children() {
            self.trip.edge().purge.tag_headers.iter().for_each(|name| _ = headers.remove(name));
        }
        let tags = tags.unwrap_or_default();
        let is_credentialed = credentials::has_any(&self.trip.query.request.headers);
        let generation = self.trip.route().generations.for_response(is_credentialed, &freshness);
        let draft =
            Draft { status, headers, freshness, variant, tags, recodable, generation, born };
        (draft, unshared)
    }

    /// Answers the client from what has just been stored, and lets the waiters at it.
    pub(super) fn admitted(
        &mut self,
        found: &Found,
        unshared: HeaderMap,
        status: Option<StatusCode>,
    ) -> Option<Reply> {
        let reply = self.trip.respond(found, Visit::First);
        self.trip.note(None);
        self.land(Landing::Stored(found.clone()));
        let forward = Forward { status, stored: true, ..self.reason.into() };
        reply.map(|reply| own(reply, unshared).because(forward))
    }

    /// Remembers that this URL is not worth waiting for, and lets the waiters go.
    pub(super) fn refused(&mut self, refusal: Refusal, status: StatusCode) {
        self.trip.note_refusal(refusal, status);
        if !matches!(refusal, Refusal::Status(_) | Refusal::Partial) {
            self.remove_outdated(status);
        }
        self.lead = None;
    }

    /// The origin has answered with `status`, and not with the stored response. That withdraws it,
    /// unless the origin is failing, or spoke only of this one request or user.
    fn remove_outdated(&self, status: StatusCode) {
        let Some(stale) = &self.stale else { return };
        let credentials = &self.trip.query.asked.credentials;
        let is_for_one_user = self.trip.query.asked.has_credentials()
            && !matches!(status.as_u16(), 404 | 410)
            && !stale.head.variant.names().any(|name| credentials.are_in(name));
        let is_for_one_request =
            is_about_the_request(status) && !matches!(status.as_u16(), 401 | 403);
        if !(credentialed::is_trouble(status) || is_for_one_user || is_for_one_request) {
            self.trip.cache().remove(stale);
        }
    }

    fn land(&mut self, landing: Landing) {
        if let Some(lead) = self.lead.take() {
            lead.land(landing);
        }
    }

    /// Passes on a response that is not stored. The client's conditions are ours to answer, if the
    /// origin never saw them.
    pub(super) fn relay(&self, answer: Answer) -> Reply {
        let request = &self.trip.query.request;
        if !self.is_as_sent() {
            let validators = &Validators::of(&answer.headers);
            let view =
                Presentation { request, status: answer.status, validators, role: Role::Cache };
            if let Some(reply) = view.unmet(|| answer.headers.clone()) {
                return reply
                    .because(Forward { status: Some(answer.status), ..self.reason.into() });
            }
        }
        relay::unstored(self.trip.way(), request, answer).because(self.reason)
    }

    pub(super) async fn or_pass(&mut self, reply: Option<Reply>) -> Reply {
        self.lead = None;
        match reply {
            Some(reply) => reply,
            None => Box::pin(self.trip.pass(self.reason)).await,
        }
    }
}

/// Gives the client whose request fetched a response the fields that nobody else may see.
fn own(mut reply: Reply, unshared: HeaderMap) -> Reply {
    if !unshared.is_empty() {
        reply.headers.map().extend(unshared);
    }
    reply
}
