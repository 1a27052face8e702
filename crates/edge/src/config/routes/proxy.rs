//! A site's `allow_proxy`: a named route to each origin that its rules files may proxy to.

use forestall_setup::Problem;

use super::super::flags::Flags;
use super::super::origin_url::{OriginUrl, Protocol, ServerAddress};
use super::super::origins::OriginItem;
use super::super::parse::List;
use super::super::route_table::{RouteTable, unspanned};
use super::super::settings::Settings;
use super::{Shared, SiteContext, SiteDraft};

impl Settings {
    /// Does nothing if the site has them already. `from` is the table of a route to files.
    pub(super) fn add_proxy_routes(
        &mut self,
        from: &RouteTable,
        context: &SiteContext<'_>,
        draft: &mut SiteDraft,
        shared: &mut Shared,
    ) -> Result<(), Problem> {
        let Some(list) = &context.site.allow_proxy else { return Ok(()) };
        // These origins may be someone else's, so they cannot reach `internal` routes.
        let flags = &Flags::default();
        let context = SiteContext { flags, has_internal_route: false, ..context.clone() };
        for item in &list.get_ref().0 {
            let origin = context.origins.of_route(vec![item], list, &None, None)?;
            for url in &origin.servers {
                let host = host_header(url).ok_or_else(|| {
                    Problem::at(
                        list,
                        format!("a rule cannot name {url}; list a URL such as https://api.example"),
                    )
                })?;
                let name = url.proxy_route_name();
                if draft.entries.contains_key(&Some(name.clone())) {
                    continue;
                }
                let mut table = RouteTable {
                    name: Some(unspanned(name)),
                    origin: Some(unspanned(List(vec![OriginItem::clone(item)]))),
                    max_body: from.max_body,
                    ..RouteTable::default()
                };
                if origin.host.is_none() {
                    let host = host.parse().map_err(|why: String| Problem::at(list, why))?;
                    table.origin_host = Some(unspanned(host));
                }
                self.add_route(&unspanned(table), &context, draft, shared)?;
            }
        }
        Ok(())
    }
}

/// `None` unless it is one fixed HTTP server.
fn host_header(url: &OriginUrl) -> Option<String> {
    let ServerAddress::Tcp { is_secure, .. } = url.address else { return None };
    if url.protocol != Protocol::Http || url.is_request_host() {
        return None;
    }
    let text = url.to_string();
    let (_, authority) = text.split_once("://")?;
    let default_port = if is_secure { ":443" } else { ":80" };
    Some(authority.strip_suffix(default_port).unwrap_or(authority).to_owned())
}
