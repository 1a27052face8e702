//! A folder's part in `forestall explain`.

use std::sync::Arc;

use forestall_site::{FilterState, Located, RequestPath};

use crate::admin::Explanation;
use crate::edge::Edge;
use crate::inbound::Inbound;
use crate::present;

/// Notes what a folder would do with a request, and returns the verdict.
pub(crate) async fn explain(
    steps: &mut Explanation,
    edge: &Arc<Edge>,
    at: usize,
    request: &Inbound,
    path: &RequestPath<'_>,
) -> String {
    let served = &edge.folders[at];
    let rules = served.folder.rules();
    let by_rules = |steps: &mut Explanation, exists, file: Option<&[u8]>| {
        present::site::explain(steps, rules.as_deref(), request, path, exists, file)
    };
    match served.folder.filter_state() {
        _ if !edge.filters => steps.step("path filter", "maybe, since filters are off"),
        FilterState::Maybe(why) => steps.step("path filter", format_args!("maybe, since {why}")),
        FilterState::Ready if served.folder.may_contain(path) => steps.step("path filter", "maybe"),
        FilterState::Ready => {
            steps.step("path filter", "absent");
            let verdict = "A 404 from the path filter, without touching storage.";
            return by_rules(steps, false, None).unwrap_or_else(|| verdict.to_owned());
        }
    }
    let stored = edge.cache.lookup(&served.key(path), &request.headers).ok();
    let is_held = stored.is_some_and(|found| served.folder.is_current(found.head.generation));
    steps.step("stored", if is_held { "in memory, until the folder changes" } else { "nothing" });
    let located = super::file_name::locate(edge, at, path).await;
    let verdict = match &located {
        Ok(Located::File(file)) => by_rules(steps, true, Some(&file.name)),
        Ok(Located::Redirect) => by_rules(steps, true, None),
        Ok(Located::Nothing) => by_rules(steps, false, None),
        Err(_) => None,
    };
    if let Some(verdict) = verdict {
        return verdict;
    }
    match located {
        Ok(Located::File(file)) => {
            let from = if is_held { "memory" } else { "storage" };
            format!("The file {}, from {from}.", String::from_utf8_lossy(&file.name))
        }
        Ok(Located::Redirect) => format!("A 301 to {}.", path.redirect(request.target.query())),
        Ok(Located::Nothing) => "A 404, after one look in storage.".to_owned(),
        Err(error) => format!("A 503: storage cannot be read: {error}."),
    }
}
