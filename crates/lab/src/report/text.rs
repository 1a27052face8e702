//! Escapes text for HTML.

use forestall_logs::printable;

/// Text for an HTML element or a quoted attribute.
pub(super) fn escaped(text: &str) -> String {
    printable(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}
