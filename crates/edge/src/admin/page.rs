//! The status page's files. The page uses the admin port as any other client could.

const HTML: &str = "text/html; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";

/// The media type and the text of the file at `path`.
pub(super) fn file(path: &str) -> Option<(&'static str, &'static str)> {
    Some(match path {
        "/" => (HTML, include_str!("page/index.html")),
        "/page/style.css" => ("text/css; charset=utf-8", include_str!("page/style.css")),
        "/page/icon.svg" => ("image/svg+xml", include_str!("page/icon.svg")),
        "/page/main.js" => (SCRIPT, include_str!("page/main.js")),
        "/page/metrics.js" => (SCRIPT, include_str!("page/metrics.js")),
        "/page/history.js" => (SCRIPT, include_str!("page/history.js")),
        "/page/show.js" => (SCRIPT, include_str!("page/show.js")),
        "/page/traffic.js" => (SCRIPT, include_str!("page/traffic.js")),
        "/page/tables.js" => (SCRIPT, include_str!("page/tables.js")),
        "/page/admission.js" => (SCRIPT, include_str!("page/admission.js")),
        "/page/live.js" => (SCRIPT, include_str!("page/live.js")),
        "/page/rankings.js" => (SCRIPT, include_str!("page/rankings.js")),
        "/page/forms.js" => (SCRIPT, include_str!("page/forms.js")),
        _ => return None,
    })
}
