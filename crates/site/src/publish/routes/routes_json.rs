//! `_routes.json`, in which a build for Cloudflare Pages lists the paths that need its server.

use std::path::Path;

use serde::Deserialize;

use super::Routes;
use crate::publish::{Event, Report};
use crate::rules::read_rules_file;

const ROUTES_JSON: &str = "_routes.json";

#[derive(Deserialize)]
struct RoutesJson {
    version: u64,
    include: Vec<String>,
    #[serde(default)]
    exclude: Vec<String>,
}

/// `None` if the site has no such file, or one that cannot be read.
pub(in crate::publish) fn read_routes_json(root: &Path, report: &Report) -> Option<Routes> {
    let text = read_rules_file(root, ROUTES_JSON).map_err(|error| error.to_string());
    if text.as_ref().is_ok_and(String::is_empty) {
        return None;
    }
    match text.and_then(|text| parse(&text)) {
        Ok(routes) => Some(routes),
        Err(why) => {
            report(Event::Warning(format!(
                "{ROUTES_JSON} is not used, so every path may reach the origin: {why}"
            )));
            None
        }
    }
}

fn parse(text: &str) -> Result<Routes, String> {
    let file: RoutesJson = serde_json::from_str(text).map_err(|error| error.to_string())?;
    if file.version != 1 {
        return Err(format!("its version is {}, and only 1 is known", file.version));
    }
    if file.include.is_empty() {
        return Err("`include` lists no path".to_owned());
    }
    let mut routes = Routes::default();
    for rule in &file.include {
        if !rule.starts_with('/') {
            return Err(format!("{rule:?} does not start with a slash"));
        }
        // A `*` matches slashes too. The others have no meaning here, but were surely meant to.
        match rule.find(['*', ':', '[', '{', '(', '?']) {
            Some(wildcard) => routes.add(&format!("{}*", &rule[..wildcard])),
            None => routes.add(rule),
        }
    }
    // An exclusion that is left out only lets more paths through.
    routes.excluded = file.exclude;
    routes.excluded.retain(|rule| rule.starts_with('/'));
    Ok(routes)
}
