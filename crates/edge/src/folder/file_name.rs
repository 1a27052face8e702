//! Finds which file of a folder a path stands for, without reading it.

use std::io;
use std::sync::Arc;

use forestall_site::{Charset, Located, RequestPath, media_type};
use http::header::CONTENT_TYPE;

use crate::edge::Edge;
use crate::inbound::Inbound;
use crate::present::site::{FileName, Waiting};

const HTML: &str = "text/html";

pub(crate) async fn file_name(
    edge: &Arc<Edge>,
    at: usize,
    request: &Inbound,
    path: &RequestPath<'_>,
    waiting: Waiting,
) -> FileName {
    if let Some(name) = from_memory(edge, at, request, path) {
        return name;
    }
    waiting.begin().await;
    match locate(edge, at, path).await {
        Ok(Located::File(file)) => FileName::Found(file.name),
        Ok(Located::Redirect | Located::Nothing) => FileName::None,
        Err(_) => FileName::Unknown,
    }
}

/// Searches storage, on a thread that may wait.
pub(super) async fn locate(
    edge: &Arc<Edge>,
    at: usize,
    path: &RequestPath<'_>,
) -> io::Result<Located> {
    let edge = Arc::clone(edge);
    let path = path.to_owned();
    tokio::task::spawn_blocking(move || edge.folders[at].folder.locate(&path)).await?
}

/// A stored response has no name, but its type tells `x` from `x.html`.
fn from_memory(
    edge: &Edge,
    at: usize,
    request: &Inbound,
    path: &RequestPath<'_>,
) -> Option<FileName> {
    let served = &edge.folders[at];
    let may_exist = |path: &RequestPath<'_>| !edge.filters || served.folder.may_contain(path);
    if !may_exist(path) {
        return Some(FileName::None);
    }
    let head = edge.cache.lookup(&served.key(path), &request.headers).ok()?.head;
    if !served.folder.is_current(head.generation) {
        return None;
    }
    if !head.status.is_success() {
        return Some(FileName::None);
    }
    let mut files = path.possible_files();
    let first = files.next()?;
    let (_, stored_type) = head.passed_on().iter().find(|(name, _)| name == CONTENT_TYPE)?;
    let page = files.next().filter(|_| stored_type.as_bytes().starts_with(HTML.as_bytes()));
    match page {
        None => Some(FileName::Found(first)),
        Some(page) if media_type(&first, Charset::Other) != HTML => Some(FileName::Found(page)),
        // Both names have that type, as `x.html` and `x.html.html` do.
        Some(page) if may_exist(&RequestPath::of_name(&page)) => None,
        Some(_) => Some(FileName::Found(first)),
    }
}
