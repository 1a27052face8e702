//! The first segments of a path, which a route keeps from its origin or its files.

use forestall_site::RequestPath;
use http::header::LOCATION;
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderValue, StatusCode};

use super::pattern::segments;
use super::template::{after_segments, spell};
use crate::inbound::Inbound;
use crate::reply::{Reply, Step};

/// As a URL has it, with no slash at its end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Prefix(pub(crate) String);

impl Prefix {
    /// Every path that the route matches must have it.
    pub(crate) fn new(text: &str, route_path: &str) -> Result<Prefix, String> {
        let read = |text| RequestPath::parse(text).map(|path| spell(&path));
        let prefix = read(text).map_err(|bad| bad.to_string())?.trim_end_matches('/').to_owned();
        let rest =
            read(route_path).ok().and_then(|path| Some(path.strip_prefix(&prefix)?.to_owned()));
        if prefix.is_empty()
            || text.contains(['*', '{'])
            || !rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        {
            return Err(format!(
                "{route_path} does not begin with {text:?}; name its first literal segments"
            ));
        }
        Ok(Prefix(prefix))
    }

    /// The rest stays as it was sent, unless that would lead elsewhere than the path that was
    /// routed, as in `/api/../api/x`.
    pub(crate) fn strip(&self, target: &PathAndQuery) -> PathAndQuery {
        let (path, query) = target.as_str().split_at(target.path().len());
        let read = |path| RequestPath::parse(path).ok().map(|path| spell(&path));
        let Some(routed) = read(path) else { return target.clone() };
        let rest = format!("/{}", after_segments(&routed, self.0.matches('/').count()));
        let as_sent = path.strip_prefix(&self.0).filter(|&sent| read(sent).as_ref() == Some(&rest));
        let stripped = format!("{}{query}", as_sent.unwrap_or(&rest));
        stripped.parse().unwrap_or(PathAndQuery::from_static("/"))
    }

    /// The same for a route that may have no prefix.
    pub(super) fn strip_any(prefix: Option<&Prefix>, target: &PathAndQuery) -> PathAndQuery {
        prefix.map_or_else(|| target.clone(), |prefix| prefix.strip(target))
    }

    /// Puts it back before a decoded path.
    pub(super) fn before(&self, path: &[u8]) -> Vec<u8> {
        let own = RequestPath::parse(&self.0).expect("it was made from a path");
        [own.as_bytes(), path].concat()
    }

    /// Whether nothing is left of `path`, which begins with it.
    pub(super) fn is_all_of(&self, path: &RequestPath<'_>) -> bool {
        segments(path.as_bytes()).count() == self.0.matches('/').count()
    }

    /// Has files `answer` the request as if it had come without the prefix.
    #[inline(never)]
    pub(crate) fn around(
        &self,
        request: &Inbound,
        answer: impl FnOnce(&Inbound, &RequestPath<'_>) -> Step,
    ) -> Step {
        let request = Inbound { target: self.strip(&request.target), ..request.clone() };
        let step = match RequestPath::parse(request.target.path()) {
            Ok(path) => answer(&request, &path),
            Err(bad) => Step::Now(Reply::refuse(StatusCode::BAD_REQUEST, bad)),
        };
        let prefix = self.clone();
        step.map(move |mut reply| {
            prefix.restore(reply.headers.map());
            reply
        })
    }

    /// Puts it back into a redirect that was made without it.
    fn restore(&self, headers: &mut HeaderMap) {
        if let Some(location) = headers.get_mut(LOCATION)
            && matches!(location.as_bytes(), [b'/', rest @ ..] if !rest.starts_with(b"/"))
            && let Ok(whole) = [self.0.as_bytes(), location.as_bytes()].concat().try_into()
        {
            *location = whole;
        }
    }

    pub(crate) fn header(&self) -> HeaderValue {
        HeaderValue::from_str(&self.0).expect("it is percent-encoded")
    }
}
