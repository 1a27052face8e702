//! Hands a site's keys down to its routes, before the file is read into tables.
//!
//! Each value keeps its position, so an error in it points to the site's own line.

use forestall_setup::Problem;
use serde::Deserialize;
use serde::de::{self, Visitor};
use toml::Spanned;
use toml::de::{DeArray, DeString, DeTable, DeValue};

use super::file::SiteTable;
use super::route_table::{ORIGIN_KEYS, RouteTable};

/// Keys that say which requests a route gets. A site cannot have them.
const MATCHING_KEYS: &[&str] = &[
    "path",
    "path_regex",
    "name",
    "methods",
    "when",
    "unless",
    "priority",
    "internal",
    "inherit_access",
];
/// Keys that say where a route leads.
const HANDLER_KEYS: &[&str] =
    &["origin", "dir", "deployment", "php", "redirect", "respond", "status", "reroute"];
/// Keys that belong to the site's handler. A route with a handler of its own gets none of them.
const HANDLER_DETAILS: &[&str] = &[
    "allow_link",
    "cgi_params",
    "dir_may_be_missing",
    "front_controller",
    "index",
    "listing",
    "origin_ca",
    "origin_host",
    "php_root",
    "rewrite",
    "strip_prefix",
    "try_files",
];
/// A site's access rules are no defaults: they apply beside each route's own.
const ACCESS_KEYS: &[&str] = &[
    "allow",
    "allow_file",
    "basic_auth",
    "client_certificate",
    "deny",
    "deny_file",
    "forward_auth",
    "satisfy",
    "signed_urls",
];
/// A route that has the first of a pair does not inherit the second.
const ALTERNATIVES: &[(&str, &str)] = &[
    ("ttl", "override_ttl"),
    ("override_ttl", "ttl"),
    ("rate", "burst"),
    ("rate", "rate_zone"),
    ("rewrite", "strip_prefix"),
    ("strip_prefix", "rewrite"),
];

type Entry<'a> = (Spanned<DeString<'a>>, Spanned<DeValue<'a>>);

/// A site's own keys, and those that it may have for its routes.
pub fn all_site_keys() -> Vec<&'static str> {
    let own = keys_of::<SiteTable>();
    let is_default = |key: &&&str| !MATCHING_KEYS.contains(key) && !own.contains(key);
    own.iter().chain(keys_of::<RouteTable>().iter().filter(is_default)).copied().collect()
}

pub(super) fn apply(document: &mut DeTable<'_>) -> Result<(), Problem> {
    let Some(DeValue::Array(sites)) = document.get_mut("site").map(Spanned::get_mut) else {
        return Ok(());
    };
    let site_keys = keys_of::<SiteTable>();
    let known = all_site_keys();
    for site in sites.iter_mut() {
        let span = site.span();
        let DeValue::Table(site) = site.get_mut() else { continue };
        let mut defaults = Vec::new();
        for (key, value) in std::mem::take(site) {
            let name = key.get_ref().as_ref();
            if site_keys.contains(&name) {
                site.insert(key, value);
            } else if known.contains(&name) {
                defaults.push((key, value));
            } else if MATCHING_KEYS.contains(&name) {
                return Err(Problem::at(
                    &key,
                    "this is a route's key; put [[site.route]] above it",
                ));
            } else {
                return Err(Problem::unknown_key(&key, &known));
            }
        }
        hand_down(site, defaults, span)?;
    }
    Ok(())
}

/// A site's access rules become a route for `/*` that has nothing else. Its handler becomes a route
/// for `/*` too, unless it has one.
fn hand_down<'a>(
    site: &mut DeTable<'a>,
    keys: Vec<Entry<'a>>,
    span: std::ops::Range<usize>,
) -> Result<(), Problem> {
    let at_site = |value| Spanned::new(span.clone(), value);
    let key = |name: &'static str| Spanned::new(span.clone(), DeString::from(name));
    let for_every_path = |mut keys: Vec<Entry<'a>>| {
        keys.push((key("path"), at_site(DeValue::String("/*".into()))));
        at_site(DeValue::Table(keys.into_iter().collect()))
    };
    let (access, defaults): (Vec<_>, Vec<_>) =
        keys.into_iter().partition(|(key, _)| is_among(key, ACCESS_KEYS));
    let has_handler = defaults.iter().any(|(key, _)| is_among(key, HANDLER_KEYS));
    if has_handler && !site.contains_key("route") {
        site.insert(key("route"), at_site(DeValue::Array(DeArray::new())));
    }
    let Some(DeValue::Array(routes)) = site.get_mut("route").map(Spanned::get_mut) else {
        return Ok(());
    };
    if has_handler && !routes.iter().any(|route| takes_every_request(route.get_ref())) {
        routes.push(for_every_path(Vec::new()));
    }
    for route in routes.iter_mut() {
        let DeValue::Table(route) = route.get_mut() else { continue };
        if !has_handler && has_any(route, ACCESS_KEYS) && !has_any(route, HANDLER_KEYS) {
            check_only_access(route)?;
        } else {
            inherit(route, &defaults);
        }
    }
    if !access.is_empty() {
        let own = std::mem::replace(routes, DeArray::new());
        *routes = [for_every_path(access)].into_iter().chain(own).collect();
    }
    Ok(())
}

fn inherit<'a>(route: &mut DeTable<'a>, defaults: &[Entry<'a>]) {
    let has_own_handler = has_any(route, HANDLER_KEYS);
    let ends_with = |names: &[&str]| {
        if has_own_handler {
            has_any(route, names)
        } else {
            defaults.iter().any(|(key, _)| is_among(key, names))
        }
    };
    let has_origin = ends_with(&["origin", "php"]);
    let is_stored = has_origin || ends_with(&["deployment"]);
    let is_inherited = |key: &Spanned<DeString<'_>>| {
        let name = key.get_ref().as_ref();
        let is_replaced =
            ALTERNATIVES.iter().any(|&(own, other)| other == name && route.contains_key(own));
        let is_for_other_handler =
            has_own_handler && (is_among(key, HANDLER_KEYS) || is_among(key, HANDLER_DETAILS));
        let would_do_nothing =
            !has_origin && is_among(key, ORIGIN_KEYS) || !is_stored && name == "admit";
        !(route.contains_key(name) || is_replaced || is_for_other_handler || would_do_nothing)
    };
    let inherited: Vec<_> = defaults.iter().filter(|(key, _)| is_inherited(key)).cloned().collect();
    route.extend(inherited);
}

/// A route that leads nowhere only guards its paths, and any other key of it would do nothing.
fn check_only_access(route: &DeTable<'_>) -> Result<(), Problem> {
    let route_keys = keys_of::<RouteTable>();
    let is_idle = |key: &&Spanned<DeString<'_>>| {
        is_among(key, route_keys)
            && !is_among(key, ACCESS_KEYS)
            && !is_among(key, &["path", "path_regex"])
    };
    match route.keys().find(is_idle) {
        Some(key) => Err(Problem::at(
            key,
            "a route that leads nowhere has only a path and access rules; remove this, or give the route or its site an `origin`, a `dir` or the like",
        )),
        None => Ok(()),
    }
}

fn takes_every_request(route: &DeValue<'_>) -> bool {
    let DeValue::Table(route) = route else { return false };
    let is_every_path =
        |path: &Spanned<DeValue<'_>>| matches!(path.get_ref().as_str(), Some("/*" | "/**"));
    let has_every_path = route.get("path").is_some_and(|path| match path.get_ref() {
        DeValue::Array(paths) => paths.iter().any(is_every_path),
        _ => is_every_path(path),
    });
    has_every_path && !has_any(route, &["name", "methods", "when", "unless"])
}

fn is_among(key: &Spanned<DeString<'_>>, names: &[&str]) -> bool {
    names.contains(&key.get_ref().as_ref())
}

fn has_any(table: &DeTable<'_>, names: &[&str]) -> bool {
    names.iter().any(|&name| table.contains_key(name))
}

/// The keys of a table, which serde tells whoever is to read one.
fn keys_of<'de, T: Deserialize<'de>>() -> &'static [&'static str] {
    struct KeyCatcher<'a>(&'a mut &'static [&'static str]);

    impl<'de> de::Deserializer<'de> for KeyCatcher<'_> {
        type Error = de::value::Error;

        fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
            Err(de::Error::custom("only the keys are wanted"))
        }

        fn deserialize_struct<V: Visitor<'de>>(
            self,
            _name: &'static str,
            keys: &'static [&'static str],
            visitor: V,
        ) -> Result<V::Value, Self::Error> {
            *self.0 = keys;
            self.deserialize_any(visitor)
        }

        serde::forward_to_deserialize_any! {
            bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
            unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
        }
    }

    let mut keys: &[&str] = &[];
    let _ = T::deserialize(KeyCatcher(&mut keys));
    keys
}
