//! The router's part in `forestall explain`.

use std::sync::Arc;

use forestall_site::RequestPath;

use super::{Backend, Files, Prefix, Unrouted};
use crate::admin::Explanation;
use crate::edge::Edge;
use crate::inbound::Inbound;
use crate::present::site::{FileName, Waiting, is_read};
use crate::{deployed, folder};

/// The index of the route that a request takes, or else the verdict.
pub(crate) async fn explain(
    steps: &mut Explanation,
    edge: &Arc<Edge>,
    request: &Inbound,
    path: &RequestPath<'_>,
) -> Result<usize, String> {
    let raw = request.target.path();
    let (site, entry) = match edge.router.choose(request.authority.as_bytes(), raw, path) {
        Ok(chosen) => chosen,
        Err(Unrouted::NoMatch) => {
            return Err(format!("A 404: no route matches {raw} on {}.", request.host()));
        }
        Err(why) => return Err(format!("Refused with a 400: {why}.")),
    };
    if !entry.pattern.matches(path.as_bytes()) {
        steps.step("path", "it is another spelling of a path of the route below");
    }
    let mut index = entry.route;
    let target = Prefix::strip_any(entry.prefix.as_ref(), &request.target);
    if is_read(request)
        && site.depends_on_file(entry, path)
        && let (Some(files), Ok(inner)) = (entry.files, RequestPath::parse(target.path()))
    {
        let found = match files {
            Files::Folder(at) => {
                folder::file_name(edge, at, request, &inner, Waiting::Allowed).await
            }
            Files::Deployment(at) => deployed::explain_file_name(edge, at, request, &inner).await,
        };
        if let FileName::Found(file) = found {
            index = site.route_of_file(entry, &file);
            if index != entry.route {
                let file = String::from_utf8_lossy(&file);
                steps.step("path", format_args!("the route below has another name of {file}"));
            }
        }
    }
    let route = &edge.routes[index];
    if route.withholds(path) {
        if matches!(route.backend, Backend::Files(_)) {
            return Err("A 404: a site with an origin does not serve scripts as files.".to_owned());
        }
        steps.step("files", "skipped, since this is the name of a server-side file");
    }
    Ok(index)
}
