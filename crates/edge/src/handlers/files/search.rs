//! Finds the file, script or folder for a request, by a route's `try_files`, `index` and `php`.
//!
//! A script runs only if a file of exactly its name exists, so `/a.jpg/b.php` never runs `a.jpg`.
//! And no file with a script's name is served, so its source stays on the server.

use std::sync::Arc;

use forestall_http1::Headers;
use forestall_http1::name::LOCATION;
use forestall_site::{Entry, RequestPath};
use http::StatusCode;

use super::dispatch::FileHandlers;
use super::folder::{FolderFiles, ServedFolder};
use super::{listing, responses};
use crate::context::Context;
use crate::message::{Body, Outcome, Request, Response, Script, Target};
use crate::route::{Backend, FileSearch, Php, SCRIPT_SPLITS_MAX, script_splits};

/// What a search ends in. Names are paths in the folder.
#[derive(Debug)]
pub(crate) enum Found {
    File(Vec<u8>),
    Script(Script),
    FrontController(Script),
    /// A folder's index page, for which the request is routed again.
    Index(Target),
    Listing(Vec<u8>),
    /// A folder, asked for without its final slash.
    NeedsSlash,
    FolderWithoutIndex,
    Nothing,
}

/// One request's search.
struct Searcher<'a> {
    cx: &'a Context,
    search: &'a FileSearch,
    folder: &'a Arc<ServedFolder>,
    request: &'a Request,
    /// The request's path among the files.
    path: &'a RequestPath<'a>,
}

/// `Err` is the 503 for storage that fails, or a 400.
type Search<T> = Result<T, Box<Response>>;

impl Found {
    /// The name of the file, script or folder whose content the client would get.
    pub(crate) fn name(&self) -> Option<&[u8]> {
        match self {
            Found::File(name) | Found::Listing(name) => Some(name),
            Found::Script(script) | Found::FrontController(script) => Some(&script.name),
            Found::Index(_) | Found::NeedsSlash | Found::FolderWithoutIndex | Found::Nothing => {
                None
            }
        }
    }
}

impl FileHandlers {
    pub(crate) async fn search(
        &self,
        cx: &Context,
        search: &FileSearch,
        request: &Request,
    ) -> Search<Found> {
        let target = cx.route().inner_target(request);
        // `OPTIONS *` has no path of its own, even if it is rewritten to one.
        let (Ok(path), Ok(decoded), Ok(_)) =
            (target.normal_path(), target.decoded_path(), request.target.normal_path())
        else {
            return Ok(Found::Nothing);
        };
        let searcher =
            Searcher { cx, search, folder: self.folder(search.folder), request, path: &path };
        let found = searcher.run(&decoded).await?;
        if let Some(trace) = cx.dry_run() {
            let name = String::from_utf8_lossy(found.name().unwrap_or_default());
            match &found {
                Found::File(_) => trace.step("files", format_args!("found {name}")),
                Found::Script(_) => trace.step("script", name),
                Found::FrontController(_) => {
                    trace.step("script", format_args!("{name}, since the path has no file"))
                }
                Found::Nothing => trace.step("files", "none of the names exists, or may be served"),
                _ => trace.step("files", "found a folder"),
            }
        }
        Ok(found)
    }

    /// Answers a search that has ended among the files.
    pub(crate) async fn respond(
        &self,
        cx: &Context,
        search: &FileSearch,
        found: Found,
        request: &Request,
    ) -> Response {
        let folder = self.folder(search.folder);
        let files = FolderFiles::new(cx, folder);
        match found {
            Found::File(name) => {
                let path = RequestPath::of_name(&name);
                match files.serve_from_memory(request, &path) {
                    Some(response) => response,
                    None => files.serve(request, &path).await,
                }
            }
            Found::Listing(_) if !request.is_read() => responses::method_not_allowed(),
            Found::Listing(name) => listing::respond(cx, folder, name, request).await,
            Found::NeedsSlash => {
                let path = request.target.normal_path().expect("the search has read it");
                let location = path.redirect(request.target.query());
                if request.is_read() {
                    return responses::redirect(StatusCode::MOVED_PERMANENTLY, &location);
                }
                // After a 301, a client may turn a POST into a GET.
                let headers = Headers::from_iter([(LOCATION, location)]);
                Response::new(StatusCode::PERMANENT_REDIRECT, headers, Body::EMPTY)
            }
            Found::FolderWithoutIndex => {
                Response::message(StatusCode::FORBIDDEN, "this folder has no index page")
            }
            _ => {
                let target = cx.route().inner_target(request);
                let is_filtered = matches!(cx.route().backend, Backend::Files(_))
                    && target
                        .normal_path()
                        .is_ok_and(|path| !folder.may_have(cx.edge(), path.as_bytes()));
                let outcome = if is_filtered { Outcome::Filtered } else { Outcome::Local };
                files
                    .not_found(request, &target.normal_path().unwrap_or(RequestPath::of_name(b"")))
                    .await
                    .with_outcome(outcome)
            }
        }
    }
}

impl Searcher<'_> {
    /// `decoded` is the request's path among the files, as one text.
    async fn run(&self, decoded: &[u8]) -> Search<Found> {
        let inputs = self.cx.inputs(self.request);
        for template in &self.search.names {
            let rendered;
            let name = match template.text.as_str() {
                "{path}" | "{path}/" => self.path,
                _ => {
                    let Some(name) = template.render_file(&inputs, decoded) else { continue };
                    rendered = name;
                    &rendered
                }
            };
            let found = if template.text.ends_with('/') {
                self.try_folder(name.as_bytes()).await?
            } else {
                self.try_file(name).await?
            };
            if let Some(found) = found {
                return Ok(found);
            }
        }
        if let Some(php @ Php { front_controller: Some(name), .. }) = &self.search.php
            && let Some(script) = self.script(php, name, b"").await?
        {
            return Ok(Found::FrontController(script));
        }
        Ok(Found::Nothing)
    }

    async fn try_file(&self, name: &RequestPath<'_>) -> Search<Option<Found>> {
        if let Some(php) = &self.search.php {
            for (script, path_info) in script_splits(name.as_bytes()).take(SCRIPT_SPLITS_MAX) {
                let slash: &[u8] = if name.has_trailing_slash() { b"/" } else { b"" };
                if let Some(script) = self.script(php, script, &[path_info, slash].concat()).await?
                {
                    return Ok(Some(Found::Script(script)));
                }
            }
        }
        if name.has_trailing_slash() || self.cx.route().withholds(name) {
            return Ok(None);
        }
        let is_file = matches!(self.entry(name.as_bytes()).await?, Entry::File(_));
        Ok(if is_file { Some(Found::File(name.as_bytes().to_vec())) } else { None })
    }

    async fn script(&self, php: &Php, name: &[u8], path_info: &[u8]) -> Search<Option<Script>> {
        let Entry::File(real_root) = self.entry(name).await? else { return Ok(None) };
        let root = php.root.clone().unwrap_or(real_root);
        Ok(Some(Script { root, name: name.to_vec(), path_info: path_info.to_vec() }))
    }

    async fn try_folder(&self, folder: &[u8]) -> Search<Option<Found>> {
        if self.entry(folder).await? != Entry::Folder {
            return Ok(None);
        }
        let is_own_folder = folder == self.path.as_bytes();
        let found = match self.find_index(folder, is_own_folder).await? {
            Some(found) => found,
            None if self.search.has_listing => Found::Listing(folder.to_vec()),
            // An application may have a page of the same name as one of its folders.
            None if self.search.php.is_some() => return Ok(None),
            None => Found::FolderWithoutIndex,
        };
        let has_slash = self.request.target.normal_path().is_ok_and(|it| it.has_trailing_slash());
        Ok(Some(if is_own_folder && !has_slash { Found::NeedsSlash } else { found }))
    }

    async fn find_index(&self, folder: &[u8], is_own_folder: bool) -> Search<Option<Found>> {
        let inputs = self.cx.inputs(self.request);
        for index in &self.search.index {
            if index.text.starts_with('/') {
                let target = index.render_target(&inputs);
                let target =
                    target.map_err(|why| Response::message(StatusCode::BAD_REQUEST, why))?;
                return Ok(Some(Found::Index(target)));
            }
            let name = [folder, b"/", index.text.as_bytes()].concat();
            if !self.search.reroutes_index {
                match self.try_file(&RequestPath::of_name(&name)).await? {
                    None => continue,
                    found => return Ok(found),
                }
            }
            if matches!(self.entry(&name).await?, Entry::File(_)) {
                let own = self.request.target.normal_path().expect("the search has read it");
                let path = if is_own_folder {
                    [own.as_bytes(), &name[folder.len()..]].concat()
                } else {
                    self.cx.route().outer_path(&name).into_owned()
                };
                let target = self.request.target.with_path(&RequestPath::of_name(&path).encode());
                return Ok(Some(Found::Index(target)));
            }
        }
        Ok(None)
    }

    async fn entry(&self, name: &[u8]) -> Search<Entry> {
        self.folder.entry(self.cx, name).await.map_err(|_| responses::storage_error().into())
    }
}
