//! What each path has held, and from when until when an edge may answer with it.

use std::collections::HashMap;
use std::ops::Range;
use std::time::Duration;

use parking_lot::Mutex;

use crate::clock::Time;

/// Added to each promise of the form "within so many seconds", for an edge that waits for a core.
pub(crate) const SLACK: Duration = Duration::from_secs(2);

/// Each is a host on every edge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Site {
    Folder,
    Deployment,
    /// The proxied origin.
    App,
    /// The same origin, behind the id gate.
    Api,
}

impl Site {
    pub(crate) const ALL: [Site; 4] = [Site::Folder, Site::Deployment, Site::App, Site::Api];

    pub(crate) fn host(self) -> &'static str {
        match self {
            Site::Folder => "folder.test",
            Site::Deployment => "deployment.test",
            Site::App => "app.test",
            Site::Api => "api.test",
        }
    }
}

/// A version, or `None` where the path has nothing.
pub(crate) type State = Option<u32>;

struct Period {
    state: State,
    /// From when its making began, until the edges' promise to have replaced it is due.
    span: Range<Time>,
}

const NEVER_MADE: Period = Period { state: None, span: Time::ZERO..Time::MAX };

#[derive(Default)]
pub(crate) struct History(Mutex<HashMap<(Site, String), Vec<Period>>>);

impl History {
    /// The path has version 0 from the start.
    pub(crate) fn start_with(&self, site: Site, path: &str) {
        self.0
            .lock()
            .insert((site, path.to_owned()), vec![Period { state: Some(0), ..NEVER_MADE }]);
    }

    /// To be called before the change is made. Until it is settled, either state is right.
    pub(crate) fn change(&self, site: Site, path: &str, state: State, now: Time) {
        let mut paths = self.0.lock();
        let periods = paths.entry((site, path.to_owned())).or_insert_with(|| vec![NEVER_MADE]);
        periods.push(Period { state, span: now..Time::MAX });
    }

    /// A request that begins after `due` must get the latest state.
    pub(crate) fn settle(&self, site: Site, path: &str, due: Time) {
        let mut paths = self.0.lock();
        let periods = paths.get_mut(&(site, path.to_owned()));
        for period in periods.into_iter().flatten().rev().skip(1) {
            period.span.end = period.span.end.min(due);
        }
    }

    pub(crate) fn latest(&self, site: Site, path: &str) -> State {
        self.0.lock().get(&(site, path.to_owned()))?.last()?.state
    }

    /// The states that a request which lasted for `span` may get, the latest first.
    pub(crate) fn allowed(&self, site: Site, path: &str, span: &Range<Time>) -> Vec<State> {
        let paths = self.0.lock();
        let periods = paths.get(&(site, path.to_owned())).map_or(&[NEVER_MADE][..], Vec::as_slice);
        let overlaps = |p: &&Period| p.span.start <= span.end && span.start <= p.span.end;
        periods.iter().rev().filter(overlaps).map(|period| period.state).collect()
    }
}
