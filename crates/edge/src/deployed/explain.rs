//! A deployment's part in `forestall explain`. It loads the site as a request would, but caches
//! no file.

use std::sync::Arc;

use forestall_policy::coding::Coding;
use forestall_site::{Action, Indexed, Piece, RequestPath};

use super::files::name_of;
use super::site::{Site, View};
use crate::admin::Explanation;
use crate::edge::Edge;
use crate::inbound::Inbound;
use crate::present::site::{self, FileName};

/// Notes what a deployment would do with a request, and returns the verdict.
pub(crate) async fn explain(
    steps: &mut Explanation,
    edge: &Arc<Edge>,
    at: usize,
    request: &Inbound,
    path: &RequestPath<'_>,
) -> String {
    let refused = |reply: crate::reply::Reply| {
        format!("A {}.", String::from_utf8_lossy(&reply.text()).trim())
    };
    let site = match edge.deployments.site(edge, at, request).await {
        Ok(site) => site,
        Err(reply) => return refused(*reply),
    };
    let (known, is_sure) = site.settled(edge).await;
    if let Some(why) = &known.trouble {
        steps.step("storage", why);
    }
    let Some(view) = &known.view else { return refused(super::no_deployment(is_sure)) };
    steps.step("deployment", format_args!("{} of {}", view.live.id(), site.store.name()));
    let may_exist = view.deployments().any(|deployment| deployment.may_contain(path));
    match view.live.filter_trouble() {
        Some(why) => steps.step("path filter", format_args!("maybe, since {why}")),
        None => steps.step("path filter", if may_exist { "maybe" } else { "absent" }),
    }
    let found = match locate(edge, site, view.clone(), path.to_owned()).await {
        Ok(found) => found,
        Err(why) => return format!("A 503, unless it is cached: {why}."),
    };
    let file = found.as_ref().filter(|it| it.action == Action::Serve).map(|it| &it.name[..]);
    let rules = view.live.rules();
    if let Some(verdict) = site::explain(steps, rules, request, path, found.is_some(), file) {
        return verdict;
    }
    match found {
        Some(Indexed { action: Action::Redirect, .. }) => {
            format!("A 301 to {}.", path.redirect(request.target.query()))
        }
        Some(Indexed { name, file, .. }) => {
            let dropped =
                if file.until == 0 { "" } else { ", which was dropped but is still kept" };
            format!("The file {}{dropped}.", String::from_utf8_lossy(&name))
        }
        None if !is_sure => {
            "A 503: a newer deployment may have this path, and storage cannot say.".to_owned()
        }
        None if may_exist => "A 404, after one look in the index.".to_owned(),
        None => "A 404 from the path filter, without reading the index.".to_owned(),
    }
}

/// Which file a path stands for.
pub(crate) async fn explain_file_name(
    edge: &Arc<Edge>,
    at: usize,
    request: &Inbound,
    path: &RequestPath<'_>,
) -> FileName {
    let Ok(site) = edge.deployments.site(edge, at, request).await else { return FileName::None };
    let (known, _) = site.settled(edge).await;
    let Some(view) = known.view.clone() else { return FileName::None };
    locate(edge, site, view, path.to_owned()).await.map_or(FileName::Unknown, name_of)
}

async fn locate(
    edge: &Edge,
    site: Arc<Site>,
    view: View,
    path: RequestPath<'static>,
) -> Result<Option<Indexed>, String> {
    let now = edge.clock.now();
    let read = async move {
        let pieces = view.deployments().filter(|d| d.may_contain(&path)).map(|d| d.piece(&path));
        for piece in pieces.collect::<Vec<_>>() {
            let bytes =
                site.store.object(piece, Coding::Identity).await.map_err(|e| e.to_string())?;
            let found = Piece::new(&bytes)
                .and_then(|piece| piece.locate(&path))
                .map_err(|e| e.to_string())?;
            if let Some(found) = found.filter(|found| found.is_served(now, view.live.rules())) {
                return Ok(Some(found));
            }
        }
        Ok(None)
    };
    let (sender, result) = tokio::sync::oneshot::channel();
    edge.deployments.spawn(async move { drop(sender.send(read.await)) });
    result.await.map_err(|_| "the edge is stopping".to_owned())?
}
