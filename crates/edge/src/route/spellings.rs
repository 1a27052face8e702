//! Keeps a request from getting past a route by another spelling of its path.
//!
//! If an origin could read the path as another route's, the request takes that route or is
//! refused. Being too strict breaks honest URLs, such as GitLab's with their `%2F`.

use forestall_site::RequestPath;

use super::pattern::{fold, segments};
use super::readings::{Readings, Spelling, script_of};
use super::router::{Handler, RouteEntry, SiteRoutes, Unrouted};

/// A request, and the route that its path matches as the edge reads it.
struct Matched<'a> {
    entry: &'a RouteEntry,
    path: &'a [u8],
    climbs: bool,
    climbs_unseen: bool,
}

/// What one reading of the path calls for.
enum Decision<'a> {
    Keep,
    Take(&'a RouteEntry),
    Refuse,
}

impl SiteRoutes {
    /// The route to take in place of `entry`, which `path` matches. It is nearly always the same.
    #[inline]
    pub(super) fn check_spelling<'a>(
        &'a self,
        entry: &'a RouteEntry,
        raw: &str,
        path: &RequestPath<'_>,
    ) -> Result<&'a RouteEntry, Unrouted> {
        // Without the prefix, a doubled slash may be at the start.
        let may_name_a_host = entry.prefix.is_some() && raw.contains("//");
        let spelling =
            if may_name_a_host { Spelling::Unusual } else { Spelling::of(raw.as_bytes()) };
        match spelling {
            Spelling::Plain if !self.has_capitals => Ok(entry),
            spelling => self.compare_readings(entry, raw, path.as_bytes(), spelling),
        }
    }

    #[inline(never)]
    fn compare_readings<'a>(
        &'a self,
        entry: &'a RouteEntry,
        raw: &str,
        path: &[u8],
        spelling: Spelling,
    ) -> Result<&'a RouteEntry, Unrouted> {
        let mut matched = Matched { entry, path, climbs: false, climbs_unseen: false };
        match entry.handler {
            Handler::Respond | Handler::Redirect(_) => return Ok(entry),
            Handler::Origin(_) if spelling == Spelling::Unusual => {}
            Handler::Origin(_) | Handler::Files => {
                let other = self.match_in_any_case(path, Some(entry));
                return settle(entry, other.map(|other| matched.decide(Some(other), path)));
            }
        }
        let readings = entry.readings(raw).ok_or(Unrouted::Ambiguous)?;
        matched.climbs = readings.climbs;
        matched.climbs_unseen = readings.climbs_unseen;
        let mut decisions = Vec::new();
        for reading in &readings.paths {
            decisions.extend(self.matches_of(reading).map(|other| matched.decide(other, reading)));
            // Symfony and Laravel route `/index.php/admin` as `/admin`.
            if let Some(script) = script_of(reading) {
                let closes = |other: &&RouteEntry| {
                    other.handler == Handler::Respond && !other.pattern.matches(path)
                };
                let others = self.matches_of(&reading[script.len()..]).flatten();
                decisions.extend(others.filter(closes).map(Decision::Take));
            }
            if let Some(script) = script_of(reading).filter(|_| !entry.pattern.names_a_script()) {
                let others = self.matches_of(script).flatten();
                let others = others.filter(|other| matched.is_script_route(other));
                decisions.extend(others.map(|other| matched.decide(Some(other), script)));
            }
        }
        settle(entry, decisions)
    }

    /// The route of `path` if it has one, and then another if letter case does not count.
    fn matches_of(&self, path: &[u8]) -> impl Iterator<Item = Option<&RouteEntry>> + use<'_> {
        let exact = self.first_match(path);
        [exact].into_iter().chain(self.match_in_any_case(path, exact).map(Some))
    }

    /// The restricting route that would beat `exact` if letter case and Unicode's form did not count.
    pub(super) fn match_in_any_case(
        &self,
        path: &[u8],
        exact: Option<&RouteEntry>,
    ) -> Option<&RouteEntry> {
        let mut folded = None;
        let before = |entry: &&RouteEntry| exact.is_none_or(|exact| exact.route != entry.route);
        self.entries.iter().take_while(before).find(|entry| {
            let Some(pattern) = &entry.restricts else { return false };
            pattern.matches(folded.get_or_insert_with(|| fold(path)))
                && exact.is_none_or(|exact| entry.outranks(exact))
        })
    }
}

impl RouteEntry {
    /// The readings of what the origin gets, with the route's prefix put back.
    fn readings(&self, raw: &str) -> Option<Readings> {
        let Some(prefix) = &self.prefix else { return Readings::of(raw.as_bytes()) };
        let sent = prefix.strip(&raw.parse().ok()?);
        let mut readings = Readings::of(sent.path().as_bytes())?;
        for path in &mut readings.paths {
            *path = prefix.before(path);
        }
        Some(readings)
    }
}

impl Matched<'_> {
    /// `other` is the route of `reading`.
    fn decide<'a>(&self, other: Option<&'a RouteEntry>, reading: &[u8]) -> Decision<'a> {
        let Some(other) = other else {
            return if self.climbs { Decision::Refuse } else { Decision::Keep };
        };
        if other.route == self.entry.route {
            return Decision::Keep;
        }
        if other.handler == Handler::Respond {
            return Decision::Take(other);
        }
        if self.climbs_unseen {
            return Decision::Refuse;
        }
        if self.entry.handler == Handler::Files {
            let is_alike = other.handler == Handler::Files && self.entry.has_files_of(other);
            return if is_alike { Decision::Take(other) } else { Decision::Keep };
        }
        let is_same_origin = other.handler == self.entry.handler;
        // It matches the path as it was sent too, and has lost to the more specific route.
        let is_wider = other.pattern.matches(self.path);
        let matters = match other.handler {
            Handler::Files => false,
            Handler::Origin(_) => other.restricts.is_some() || !is_same_origin && !is_wider,
            Handler::Respond | Handler::Redirect(_) => true,
        };
        if !matters {
            return Decision::Keep;
        }
        if self.climbs {
            return Decision::Refuse;
        }
        if !self.keeps_segments(reading) {
            return if is_wider { Decision::Keep } else { Decision::Refuse };
        }
        // An id filter must not answer for a path that the origin may read in another way.
        let is_alike = is_same_origin && other.prefix == self.entry.prefix && !other.has_gate;
        if is_alike || matches!(other.handler, Handler::Redirect(_)) {
            Decision::Take(other)
        } else {
            Decision::Refuse
        }
    }

    /// Whether each segment of `reading` is in its place, if shorter. Only then do another route's
    /// parameters and prefix fit the path as it was sent.
    fn keeps_segments(&self, reading: &[u8]) -> bool {
        let mut sent = segments(self.path);
        segments(reading).all(|segment| sent.next().is_some_and(|it| it.starts_with(segment)))
    }

    /// Whether a route for `/a.php` holds for `/a.php/b`. A redirect is for that URL alone.
    fn is_script_route(&self, other: &RouteEntry) -> bool {
        other.restricts.is_some() && !other.pattern.matches(self.path)
    }
}

/// A fixed response wins, since nothing then reaches the origin.
fn settle<'a>(
    entry: &'a RouteEntry,
    decisions: impl IntoIterator<Item = Decision<'a>>,
) -> Result<&'a RouteEntry, Unrouted> {
    let mut taken: Option<&RouteEntry> = None;
    let mut is_ambiguous = false;
    for decision in decisions {
        match decision {
            Decision::Keep => {}
            Decision::Take(other) if other.handler == Handler::Respond => return Ok(other),
            Decision::Take(other) => {
                is_ambiguous |= taken.is_some_and(|earlier| earlier.route != other.route);
                taken = Some(other);
            }
            Decision::Refuse => is_ambiguous = true,
        }
    }
    if is_ambiguous { Err(Unrouted::Ambiguous) } else { Ok(taken.unwrap_or(entry)) }
}
