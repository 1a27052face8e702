//! Makes the paths in an included file relative to the main file, which is how the tables read them.
//!
//! A key that is missing here would name another file than its author meant. So a test of the
//! schema fails for a key of the type `PathBuf` that [`is_path_key`] does not know.

use std::path::Path;

use forestall_setup::config::Document;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::values::LogTarget;

const PATH_KEYS: &[&str] = &[
    "allow_link",
    "basic_auth",
    "ca",
    "certificate",
    "chain",
    "client_certificate",
    "crl",
    "dir",
    "file",
    "key",
    "php_root",
    "signed_urls",
];
const PATH_KEY_ENDINGS: &[&str] = &["_ca", "_dir", "_file"];
/// Keys that may name a Unix socket.
const SERVER_KEYS: &[&str] = &["backups", "origin", "php", "servers"];
/// Tables whose keys the user chooses, so that a `file` there is a header's name or the like.
const FREE_TABLES: &[&str] = &[
    "cgi_params",
    "cookie_domain",
    "cookie_path",
    "headers",
    "location",
    "response",
    "unless",
    "when",
];

/// Whether the text of this key is always a file or a folder.
pub fn is_path_key(key: &str) -> bool {
    PATH_KEYS.contains(&key) || PATH_KEY_ENDINGS.iter().any(|ending| key.ends_with(ending))
}

/// `on_path` gets each path that the configuration names.
pub(super) fn rebase(document: &mut Document<'_>, on_path: &dyn Fn(&Path)) {
    let mut table = std::mem::take(&mut document.table);
    Rebase { document, on_path }.table(&mut table, "");
    document.table = table;
}

struct Rebase<'a> {
    document: &'a Document<'a>,
    on_path: &'a dyn Fn(&Path),
}

impl Rebase<'_> {
    /// `name` is the table's own key.
    fn table(&self, table: &mut DeTable<'_>, name: &str) {
        for (key, value) in table.iter_mut() {
            let key = match name {
                "error_pages" => "file",
                "origins" | "ids" => "",
                _ => key.get_ref(),
            };
            if !FREE_TABLES.contains(&key) {
                self.value(value, key);
            }
        }
    }

    fn value(&self, value: &mut Spanned<DeValue<'_>>, key: &str) {
        let folder = self.document.folder_at(value.span().start);
        match value.get_mut() {
            DeValue::Table(table) => self.table(table, key),
            DeValue::Array(items) => items.iter_mut().for_each(|item| self.value(item, key)),
            DeValue::String(text) => {
                let Some((scheme, path)) = split_path(key, text) else { return };
                let path = folder.join(path);
                (self.on_path)(&path);
                if !folder.as_os_str().is_empty() {
                    *text = format!("{scheme}{}", path.display()).into();
                }
            }
            _ => {}
        }
    }
}

/// The path in a key's text, if it has one, and what comes before that.
fn split_path<'a>(key: &str, text: &'a str) -> Option<(&'a str, &'a str)> {
    if is_path_key(key) {
        return Some(("", text));
    }
    let text = text.trim();
    if SERVER_KEYS.contains(&key) {
        let (before, path) = text.split_once("unix:")?;
        if !before.is_empty() && !before.ends_with("://") {
            return None;
        }
        let path = path.strip_prefix("//").unwrap_or(path);
        return Some(text.split_at(text.len() - path.len()));
    }
    let is_path = match key {
        "store" => !text.is_empty() && !text.contains(':'),
        "access" | "log" => matches!(text.parse(), Ok(LogTarget::File(_))),
        _ => false,
    };
    if is_path { Some(("", text)) } else { None }
}
