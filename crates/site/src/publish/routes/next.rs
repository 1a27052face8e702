//! Reads a Next.js build: its routes, and the files that an edge may serve in its place.
//!
//! Next.js runs redirects, middleware and `beforeFiles` rewrites before it looks for a file. A file
//! that one of them may match is left to the application, as every prerendered page is.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::{ANY_SEGMENT, EVERY_PATH, Routes};
use crate::folder::Listing;
use crate::names_of_file;
use crate::publish::{Event, PublishError, Report};

const ROUTES_MANIFEST: &str = "routes-manifest.json";
/// A folder with one of these holds a project's source, wherever its build is.
const CONFIG_FILES: [&str; 4] =
    ["next.config.js", "next.config.mjs", "next.config.ts", "next.config.mts"];
const STATIC: &str = "/_next/static";

/// Where a build's parts are.
pub(in crate::publish) struct NextBuild {
    /// Usually `.next`.
    output: PathBuf,
    pub(in crate::publish) public: PathBuf,
}

#[derive(Default)]
struct Manifests {
    base_path: String,
    routes: Routes,
    /// The paths on which the application acts before it serves a file.
    before_files: Routes,
    /// The same for [`STATIC`], which many matchers leave out by name.
    before_static: Routes,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RoutesManifest {
    version: u64,
    base_path: String,
    i18n: Option<IgnoredAny>,
    redirects: Vec<Rule>,
    headers: Vec<Rule>,
    rewrites: Rewrites,
    static_routes: Vec<Page>,
    dynamic_routes: Vec<Page>,
}

#[derive(Deserialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
enum Rewrites {
    AfterFiles(Vec<Rule>),
    Phases { before_files: Vec<Rule>, after_files: Vec<Rule>, fallback: Vec<Rule> },
}

#[derive(Deserialize)]
struct Rule {
    source: String,
    /// It only adds or removes a trailing slash.
    #[serde(default)]
    internal: bool,
}

#[derive(Deserialize)]
struct Page {
    page: String,
}

#[derive(Deserialize)]
struct MiddlewareManifest {
    middleware: BTreeMap<String, Function>,
}

#[derive(Default, Deserialize)]
struct FunctionsManifest {
    functions: BTreeMap<String, Function>,
}

#[derive(Deserialize)]
struct Function {
    #[serde(default)]
    matchers: Vec<Matcher>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Matcher {
    original_source: String,
}

impl NextBuild {
    /// `root` may be a project, or its `.next`. `None` if it is neither.
    pub(in crate::publish) fn find(root: &Path) -> Result<Option<NextBuild>, PublishError> {
        let build = if root.join(ROUTES_MANIFEST).is_file() && root.join("server").is_dir() {
            NextBuild { output: root.to_owned(), public: root.join("../public") }
        } else if root.join(".next/BUILD_ID").is_file()
            || root.join(".next").is_dir() && root.join("package.json").is_file()
            || CONFIG_FILES.iter().any(|name| root.join(name).is_file())
        {
            NextBuild { output: root.join(".next"), public: root.join("public") }
        } else {
            return Ok(None);
        };
        if !build.output.join("BUILD_ID").is_file() {
            return Err(PublishError::NotBuilt(build.output));
        }
        Ok(Some(build))
    }

    /// The files that an edge may serve, and the application's routes.
    pub(in crate::publish) fn read(
        &self,
        allowed: &[PathBuf],
        report: &Report,
    ) -> Result<(Listing, Routes), PublishError> {
        let warn = |why: String| {
            report(Event::Warning(format!("{why}, so every path may reach the application")));
        };
        let mut manifests = Manifests::default();
        if let Err(why) = manifests.read(&self.output) {
            warn(why);
            manifests.add_before_files(EVERY_PATH, true);
            manifests.routes.add(EVERY_PATH);
        } else if manifests.routes.matches_every_path() {
            warn(
                "a catch-all page, a rewrite, a redirect or a middleware matcher is too wide"
                    .into(),
            );
        }
        if !self.public.exists() && !self.public.with_file_name("package.json").exists() {
            warn("the project's `public` folder is not beside its build".to_owned());
            manifests.routes.add(EVERY_PATH);
        }
        let Manifests { base_path, mut routes, before_files, before_static } = manifests;
        let id_path = self.output.join("BUILD_ID");
        let build_id = std::fs::read_to_string(&id_path);
        routes.build_id = build_id.map_err(|error| PublishError::File(id_path, error))?;

        let mut served = Listing::default();
        let assets = self.output.join("static");
        for (folder, prefix, before) in
            [(&self.public, "", &before_files), (&assets, STATIC, &before_static)]
        {
            if !folder.exists() {
                continue;
            }
            let listing = Listing::of(folder, allowed)?;
            if !listing.skipped.is_empty() {
                warn(format!("{folder:?} has links that are not followed"));
                routes.add(EVERY_PATH);
            }
            served.skipped.extend(listing.skipped);
            for (name, path) in listing.files {
                let name = [base_path.as_bytes(), prefix.as_bytes(), &name].concat();
                // An edge would serve `/a.html` for `/a` too, where Next.js may have a page.
                let hides_page = names_of_file(&name).skip(1).any(|other| routes.contains(other));
                if hides_page || before.contains(&name) {
                    routes.add_exact(&name);
                    routes.own_files.push(name);
                } else {
                    served.files.push((name, path));
                }
            }
        }
        Ok((served, routes))
    }
}

impl Manifests {
    fn read(&mut self, output: &Path) -> Result<(), String> {
        let manifest: RoutesManifest = read_required(output, ROUTES_MANIFEST)?;
        if !matches!(manifest.version, 3 | 4) {
            return Err(format!("{ROUTES_MANIFEST} has the unknown version {}", manifest.version));
        }
        if manifest.i18n.is_some() {
            return Err("the routes of `i18n` are not read".to_owned());
        }
        self.base_path = manifest.base_path;

        let pages: BTreeMap<String, IgnoredAny> =
            read_required(output, "server/pages-manifest.json")?;
        let app: BTreeMap<String, String> =
            read_json(output, "app-path-routes-manifest.json")?.unwrap_or_default();
        let listed = manifest.static_routes.into_iter().chain(manifest.dynamic_routes);
        // `/_next` has the images, the pages' data, and the assets of a newer build.
        let own = ["/_next/[...rest]", "/index"].map(str::to_owned);
        let pages = pages.into_keys().chain(app.into_values()).chain(own);
        for page in pages.chain(listed.map(|it| it.page)) {
            self.routes.add(&format!("{}{}", self.base_path, pattern_of_page(&page)));
        }

        // The sources of these have the base path already.
        let (before, after) = match manifest.rewrites {
            Rewrites::AfterFiles(rules) => (Vec::new(), rules),
            Rewrites::Phases { before_files, after_files, fallback } => {
                (before_files, after_files.into_iter().chain(fallback).collect())
            }
        };
        for rule in manifest.redirects.iter().chain(&before).filter(|rule| !rule.internal) {
            let pattern = pattern_of_source(&rule.source);
            self.routes.add(&pattern);
            self.add_before_files(&pattern, !leaves_out_static(&rule.source));
        }
        for rule in after {
            self.routes.add(&pattern_of_source(&rule.source));
        }
        for rule in manifest.headers {
            self.add_before_files(
                &pattern_of_source(&rule.source),
                !leaves_out_static(&rule.source),
            );
        }
        self.read_middleware(output)
    }

    fn read_middleware(&mut self, output: &Path) -> Result<(), String> {
        let on_edge: MiddlewareManifest = read_required(output, "server/middleware-manifest.json")?;
        let mut on_node: FunctionsManifest =
            read_json(output, "server/functions-config-manifest.json")?.unwrap_or_default();
        let on_node = on_node.functions.remove("/_middleware");
        for middleware in on_edge.middleware.into_values().chain(on_node) {
            let mut sources: Vec<_> =
                middleware.matchers.into_iter().map(|it| it.original_source).collect();
            if sources.is_empty() {
                sources.push("/:path*".to_owned());
            }
            for source in sources {
                let pattern = pattern_of_source(&source);
                let stem = if source == "/" { "/index" } else { pattern.trim_end_matches('/') };
                let mut patterns = vec![pattern.clone()];
                // A matcher also takes the paths of a page's data.
                if !pattern.ends_with(['*', ':']) {
                    patterns.extend([".json", ".rsc", ".segments/*"].map(|it| [stem, it].concat()));
                }
                for pattern in patterns {
                    let pattern = format!("{}{pattern}", self.base_path);
                    self.routes.add(&pattern);
                    self.add_before_files(&pattern, !leaves_out_static(&source));
                }
            }
        }
        Ok(())
    }

    fn add_before_files(&mut self, pattern: &str, covers_static: bool) {
        self.before_files.add(pattern);
        if covers_static {
            self.before_static.add(pattern);
        }
    }
}

/// `None` if there is no such file.
fn read_json<T: DeserializeOwned>(output: &Path, name: &str) -> Result<Option<T>, String> {
    let unreadable = |why: String| format!("{name} cannot be read ({why})");
    match std::fs::read(output.join(name)) {
        Ok(bytes) => {
            serde_json::from_slice(&bytes).map(Some).map_err(|e| unreadable(e.to_string()))
        }
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(unreadable(error.to_string())),
    }
}

fn read_required<T: DeserializeOwned>(output: &Path, name: &str) -> Result<T, String> {
    read_json(output, name)?.ok_or_else(|| format!("{name} is missing"))
}

/// For a page such as `/blog/[slug]` or `/docs/[...rest]`.
fn pattern_of_page(page: &str) -> String {
    let mut pattern = String::new();
    for segment in page.split('/').skip(1) {
        pattern.push('/');
        if segment.contains("[...") {
            return pattern + "*";
        }
        pattern.push_str(if segment.contains('[') { ANY_SEGMENT } else { segment });
    }
    pattern
}

/// For a source in the syntax of path-to-regexp, such as `/blog/:slug`. From the first thing that is
/// neither text nor a plain parameter, it matches everything.
fn pattern_of_source(source: &str) -> String {
    let is_name = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let mut pattern = String::new();
    for segment in source.strip_prefix('/').unwrap_or("*").split('/') {
        pattern.push('/');
        if segment.strip_prefix(':').is_some_and(is_name) {
            pattern.push_str(ANY_SEGMENT);
        } else if let Some(special) = segment.find([':', '(', '{', '*', '+', '?', '\\']) {
            // A dot before an optional parameter is optional too.
            return pattern + segment[..special].trim_end_matches('.') + "*";
        } else {
            pattern.push_str(segment);
        }
    }
    pattern
}

/// Whether it is the usual matcher for all but a few paths: `/((?!api|_next/static).*)`.
fn leaves_out_static(source: &str) -> bool {
    let Some(list) = source.strip_prefix("/((?!").and_then(|it| it.strip_suffix(").*)")) else {
        return false;
    };
    // Inside a further group, a name would no longer stand alone.
    let mut names = list.split('|').take_while(|name| !name.contains(['(', ')', '[']));
    names.any(|name| matches!(name, "_next" | "_next/" | "_next/static"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_all_that_its_source_does() {
        for (source, paths, other) in [
            ("/", &["/"][..], "/a"),
            ("/Old/:slug", &["/old/a", "/OLD/b/"], "/old/a/b"),
            ("/docs/:rest*", &["/docs", "/docs/a/b"], "/docsa"),
            ("/post-:id(\\d+)", &["/post-1"], "/pos"),
            ("/feed.:format?", &["/feed", "/feed.xml"], "/fee"),
            ("/a{/b}?", &["/a", "/a/b"], "/b"),
            ("/caf%C3%A9/menu", &["/café/menu"], "/café"),
        ] {
            let mut routes = Routes::default();
            routes.add(&pattern_of_source(source));
            assert!(paths.iter().all(|path| routes.contains(path.as_bytes())), "{source}");
            assert!(!routes.contains(other.as_bytes()), "{source}");
        }
        assert_eq!(pattern_of_source("/((?!api|_next/static).*)"), EVERY_PATH);
        assert_eq!(pattern_of_page("/[lang]/docs/[[...rest]]"), "/:/docs/*");
    }

    #[test]
    fn only_a_matcher_that_plainly_names_the_assets_leaves_them_out() {
        assert!(leaves_out_static("/((?!api|_next/static|.*\\.(?:png|svg)$).*)"));
        assert!(!leaves_out_static("/((?!a(?:b|_next|c)).*)"));
        assert!(!leaves_out_static("/((?!api).*)"));
    }
}
