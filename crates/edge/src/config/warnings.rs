//! What `check` says of a file that is valid, and still may not do what it seems to.

use std::path::PathBuf;

use super::settings::Settings;
use crate::route::RouteEntry;

impl Settings {
    /// What was noticed as the files were read, such as a list of networks that is empty. These
    /// take no time to find.
    pub(crate) fn file_warnings(&self) -> impl Iterator<Item = String> {
        let warning = |path: &PathBuf| format!("{} lists no address or network", path.display());
        self.sources.warnings.iter().cloned().chain(self.empty_lists.iter().map(warning))
    }

    /// Those, and a sentence for each route or site that no request can reach.
    pub fn warnings(&self) -> Vec<String> {
        let describe = |entry: &RouteEntry| {
            let name = self.sources.redactor.hide(&self.router.routes[entry.route].name);
            let line = self.route_lines[entry.route];
            match self.sources.file_of_route(entry.route) {
                Some(path) => format!("{name} ({}:{line})", path.display()),
                None => format!("{name} (line {line})"),
            }
        };
        let mut found = Vec::new();
        for site in &self.router.sites {
            for (entry, rivals) in
                site.named.values().chain([&site.routes]).flat_map(|it| it.unreachable())
            {
                let rivals: Vec<_> = rivals.into_iter().map(describe).collect();
                let why = match rivals.len() {
                    0 => "no path matches it. A path starts with a slash, is decoded, and has no query".to_owned(),
                    1 => format!("{} takes all of its requests", rivals[0]),
                    _ => format!("{} take all of its requests", rivals.join(" and ")),
                };
                found.push((
                    entry.route,
                    format!("the route {} can never match: {why}", describe(entry)),
                ));
            }
        }
        found.sort();
        let mut warnings: Vec<_> = found.into_iter().map(|(_, warning)| warning).collect();

        let listeners = self.listen.iter().chain(&self.tls.listen).chain(&self.purge.listen);
        let numbers: Vec<_> = listeners.map(|address| address.port()).collect();
        for port in self.router.ports().filter(|port| !numbers.contains(&port.number)) {
            warnings.push(format!(
                "a site has {port} among its `ports`, but the edge does not listen there"
            ));
        }
        warnings.extend(self.file_warnings());
        warnings
    }
}
