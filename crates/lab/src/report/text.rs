//! Escapes text for HTML.

use forestall_logs::printable;

/// Text for an HTML element or a quoted attribute.
pub(super) fn escape_html(text: &str) -> String {
    printable(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}
