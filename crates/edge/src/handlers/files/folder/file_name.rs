//! Finds which file of a folder a path stands for, without reading it.

use std::sync::Arc;

use forestall_http1::name::CONTENT_TYPE;
use forestall_site::{Charset, Located, RequestPath, media_type};

use super::explain;
use super::served::ServedFolder;
use crate::context::Context;
use crate::edge::Edge;
use crate::handlers::files::site::FileName;
use crate::message::Request;

const HTML: &str = "text/html";

impl ServedFolder {
    pub(in crate::handlers::files) async fn file_name(
        self: &Arc<Self>,
        cx: &Context,
        request: &Request,
        path: &RequestPath<'_>,
    ) -> FileName {
        if let Some(name) = self.file_name_from_memory(cx.edge(), request, path) {
            return name;
        }
        match self.locate(path).await {
            Ok(Located::File(file)) => FileName::Found(file.name),
            Ok(Located::Redirect | Located::Nothing) => FileName::None,
            Err(error) => {
                if let Some(trace) = cx.dry_run() {
                    explain::storage_error(trace, &error);
                }
                FileName::Unknown
            }
        }
    }

    /// A cached response has no file name, but its type tells `x` from `x.html`. `None` if only
    /// storage can say.
    fn file_name_from_memory(
        &self,
        edge: &Edge,
        request: &Request,
        path: &RequestPath<'_>,
    ) -> Option<FileName> {
        if !self.may_contain(edge, path) {
            return Some(FileName::None);
        }
        let head = edge.cache.lookup(&self.key(path), &request.headers).ok()?.head;
        if !self.folder.is_current(path.as_bytes(), head.source_version) {
            return None;
        }
        if !head.status.is_success() {
            return Some(FileName::None);
        }
        let mut names = path.possible_files();
        let exact = names.next()?;
        let is_html = head.headers.get(CONTENT_TYPE)?.starts_with(HTML.as_bytes());
        match names.next() {
            Some(page) if is_html && media_type(&exact, Charset::Other) != HTML => {
                Some(FileName::Found(page))
            }
            // Both names have that type, as `x.html` and `x.html.html` do.
            Some(page) if is_html && self.may_contain(edge, &RequestPath::of_name(&page)) => None,
            _ => Some(FileName::Found(exact)),
        }
    }
}
