//! Says which stored responses a change of settings makes useless, so that no reload empties a
//! cache in silence.

use std::collections::{BTreeMap, BTreeSet};

use forestall_policy::generation::Affects;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash32;

use crate::route::Route;

/// For each route, by name, a short hash of each setting that shapes its stored responses. The
/// values themselves may be secrets.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct Shaping(BTreeMap<String, BTreeMap<String, u32>>);

impl Shaping {
    pub(crate) fn of(routes: &[Route]) -> Shaping {
        let cached = routes.iter().filter(|it| !it.shaping.is_empty() && !it.rules.disabled);
        Shaping(cached.map(|route| (route.name.clone(), hashes(route))).collect())
    }

    /// A sentence for each of `routes` that would lose responses which were stored under these.
    pub(crate) fn losses(&self, routes: &[Route]) -> Vec<String> {
        let loss = |route: &Route| {
            let before = self.0.get(&route.name).filter(|_| !route.rules.disabled)?;
            let after = hashes(route);
            let changed = route.shaping.iter().filter(|it| before.get(it.key) != after.get(it.key));
            let keys: Vec<_> = changed.clone().map(|setting| setting.key).collect();
            let shaped: BTreeSet<_> = changed.map(|setting| setting.affects).collect();
            let lost = match Vec::from_iter(shaped)[..] {
                [] => return None,
                [Affects::All, ..] => "all of its cached responses",
                [Affects::Credentialed] => "the cached responses that it fetched with credentials",
                [Affects::RouteLifetime] => "the cached responses that it gave a lifetime",
                _ => "the cached responses that it fetched with credentials or gave a lifetime",
            };
            Some(format!(
                "the route {} loses {lost}, as {} changed",
                route.name,
                keys.join(" and ")
            ))
        };
        routes.iter().filter_map(loss).collect()
    }
}

fn hashes(route: &Route) -> BTreeMap<String, u32> {
    let set = route.shaping.iter().filter(|setting| !setting.value.is_empty());
    set.map(|it| (it.key.to_owned(), XxHash32::oneshot(0, it.value.as_bytes()))).collect()
}
