//! What a request asks of the cache, and what the cache has for it. Nothing here changes anything,
//! so `explain` runs the very same code.

use std::borrow::Cow;
use std::sync::Arc;

use forestall_cache::{Cache, Found, Head, Key, Miss, Seek};
use forestall_policy::{Asked, Comparison, Refusal, Reuse, Rules, Time, Unfit};
use http::header::RANGE;

use crate::edge::Edge;
use crate::inbound::Inbound;
use crate::route::Route;

/// A request without what its route ignores, and its key.
#[derive(Clone, Debug)]
pub(crate) struct Query {
    pub(crate) request: Inbound,
    pub(crate) key: Key,
    pub(crate) asked: Asked,
}

/// What a lookup came to.
#[derive(Debug)]
pub(crate) enum Look {
    Stored(Found, Reuse),
    /// What is stored is not for a client with these credentials.
    Unfit(Found, Unfit),
    /// This client needs it decoded, and that has not been tried.
    Unchecked(Found),
    /// Only other variants are stored, and this is the newest.
    OtherVariant(Arc<Head>),
    Purged,
    Nothing,
    /// The body has just gone, or is still far from the range that was asked for.
    Unusable,
}

impl Look {
    /// Whether memory has nothing for this request, so that the disk might.
    pub(crate) fn is_absent(&self) -> bool {
        matches!(self, Look::Nothing | Look::Purged | Look::OtherVariant(_))
    }

    /// The stored response, whatever it is good for.
    pub(crate) fn into_found(self) -> Option<Found> {
        match self {
            Look::Stored(found, _) | Look::Unfit(found, _) | Look::Unchecked(found) => Some(found),
            _ => None,
        }
    }
}

impl Query {
    pub(crate) fn new(mut request: Inbound, rules: &Rules) -> Query {
        request.may_be_stored = true;
        rules.filter_cookies(&mut request.headers);
        let shorter = match rules.target(request.target.as_str()) {
            Cow::Borrowed(target) if target.len() == request.target.as_str().len() => None,
            target => target.parse().ok(),
        };
        if let Some(target) = shorter {
            request.target = target;
        }
        let scheme = if request.is_secure { "https" } else { "http" };
        let key = rules.key(scheme, request.host(), request.target.as_str(), &request.headers);
        Query { key: Key::new(key), asked: Asked::read(&request.headers, rules), request }
    }

    pub(crate) fn look(&self, edge: &Edge, route: &Route, now: Time) -> Look {
        match edge.cache.lookup(&self.key, &self.request.headers) {
            // A reload has changed what shapes the route's responses.
            Ok(found)
                if !route.generations.accept(found.head.generation, &found.head.freshness) =>
            {
                Look::Nothing
            }
            Ok(found) => self.judge(edge, route, found, now),
            Err(Miss::Variant(head)) => Look::OtherVariant(head),
            Err(Miss::Purged) => Look::Purged,
            Err(Miss::Unknown) => Look::Nothing,
        }
    }

    /// What a stored response is good for.
    pub(crate) fn judge(&self, edge: &Edge, route: &Route, found: Found, now: Time) -> Look {
        if !edge.vouches_for(&found, now) {
            return Look::Purged;
        }
        if let Err(unfit) = self.fits(&edge.cache, route, &found, now) {
            return Look::Unfit(found, unfit);
        }
        if found.needs_decoding_check(&self.request.headers) {
            return Look::Unchecked(found);
        }
        let reuse = found.head.freshness.reuse(&self.asked, &route.rules, found.soft_purged(), now);
        Look::Stored(found, reuse)
    }

    /// Whether a stored response is for a client with this request's credentials.
    #[inline]
    pub(crate) fn fits(
        &self,
        cache: &Cache,
        route: &Route,
        found: &Found,
        now: Time,
    ) -> Result<(), Unfit> {
        let Head { freshness, status, variant, .. } = &*found.head;
        // Read after the response was, since it is set before that is stored.
        let comparison =
            if self.asked.has_unshared_credentials() { cache.comparison(&self.key) } else { None };
        match comparison {
            Some(Comparison::Personal { .. }) => Err(Unfit::Personal),
            Some(Comparison::Pending) => Err(Unfit::Pending),
            _ => freshness.fits(&self.asked, *status, variant, || {
                let names = route.rules.credential_names(&self.request.headers);
                comparison.is_some_and(|it| it.matched_status(names, now) == Some(*status))
            }),
        }
    }

    /// Whether this request has credentials, and the URL is known to depend on them.
    pub(crate) fn is_personal(&self, cache: &Cache) -> bool {
        self.asked.has_unshared_credentials()
            && matches!(cache.comparison(&self.key), Some(Comparison::Personal { .. }))
    }

    pub(crate) fn seek(&self, route: &Route) -> Seek<'_> {
        let Route { generations, admit, .. } = *route;
        Seek { key: &self.key, request: &self.request.headers, generations, admit }
    }

    /// Why the last response to a request like this was not stored.
    pub(crate) fn last_refusal(&self, cache: &Cache, counts: bool) -> Option<Refusal> {
        // What is too large to keep whole can be kept in pieces, and the other way round.
        let other_kind = match self.request.headers.contains_key(RANGE) {
            true => Refusal::TooLarge,
            false => Refusal::Unjoinable,
        };
        let refusal = cache.refusal(&self.key, self.asked.has_credentials(), counts);
        refusal.filter(|&refusal| refusal != other_kind)
    }
}
