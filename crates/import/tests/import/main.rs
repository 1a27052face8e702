//! What the importer writes and reports. `tests/import` at the root compares answers with nginx's.

mod logs;
mod reading;
mod refusals;
mod routes;

use forestall_import::{Import, NoteKind, import_nginx_text};

/// Imports a server whose block starts on line 2.
fn import_server(block: &str) -> Import {
    import_nginx_text(&format!("server {{\n{block}\n}}")).expect("it is valid")
}

/// The keys of the first route with this line, and of the tables below it.
fn route<'a>(import: &'a Import, line: &str) -> &'a str {
    let mut routes = import.configuration.split("[[site.route]]\n").skip(1);
    let found = routes.find(|route| route.lines().any(|other| other == line));
    let found = found.unwrap_or_else(|| panic!("no {line} in {}", import.configuration));
    found.split("\n\n").next().unwrap_or_default()
}

/// The lines and names of the directives with this kind of note.
fn noted(import: &Import, kind: NoteKind) -> Vec<(usize, &str)> {
    let notes = import.notes.iter().filter(|note| note.kind == kind);
    notes.map(|note| (note.source.line, note.directive.as_str())).collect()
}
