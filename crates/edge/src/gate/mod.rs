//! Stops requests for ids that do not exist, and announces the ids that requests create.
//!
//! A wrong refusal is a 404 for a row that exists, so whatever is in doubt goes to the origin.

mod announcer;
mod create;
mod place;
mod set;
mod sets;
mod sync;
mod upkeep;
mod upload;

use std::sync::Arc;

use bytes::Bytes;
use forestall_ids::{Answer, KeyType};
use forestall_site::RequestPath;
use futures_util::FutureExt;
use http::{HeaderMap, Method, StatusCode};
use hyper::body::{Body as _, Incoming};
use regex::bytes::Regex;

use crate::admin::Explanation;
use crate::body::Body;
use crate::config::ids::{Announce, GateMode};
use crate::connection::Client;
use crate::edge::Edge;
use crate::inbound::Inbound;
use crate::proxy;
use crate::reply::{Outcome, Reply, Step};
pub(crate) use place::IdPlace;
use set::{Count, Set};
pub(crate) use sets::Sets;
pub(crate) use sync::write;
pub(crate) use upkeep::upkeep;

/// What a route that names a set does with it.
#[derive(Debug)]
pub(crate) struct Gate {
    /// An index into the edge's sets.
    pub(crate) set: usize,
    /// Without one, the route only announces what is created there.
    pub(crate) place: Option<IdPlace>,
    /// Only what matches is taken for an id.
    pub(crate) pattern: Option<Regex>,
    /// The 404's.
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
}

/// Answers a request whose route names a set.
pub(crate) fn answer(
    client: &Arc<Client>,
    route: usize,
    origin: usize,
    gate: &Gate,
    request: Inbound,
    body: Incoming,
) -> Step {
    let (edge, set) = (client.edge(), gate.set(client.edge()));
    if is_create(set, &request) {
        return Step::later(create::answer(Arc::clone(client), route, origin, request, body));
    }
    // A GET with a body may be asking for anything.
    if !is_read(&request) || !body.is_end_stream() || gate.judge(edge, &request) != Verdict::Absent
    {
        return proxy::answer(client, route, origin, request, body);
    }
    let absent_so_far = set.count(Count::Absent);
    if set.mode == GateMode::Enforce && !absent_so_far.is_multiple_of(set.audit_every) {
        return Step::Now(gate.refusal());
    }

    // In the shadow, or as an audit: ask the origin, and see whether it agrees.
    set.count(Count::Compared);
    let (edge, asked) = (Arc::clone(edge), request.clone());
    let reply = proxy::answer(client, route, origin, request, body);
    Step::later(reply.finish().inspect(move |reply| {
        if let Some(gate) = &edge.routes[route].gate {
            gate.compare(&edge, &asked, reply);
        }
    }))
}

/// What a gate makes of a `GET` or a `HEAD`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Verdict {
    Absent,
    /// With the reason, if it is not the filter's own word.
    Maybe(Option<&'static str>),
}

impl Gate {
    fn set<'a>(&self, edge: &'a Edge) -> &'a Set {
        edge.sets.get(self.set)
    }

    fn refusal(&self) -> Reply {
        // A clone would be full, and would grow again for `Via` and `Cache-Status`.
        let mut headers = HeaderMap::with_capacity(self.headers.len() + 2);
        for (name, value) in &self.headers {
            headers.insert(name.clone(), value.clone());
        }
        let reply = Reply::new(StatusCode::NOT_FOUND, headers, Body::Full(self.body.clone()));
        reply.because(Outcome::IdFiltered)
    }

    fn judge(&self, edge: &Edge, request: &Inbound) -> Verdict {
        let (set, since) = (self.set(edge), |why| Verdict::Maybe(Some(why)));
        if !edge.filters {
            return since("filters are off");
        }
        if let Some(why) = set.distrust() {
            return since(why);
        }
        let Ok(path) = RequestPath::parse(request.target.path()) else {
            return Verdict::Maybe(None);
        };
        let id = self.place.as_ref().and_then(|place| place.certain(&path, request.target.query()));
        let Some(id) = id else { return since("the request does not plainly name one id") };
        let mut why = "the id is not spelled as its type's ids are";
        let is_id = |key_type| {
            let refusal = match &self.pattern {
                Some(pattern) if !pattern.is_match(&id) => "the id does not match `id_pattern`",
                None if key_type == KeyType::Text => "text keys need an `id_pattern` on the route",
                _ => return true,
            };
            why = refusal;
            false
        };
        match set.reader.check_if(&id, is_id) {
            Answer::Absent if has_known_stem(set, &id) => {
                since("an id may end at a dot, as in /posts/ID.json")
            }
            Answer::Absent => Verdict::Absent,
            Answer::Passes => Verdict::Maybe(None),
            Answer::OddSpelling => since(why),
            _ => since("the publisher has given no live claim"),
        }
    }

    /// Holds the origin's answer to the filter's "absent".
    fn compare(&self, edge: &Edge, request: &Inbound, reply: &Reply) {
        let set = self.set(edge);
        let is_from_origin = match reply.outcome {
            Outcome::Forwarded(forward) => forward.detail.is_none() || reply.status.as_u16() < 400,
            // A stored response may be for a row that is gone. It is still what the client got.
            _ => set.mode == GateMode::Shadow,
        };
        // The id may have been created while the request was under way.
        if reply.status == StatusCode::NOT_FOUND
            || !is_from_origin
            || self.judge(edge, request) != Verdict::Absent
        {
            return;
        }
        let target = self.place.as_ref().map(|place| place.shown(&request.target));
        let target = target.unwrap_or_default();
        set.note_mismatch(&target, reply.status);
        if reply.status.is_success() || reply.status == StatusCode::NOT_MODIFIED {
            // The next snapshot may come from a scan that began before this row did.
            if let (Some(place), Ok(path)) =
                (&self.place, RequestPath::parse(request.target.path()))
                && let Some(id) = place.certain(&path, request.target.query())
                && set.mode == GateMode::Enforce
            {
                set.reader.insert(id);
            }
            set.note_wrong_absent(&target);
        }
    }

    /// Notes its finding. Returns the verdict, if it would refuse.
    pub(crate) fn explain(
        &self,
        steps: &mut Explanation,
        edge: &Edge,
        request: &Inbound,
    ) -> Option<String> {
        let set = self.set(edge);
        let verdict = is_read(request).then(|| self.judge(edge, request));
        let finding = match (verdict, set.mode) {
            _ if is_create(set, request) => "what this creates is announced".to_owned(),
            (None, _) => "only GET and HEAD are gated".to_owned(),
            (Some(Verdict::Absent), GateMode::Enforce) => "absent".to_owned(),
            (Some(Verdict::Absent), GateMode::Shadow) => {
                "absent, but the mode is shadow".to_owned()
            }
            (Some(Verdict::Maybe(None)), _) => "maybe".to_owned(),
            (Some(Verdict::Maybe(Some(why))), _) => format!("maybe, since {why}"),
        };
        let trouble = set.reader.status().trouble.map(|trouble| format!(" ({trouble})"));
        steps.step(
            "id filter",
            format_args!("{}: {finding}{}", set.name, trouble.unwrap_or_default()),
        );
        (verdict == Some(Verdict::Absent) && set.mode == GateMode::Enforce)
            .then(|| "A 404 from the id filter, without asking the origin.".to_owned())
    }
}

/// Whether what comes before any of the dots in `id` may be an id, with a format after it.
fn has_known_stem(set: &Set, id: &[u8]) -> bool {
    const DOTS_MAX: usize = 8;
    let dots = (1..id.len()).filter(|&at| id[at] == b'.');
    dots.enumerate().any(|(count, at)| count == DOTS_MAX || set.reader.may_contain(&id[..at]))
}

fn is_read(request: &Inbound) -> bool {
    matches!(request.method, Method::GET | Method::HEAD)
}

fn is_create(set: &Set, request: &Inbound) -> bool {
    matches!(request.method, Method::PUT | Method::POST) && set.announce != Announce::Off
}
