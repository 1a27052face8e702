//! Turns `access_log` and `log_format` into `[log]` and the sites' own logs.

use crate::context::Context;
use crate::nginx::{Directive, Scope, named};
use crate::report::NoteKind;
use crate::script::split_name;
use crate::toml::{Document, Table, Toml};
use crate::value::Value;

/// nginx's variables, and the log's fields that mean the same.
const FIELDS: &[(&str, &str)] = &[
    ("remote_addr", "client"),
    ("proxy_protocol_addr", "client"),
    ("remote_user", "user"),
    ("msec", "time"),
    ("time_iso8601", "time_iso8601"),
    ("time_local", "time_local"),
    ("server_port", "port"),
    ("scheme", "scheme"),
    ("server_protocol", "protocol"),
    ("request_method", "method"),
    ("http_host", "host"),
    ("host", "hostname"),
    ("server_name", "site"),
    ("request_uri", "target"),
    ("args", "args"),
    ("query_string", "args"),
    ("content_type", "header.content-type"),
    ("content_length", "header.content-length"),
    ("request_id", "request_id"),
    ("otel_trace_id", "trace_id"),
    ("status", "status"),
    ("body_bytes_sent", "bytes"),
    ("request_time", "duration"),
    ("upstream_cache_status", "cache_status"),
    ("upstream_status", "upstream_status"),
    ("upstream_response_time", "upstream_time"),
    ("upstream_connect_time", "upstream_connect_time"),
    ("upstream_header_time", "upstream_header_time"),
];

/// The same where the field is only near, and how it differs.
const NEAR_FIELDS: &[(&str, &str, &str)] = &[
    ("uri", "path", "is the path as it was sent"),
    ("document_uri", "path", "is the path as it was sent"),
    ("bytes_sent", "bytes", "counts only the body"),
    ("upstream_addr", "upstream", "is the URL of the last server that was tried"),
];

/// What the edge allows in one format.
const FIELDS_MAX: usize = 128;

/// Writes the log of the `http` block. Returns whether there is one.
pub(crate) fn write_main(document: &mut Document, context: &Context<'_>, http: &Scope<'_>) -> bool {
    let Some(log) = translate(context, http, &http.all("access_log")) else { return false };
    document.blank_line();
    document.comments(&context.report.take_comments());
    if log.can_be_made {
        document.table("[log]", &log.table);
    } else {
        document.commented_table("[log]", &log.table);
    }
    log.can_be_made
}

/// The `log` key of a server's sites, if they need one.
pub(crate) fn of_server(
    context: &Context<'_>,
    http: &Scope<'_>,
    server: &Directive,
    has_main_log: bool,
) -> Option<Toml> {
    report_inner_logs(context, server.children());
    let own: Vec<_> = named(server.children(), "access_log").collect();
    match translate(context, http, &own) {
        Some(mut log) if log.can_be_made => {
            // A site's log would otherwise take the format of the main one.
            if has_main_log && !log.table.has("format") {
                log.table.set("format", "combined");
            }
            Some(log.table.into())
        }
        None if has_main_log && !own.is_empty() => Some("off".into()),
        _ => None,
    }
}

struct Log {
    table: Table,
    can_be_made: bool,
}

/// `logs` are one block's. `None` if there are none, or they are off.
fn translate(context: &Context<'_>, http: &Scope<'_>, logs: &[&Directive]) -> Option<Log> {
    if logs.iter().any(|log| log.arg(0) == "off") {
        return None;
    }
    let (log, others) = logs.split_first()?;
    for other in others {
        context.report.left_out(other, "a site has one access log");
    }
    if log.option("if").is_some() {
        context.report.differs(log, "the log has every request");
    }
    if log.args.iter().skip(2).any(|arg| arg.starts_with("gzip")) {
        context.report.differs(log, "the log is not compressed");
    }
    let path = context.path(log.arg(0));
    let is_stream =
        matches!(log.arg(0), "/dev/stdout" | "/dev/stderr") || log.arg(0).starts_with("syslog:");
    let name = if is_stream { "-".to_owned() } else { path.display().to_string() };
    let has_folder = path.parent().is_some_and(|folder| context.files.exists(folder));
    let can_be_made = is_stream || has_folder && !name.contains(['$', ' ']);
    if !can_be_made {
        let why = format!("{name} cannot be made, so the log is left off");
        context.report.add(NoteKind::MissingFile, log, why);
    }

    let mut table = Table::of("access", name);
    if !matches!(log.arg(1), "" | "combined") {
        let definition = http.all("log_format").into_iter().find(|it| it.arg(0) == log.arg(1));
        let format = definition.ok_or_else(|| format!("no `log_format` is named {}", log.arg(1)));
        match format.and_then(|definition| format_of(context, definition)) {
            Ok(format) => table.set("format", format),
            Err(why) => context.report.differs(log, format!("{why}, so the log is `combined`")),
        }
    }
    Some(Log { table, can_be_made })
}

/// A location's `access_log off` only saves lines, so it gets no note.
fn report_inner_logs(context: &Context<'_>, block: &[Directive]) {
    for inner in block {
        for log in named(inner.children(), "access_log").filter(|log| log.arg(0) != "off") {
            context.report.left_out(log, "these requests are in their site's log; see {route}");
        }
        report_inner_logs(context, inner.children());
    }
}

fn format_of(context: &Context<'_>, definition: &Directive) -> Result<String, String> {
    let strings = definition.args.iter().skip(1).filter(|arg| !arg.starts_with("escape="));
    let text: String = strings.map(String::as_str).collect();
    let text = text.replace(|it: char| it.is_control() && it != '\t', " ");
    let text = text.trim();
    let is_json = text.strip_prefix('{').is_some_and(|rest| rest.trim_start().starts_with('"'));

    let mut format = Value::default();
    // The format with `null` for each variable, which shows whether its lines are valid JSON.
    let mut sample = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once('$') {
        let (name, after) = split_name(after)?;
        let (field, after) =
            match after.strip_prefix("$args").or(after.strip_prefix("$query_string")) {
                Some(after) if name == "is_args" => (Some(Value::placeholder("query")), after),
                _ => (field_of(context, definition, name), after),
            };
        let missing = if is_json { "null" } else { "-" };
        sample.extend([before, "null"]);
        let is_in_string = sample.replace("\\\"", "").matches('"').count() % 2 == 1;
        let field = field.unwrap_or_else(|| Value::text(if is_in_string { "-" } else { missing }));
        format = format.then_text(before).then(&field);
        rest = after;
    }
    if is_json && serde_json::from_str::<serde_json::Value>(&(sample + rest)).is_err() {
        return Err("its format begins as JSON, but is not valid".to_owned());
    }
    if !(1..=FIELDS_MAX).contains(&format.placeholders().count()) {
        return Err(format!(
            "a format needs from 1 to {FIELDS_MAX} of the variables that Forestall has"
        ));
    }
    format.then_text(rest).template()
}

fn field_of(context: &Context<'_>, definition: &Directive, written: &str) -> Option<Value> {
    let name = written.to_ascii_lowercase();
    if name == "request" {
        let line = Value::placeholder("method").then_text(" ").then(&Value::placeholder("target"));
        return Some(line.then_text(" ").then(&Value::placeholder("protocol")));
    }
    if let Some((_, field)) = FIELDS.iter().find(|(known, _)| *known == name) {
        return Some(Value::placeholder(*field));
    }
    if let Some((_, field, how)) = NEAR_FIELDS.iter().find(|(known, ..)| *known == name) {
        context.report.differs(definition, format!("`${name}` {how}"));
        return Some(Value::placeholder(*field));
    }
    let after = |prefix: &str| name.strip_prefix(prefix).filter(|rest| !rest.is_empty());
    let field = if let Some(header) = after("http_") {
        format!("header.{}", header.replace('_', "-"))
    } else if let Some(header) = after("sent_http_").or(after("upstream_http_")) {
        format!("response_header.{}", header.replace('_', "-"))
    } else if after("arg_").is_some() {
        format!("query.{}", &written["arg_".len()..])
    } else if after("cookie_").is_some() {
        format!("cookie.{}", &written["cookie_".len()..])
    } else {
        context.report.differs(definition, format!("the log has no value for `${name}`"));
        return None;
    };
    Some(Value::placeholder(field))
}
