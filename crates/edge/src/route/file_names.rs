//! Keeps a request from getting past a route by another name of the same file.
//!
//! `/draft` serves `draft.html`, so a route that closes `/draft.html` must hold for it too. That
//! depends on which files exist, which is looked up only where a route could be missed.

use std::sync::Arc;

use forestall_site::{RequestPath, names_of_file, nfc, uncompressed_name};

use super::pattern::fold;
use super::router::{Handler, RouteEntry, SiteRoutes};
use super::{Files, Prefix};
use crate::connection::Client;
use crate::inbound::Inbound;
use crate::present::site::{FileName, Waiting};
use crate::{deployed, folder};

impl SiteRoutes {
    /// Whether the route for `path` depends on which file it stands for among those of `entry`.
    #[inline]
    pub(crate) fn depends_on_file(&self, entry: &RouteEntry, path: &RequestPath<'_>) -> bool {
        entry.files.is_some() && !self.file_entries.is_empty() && self.may_reroute(entry, path)
    }

    #[inline(never)]
    fn may_reroute(&self, entry: &RouteEntry, path: &RequestPath<'_>) -> bool {
        // Below a prefix, `/docs` is the folder's own page.
        let as_folder = path.with_other_slash();
        let is_prefix = entry.prefix.as_ref().is_some_and(|prefix| prefix.is_all_of(path));
        let path = if is_prefix && !path.has_trailing_slash() { &as_folder } else { path };
        path.possible_files().any(|file| self.route_of_names(entry, &file).is_some())
    }

    /// The route to take for `file`, which is one of `entry`'s.
    pub(crate) fn route_of_file(&self, entry: &RouteEntry, file: &[u8]) -> usize {
        let file = entry.prefix.as_ref().map_or_else(|| file.to_vec(), |it| it.before(file));
        self.route_of_names(entry, &file).unwrap_or(entry).route
    }

    /// The most specific route that beats `entry` for some name of `file`. A fixed response comes
    /// first.
    fn route_of_names(&self, entry: &RouteEntry, file: &[u8]) -> Option<&RouteEntry> {
        let file = nfc(file);
        let plain = uncompressed_name(&file);
        let names = || names_of_file(&file).chain(plain.into_iter().flat_map(names_of_file));
        let mut rivals = self.file_entries.iter().map(|&at| &self.entries[at]);
        if !rivals.any(|other| other.outranks(entry) && names().any(|name| other.may_match(name))) {
            return None;
        }
        let route_of = |name: &[u8]| {
            let exact = self.first_match(name);
            let other = self.match_in_any_case(name, exact).or(exact)?;
            if !other.may_name_a_file() {
                return None;
            }
            let is_own_name = name == &*file || Some(name) == plain;
            let applies = match &other.handler {
                Handler::Respond => true,
                // One from `/index.html` to `/` would never end.
                Handler::Redirect(target) => {
                    target.as_ref().is_some_and(|target| names().all(|name| name != target))
                }
                // `/api` may be an application's, and `/api.html` still a page.
                Handler::Origin(_) | Handler::Files => {
                    is_own_name && other.pattern.matches(name) || entry.has_files_of(other)
                }
            };
            // A sibling's bytes need other headers than the file's.
            let is_for_plain_file = name.len() < file.len() && plain.is_some();
            let is_served_alike = other.handler == Handler::Files && other.restricts.is_none();
            (applies && other.outranks(entry) && !(is_for_plain_file && is_served_alike))
                .then_some(other)
        };
        names().filter_map(route_of).reduce(|best, other| {
            let is_better = other.handler == Handler::Respond || other.outranks(best);
            if is_better && best.handler != Handler::Respond { other } else { best }
        })
    }
}

impl RouteEntry {
    /// Whether it could hold for one name of a file, where a less specific route matches another.
    /// A year's lifetime for `/assets/*` is not meant for `/assets.html`.
    pub(super) fn may_name_a_file(&self) -> bool {
        let holds_for_a_page_beside_it = match self.handler {
            Handler::Respond | Handler::Redirect(_) => true,
            Handler::Origin(_) | Handler::Files => self.files.is_some() && self.restricts.is_some(),
        };
        !self.pattern.matches_everything()
            && (holds_for_a_page_beside_it || !self.pattern.is_plain_folder())
    }

    /// Whether both routes find the same file for a path.
    pub(super) fn has_files_of(&self, other: &RouteEntry) -> bool {
        self.files == other.files && self.prefix == other.prefix
    }

    fn may_match(&self, name: &[u8]) -> bool {
        self.pattern.matches(name)
            || self.restricts.as_ref().is_some_and(|it| it.matches(&fold(name)))
    }
}

/// Which file a request stands for among the files of `entry`.
pub(crate) async fn find_file(
    client: &Arc<Client>,
    entry: &RouteEntry,
    request: &Inbound,
    waiting: Waiting,
) -> FileName {
    let target = Prefix::strip_any(entry.prefix.as_ref(), &request.target);
    let (Some(files), Ok(path)) = (entry.files, RequestPath::parse(target.path())) else {
        return FileName::None;
    };
    match files {
        Files::Folder(at) => folder::file_name(client.edge(), at, request, &path, waiting).await,
        Files::Deployment(at) => {
            deployed::file_name(client, entry.route, at, request, &path, waiting).await
        }
    }
}
