//! Looks a request's id up in its route's set, and checks "absent" against the origin.

use forestall_ids::{Answer, KeyType};
use http::{Method, StatusCode};

use super::set::Set;
use super::sets::Sets;
use crate::config::ids::{Announce, GateMode};
use crate::edge::Edge;
use crate::message::{Body, Outcome, Request, Response};
use crate::route::{Gate, Route};

/// An id with more dots than this is never called absent, which bounds the lookups for it.
const DOTS_MAX: usize = 8;

/// A route's gate, with the set that it names.
#[derive(Clone, Copy)]
pub(super) struct IdFilter<'a> {
    pub(super) gate: &'a Gate,
    pub(super) set: &'a Set,
}

/// What the filter says about a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Lookup {
    /// The id certainly does not exist.
    Absent,
    /// The id may exist.
    Maybe,
    /// The filter cannot decide, for this reason.
    Skipped(&'static str),
    /// The method is neither `GET` nor `HEAD`.
    NotGated,
}

impl<'a> IdFilter<'a> {
    /// `None` if the route has no gate.
    #[inline]
    pub(super) fn of(sets: &'a Sets, route: &'a Route) -> Option<IdFilter<'a>> {
        let gate = route.gate.as_ref()?;
        Some(IdFilter { gate, set: sets.get(gate.set) })
    }

    /// Whether the request may create an id that the edge must announce.
    pub(super) fn is_create(self, request: &Request) -> bool {
        matches!(request.method, Method::PUT | Method::POST) && self.set.announce != Announce::Off
    }

    /// Looks up the id that a `GET` or a `HEAD` names.
    pub(super) fn look_up(self, edge: &Edge, request: &Request) -> Lookup {
        if let Some(why) = self.set.why_suspended(edge) {
            return Lookup::Skipped(why);
        }
        let Ok(path) = request.target.normal_path() else { return Lookup::Maybe };
        let place = self.gate.place.as_ref();
        let Some(id) = place.and_then(|place| place.certain(&path, request.target.query())) else {
            return Lookup::Skipped("the request does not plainly name one id");
        };

        let mut pattern_error = None;
        let answer = self.set.reader.check_if(&id, |key_type| {
            pattern_error = self.check_pattern(&id, key_type).err();
            pattern_error.is_none()
        });
        match answer {
            Answer::Absent if self.may_contain_stem(&id) => {
                Lookup::Skipped("an id may end at a dot, as in /posts/ID.json")
            }
            Answer::Absent => Lookup::Absent,
            Answer::Passes => Lookup::Maybe,
            Answer::OddSpelling => Lookup::Skipped(
                pattern_error.unwrap_or("the id is not spelled as its type's ids are"),
            ),
            _ => Lookup::Skipped("the publisher has given no live claim"),
        }
    }

    /// Keeps other pages under the route, such as `/products/search`, from being taken for ids.
    fn check_pattern(self, id: &[u8], key_type: KeyType) -> Result<(), &'static str> {
        match &self.gate.pattern {
            Some(pattern) if !pattern.is_match(id) => Err("the id does not match `id_pattern`"),
            None if key_type == KeyType::Text => Err("text keys need an `id_pattern` on the route"),
            _ => Ok(()),
        }
    }

    /// Whether the text before any of the dots in `id` may be an id, with an extension after it.
    fn may_contain_stem(self, id: &[u8]) -> bool {
        let dots = (1..id.len()).filter(|&at| id[at] == b'.');
        for (count, at) in dots.enumerate() {
            if count == DOTS_MAX || self.set.reader.may_contain(&id[..at]) {
                return true;
            }
        }
        false
    }

    /// The response for an absent id.
    #[inline]
    pub(super) fn not_found(self) -> Response {
        let body = Body::Full(self.gate.body.clone());
        Response::new(StatusCode::NOT_FOUND, self.gate.headers.clone(), body)
            .with_outcome(Outcome::IdFiltered)
    }

    /// Records a mismatch if the origin's `response` for an absent id is not a 404.
    pub(super) fn compare_with_origin(self, edge: &Edge, request: &Request, response: &Response) {
        let set = self.set;
        let status = response.status;
        let is_from_origin = match response.outcome {
            Outcome::Forwarded(forward) => forward.detail.is_none() || status.as_u16() < 400,
            // A stored response may be for a deleted row, but it is still what the client got.
            _ => set.mode == GateMode::Shadow,
        };
        if status == StatusCode::NOT_FOUND || !is_from_origin {
            return;
        }
        // The id may have been created while the request was under way.
        if self.look_up(edge, request) != Lookup::Absent {
            return;
        }
        let Some(place) = &self.gate.place else { return };
        let target = place.shown(&request.target);
        set.record_mismatch(&target, status);

        if status.is_success() || status == StatusCode::NOT_MODIFIED {
            // The next snapshot may come from a scan that began before this row was written.
            if set.mode == GateMode::Enforce
                && let Ok(path) = request.target.normal_path()
                && let Some(id) = place.certain(&path, request.target.query())
            {
                set.reader.insert(id);
            }
            set.record_wrong_absent(&target);
        }
    }
}
