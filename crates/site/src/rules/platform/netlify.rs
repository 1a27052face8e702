//! The `[[redirects]]` and `[[headers]]` of `netlify.toml`, which mean what Netlify's two files do.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::{Conversion, Line, NETLIFY_TOML, read_rule, with_slash};
use crate::RulesError;

#[derive(Deserialize)]
struct Redirect {
    from: String,
    to: String,
    #[serde(default)]
    force: bool,
    #[serde(default, alias = "params", alias = "parameters")]
    query: BTreeMap<String, String>,
    #[serde(default)]
    conditions: BTreeMap<String, Value>,
    #[serde(default)]
    headers: BTreeMap<String, Value>,
}

const REDIRECT_KEYS: [&str; 9] =
    ["from", "to", "status", "force", "query", "params", "parameters", "conditions", "headers"];

pub(super) fn convert(text: &str) -> Result<Conversion, RulesError> {
    // Not the error's own text, which quotes the line.
    let document: Value = toml::from_str(text).map_err(|error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        let line = before.matches('\n').count() + 1;
        let why = format_args!("{}; correct the TOML", error.message());
        RulesError::about(&format!("{NETLIFY_TOML}, line {line}"), why)
    })?;
    let mut conversion = Conversion::new(NETLIFY_TOML);
    for (place, item) in conversion.items(&document, "redirects") {
        add_redirect(&mut conversion, &place, item);
    }
    for (place, item) in conversion.items(&document, "headers") {
        let path = item["for"].as_str().map(with_slash);
        let values = item["values"].as_object();
        let fields = values.into_iter().flatten().map(|(name, it)| (name.clone(), text_of(it)));
        let from = path.clone().unwrap_or_default();
        let paths = match (path, values) {
            (Some(path), Some(_)) => Ok(vec![path]),
            _ => Err("it needs `for` and `values`".to_owned()),
        };
        conversion.add_headers(&place, &from, paths, fields.collect());
    }
    if !document["edge_functions"].is_null() {
        conversion.warn("edge_functions", "these are not run, so they guard no path");
    }
    for (name, context) in document["context"].as_object().into_iter().flatten() {
        if !context["redirects"].is_null() || !context["headers"].is_null() {
            conversion.warn(&format!("context.{name}"), "the rules of a context are not followed");
        }
    }
    Ok(conversion)
}

fn add_redirect(conversion: &mut Conversion, place: &str, item: &Value) {
    let mut conditions = item["conditions"].as_object().into_iter().flatten();
    let has_role = conditions.any(|(name, _)| name.eq_ignore_ascii_case("role"));
    let status = match &item["status"] {
        Value::Null => Some(301),
        status => text_of(status).parse().ok(),
    };
    let line = line_of(item, status);
    let is_forced_error = item["force"] == true && status.is_some_and(|status| status >= 400);
    let checked = line.as_ref().map_err(String::clone).and_then(|line| conversion.check(line));
    if let Err(why) = checked
        && (has_role || is_forced_error)
    {
        let advice = "guard these paths with a route's access rules, and remove the rule";
        return conversion
            .fail(place, format_args!("{why}, and its files would be public; {advice}"));
    }
    conversion.add_rule(place, item["from"].as_str().unwrap_or_default(), line.map(|it| vec![it]));
}

fn line_of(item: &Value, status: Option<u16>) -> Result<Line, String> {
    let redirect: Redirect = read_rule(item, &REDIRECT_KEYS)?;
    if let Some(name) = redirect.conditions.keys().next() {
        return Err(format!("the condition {} is not supported", super::quoted(name)));
    }
    if !redirect.headers.is_empty() {
        return Err("headers for the origin are not supported; set them on the edge".to_owned());
    }
    if redirect.to.starts_with("/.netlify/") {
        return Err("Netlify's functions are not run; proxy to an origin".to_owned());
    }
    let conditions = redirect.query.iter().map(|(name, value)| format!("{name}={value}"));
    Ok(Line {
        from: with_slash(&redirect.from),
        conditions: conditions.collect(),
        to: with_slash(&redirect.to),
        status: status.ok_or("its status is not a number")?,
        is_forced: redirect.force,
    })
}

fn text_of(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(text_of).collect::<Vec<_>>().join(", "),
        other => other.to_string(),
    }
}
