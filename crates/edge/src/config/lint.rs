//! Refuses syntax from nginx or a framework, to which the edge would silently give another meaning.
//!
//! A route for `/admin/` or `/(a|b)/*` that was meant to deny those paths would leave them open.

use forestall_setup::Problem;
use forestall_setup::config::Document;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

/// nginx's variables that have an equivalent here.
const NGINX_EQUIVALENTS: &[(&str, &[&str])] = &[
    ("{client}", &["remote_addr", "binary_remote_addr", "proxy_add_x_forwarded_for"]),
    ("{host}", &["host", "http_host", "server_name"]),
    ("{scheme}", &["scheme"]),
    ("{path}", &["uri", "document_uri"]),
    ("{target}", &["request_uri"]),
    ("{query}, which has its own `?`, or {args}", &["args", "is_args", "query_string"]),
    ("{method}", &["request_method"]),
    ("{user}", &["remote_user"]),
];
const OTHER_VARIABLES: &[&str] = &[
    "connection_upgrade",
    "content_type",
    "document_root",
    "hostname",
    "https",
    "msec",
    "request",
    "status",
];
const VARIABLE_PREFIXES: &[&str] = &[
    "arg_",
    "cookie_",
    "fastcgi_",
    "geoip_",
    "http_",
    "proxy_",
    "realip_",
    "remote_",
    "request_",
    "sent_http_",
    "server_",
    "ssl_",
    "time_",
    "upstream_",
];

/// The keys under which any `$name` that stands alone is a variable, as from nginx's `map`.
const VARIABLE_KEYS: [&str; 6] =
    ["set_request", "set_response", "redirect", "origin", "origin_host", "dir"];

/// Checks every value in `table`, which is made from `document`.
pub(super) fn check(table: &DeTable<'_>, document: &Document<'_>) -> Result<(), Problem> {
    check_table(table, "", document)
}

/// `name` is the table's own key.
fn check_table(table: &DeTable<'_>, name: &str, document: &Document<'_>) -> Result<(), Problem> {
    if name == "route" {
        check_route(table)?;
    }
    for (key, value) in table {
        let key = match name {
            "set" | "add" => "set_response",
            "set_request" | "set_response" | "cgi_params" | "location" => name,
            _ => key.get_ref(),
        };
        if !matches!(key, "path_regex" | "regex") {
            check_value(value, key, document)?;
        }
    }
    Ok(())
}

fn check_value(
    value: &Spanned<DeValue<'_>>,
    key: &str,
    document: &Document<'_>,
) -> Result<(), Problem> {
    match value.get_ref() {
        DeValue::Table(table) => check_table(table, key, document),
        DeValue::Array(items) => items.iter().try_for_each(|item| check_value(item, key, document)),
        DeValue::String(text) => {
            // A password from the environment may well have a `$host` in it.
            let written = document.literal_text(value.span().start).unwrap_or(text);
            let checked = check_variables(written, key).and_then(|()| check_text(text, key));
            checked.map_err(|why| Problem::at(value, why))
        }
        _ => Ok(()),
    }
}

fn check_route(route: &DeTable<'_>) -> Result<(), Problem> {
    let text_of =
        |key: &str| route.get(key).and_then(|value| Some((value, value.get_ref().as_str()?)));
    let paths = match route.get("path") {
        Some(list) if let DeValue::Array(items) = list.get_ref() => items,
        only => only.map(std::slice::from_ref).unwrap_or_default(),
    };
    let has_handler = ["origin", "dir", "deployment", "php", "redirect", "reroute"]
        .iter()
        .any(|&key| route.contains_key(key));
    for spanned in paths {
        let path = spanned.get_ref().as_str().unwrap_or("/");
        check_path(path, !has_handler).map_err(|why| Problem::at(spanned, why))?;
    }
    let Some((_, path)) = text_of("path") else { return Ok(()) };

    // nginx's `proxy_pass http://app/;` takes the location off the path.
    if let Some((spanned, origin)) = text_of("origin")
        && let Some(folder) = path.strip_suffix("/*")
        && origin.starts_with("http")
        && origin.ends_with('/')
        && !folder.is_empty()
        && !route.contains_key("strip_prefix")
        && !route.contains_key("rewrite")
    {
        let why = format!(
            "the origin gets the whole path, despite this last slash; remove the slash, or add \
             strip_prefix = {folder:?}"
        );
        return Err(Problem::at(spanned, why));
    }
    Ok(())
}

fn check_path(path: &str, is_fixed: bool) -> Result<(), String> {
    let segments = || path.split('/');
    // As globs, these two deny dot files.
    let denies_dot_files = is_fixed && matches!(path, "/.*" | "/**/.*");
    let is_regex = path.contains(['|', '\\', '^', '[', ']'])
        || path.starts_with('~')
        || path.ends_with('$')
        || path.contains(".+")
        || path.contains("(.")
        || segments().any(|segment| {
            segment.starts_with('(') || segment.starts_with(".*") && !denies_dot_files
        });
    if is_regex {
        return Err(
            "a path is no regular expression; use `path_regex`, or write /a/* for all below \
                    /a, /**/*.php for an ending and {id} for one segment. To mean such a \
                    character itself, percent-encode it"
                .to_owned(),
        );
    }
    if let Some(exact) = path.strip_prefix('=') {
        return Err(format!("a path without * is exact already; write {:?}", exact.trim()));
    }
    if let Some(name) =
        segments().filter_map(|segment| segment.strip_prefix(':')).find(|name| is_word(name))
    {
        return Err(format!("write {{{name}}} for a parameter, or %3A for a colon itself"));
    }
    if segments().any(|segment| segment.starts_with('<') && segment.ends_with('>')) {
        return Err("write {id} for a parameter, or percent-encode the brackets".to_owned());
    }
    if path.ends_with([' ', ';']) || path.contains(" /") || path.contains(",/") {
        return Err(
            "this would be matched as it stands; list each path on its own, with no space or \
             `;` after it"
                .to_owned(),
        );
    }
    match path.trim_end_matches('/') {
        bare if bare.len() == path.len() || bare.is_empty() || !path.starts_with('/') => Ok(()),
        bare if bare.ends_with("/*") || bare.ends_with("/**") => {
            Err(format!("a trailing slash does not count; write {bare:?}"))
        }
        bare => Err(format!(
            "a trailing slash does not make a prefix; write \"{bare}/*\" for all below it, or \
             \"{bare}\" for that path alone"
        )),
    }
}

fn check_variables(text: &str, key: &str) -> Result<(), String> {
    // JavaScript has names that begin with `$`.
    if key == "respond" && text.contains("<script") {
        return Ok(());
    }
    for after_dollar in text.split('$').skip(1) {
        let rest = after_dollar.strip_prefix('{').unwrap_or(after_dollar);
        let name = rest.split(|c| !is_word_character(c)).next().unwrap_or_default();
        check_variable(name, key, text)?;
    }
    Ok(())
}

fn check_text(text: &str, key: &str) -> Result<(), String> {
    if key == "redirect" && text.trim().contains(' ') {
        return Err("a target has no space; write %20, and set `status` on its own".to_owned());
    }
    if key == "set_response" && text.trim_end_matches(';').ends_with(" always") {
        return Err("`always` would be sent as part of the value; remove it".to_owned());
    }
    Ok(())
}

/// `name` follows a `$` in `text`.
fn check_variable(name: &str, key: &str, text: &str) -> Result<(), String> {
    let is_url =
        matches!(key, "redirect" | "rewrite" | "reroute" | "try_files" | "sign_in" | "location");
    let has_placeholders = is_url || matches!(key, "set_request" | "set_response" | "cgi_params");
    let placeholder = NGINX_EQUIVALENTS.iter().find(|(_, names)| names.contains(&name));
    if has_placeholders && let Some((placeholder, _)) = placeholder {
        return Err(format!("${name} would be taken as plain text; write {placeholder}"));
    }
    if is_url && name.starts_with(|c: char| c.is_ascii_digit()) {
        return Err(format!(
            "${name} would be taken as plain text; write {{rest}}, a {{parameter}} of the path, or {{{name}}} for a group of `path_regex`"
        ));
    }
    let last_part = text.trim().rsplit('/').next().unwrap_or_default();
    let stands_alone = VARIABLE_KEYS.contains(&key)
        && is_word(name)
        && last_part.strip_prefix('$').is_some_and(|rest| rest.trim_matches(['{', '}']) == name);
    let is_known = placeholder.is_some()
        || OTHER_VARIABLES.contains(&name)
        || VARIABLE_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
    if !is_known && !stands_alone {
        return Ok(());
    }
    let advice = if key == "set_request" && name.starts_with("http_") {
        "remove it, since a client's headers are passed on anyway"
    } else {
        "write the value out"
    };
    Err(format!(
        "${name} would be taken as plain text, since there are no variables but ${{CAPITALS}} from the environment; {advice}"
    ))
}

fn is_word(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic()) && text.chars().all(is_word_character)
}

fn is_word_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}
