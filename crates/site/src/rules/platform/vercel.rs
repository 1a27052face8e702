//! The `redirects`, `rewrites` and `headers` of `vercel.json`.
//!
//! There, a redirect wins over a file, and a file wins over a rewrite.

use serde::Deserialize;
use serde_json::Value;

use super::vercel_source::{Form, forms_of, split_exceptions};
use super::{Conversion, Line, VERCEL_JSON, read_rule, with_slash};
use crate::{NOT_FOUND_PAGE, RulesError};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Rule {
    source: String,
    destination: Option<String>,
    permanent: Option<bool>,
    status_code: Option<u16>,
    #[serde(default)]
    has: Vec<Value>,
}

const REDIRECT_KEYS: [&str; 5] = ["source", "destination", "permanent", "statusCode", "has"];
const REWRITE_KEYS: [&str; 3] = ["source", "destination", "has"];
const HEADER_KEYS: [&str; 3] = ["source", "headers", "has"];
/// Other keys that change how requests are answered.
const UNSUPPORTED: [(&str, &str); 4] = [
    ("routes", "this is not followed; write `redirects`, `rewrites` and `headers`"),
    ("bulkRedirectsPath", "this is not followed; put the redirects in _redirects"),
    ("cleanUrls", "pages are served without .html, but /a.html is not redirected to /a"),
    ("trailingSlash", "this is not followed; a folder's page has a slash, and others have none"),
];

pub(super) fn convert(text: &str) -> Result<Conversion, RulesError> {
    let document: Value = serde_json::from_str(text).map_err(|error| {
        RulesError::about(VERCEL_JSON, format_args!("{error}; correct the JSON"))
    })?;
    if !document.is_object() {
        return Err(RulesError::about(VERCEL_JSON, "this is not a JSON object; correct it"));
    }
    let mut conversion = Conversion::new(VERCEL_JSON);
    for (key, what) in UNSUPPORTED {
        let is_default = key == "cleanUrls" && document[key] == false;
        if !document[key].is_null() && !is_default {
            conversion.warn(key, what);
        }
    }
    for (place, item) in conversion.items(&document, "redirects") {
        if item["missing"].as_array().is_some_and(|conditions| !conditions.is_empty()) {
            let why = "`missing` is not supported, and the files that it guards would be public; \
                       guard them with a route's access rules, and remove the rule";
            conversion.fail(&place, why);
        }
        conversion.add_rule(&place, source_of(item), redirect(item));
    }
    let rewrites = conversion.items(&document, "rewrites");
    for (index, (place, item)) in rewrites.iter().enumerate() {
        conversion.add_rule(place, source_of(item), rewrite(item, index + 1 == rewrites.len()));
    }
    for (place, item) in conversion.items(&document, "headers") {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let list = item["headers"].as_array().into_iter().flatten();
        let fields: Vec<_> = list.map(|it| (text(&it["key"]), text(&it["value"]))).collect();
        let paths = header_paths(item, &fields);
        conversion.add_headers(&place, source_of(item), paths, fields);
    }
    Ok(conversion)
}

fn source_of(item: &Value) -> &str {
    item["source"].as_str().unwrap_or_default()
}

fn redirect(item: &Value) -> Result<Vec<Line>, String> {
    let rule: Rule = read_rule(item, &REDIRECT_KEYS)?;
    let by_default = if rule.permanent == Some(false) { 307 } else { 308 };
    let status = rule.status_code.unwrap_or(by_default);
    if !(300..400).contains(&status) {
        return Err("its statusCode is not a redirect's".to_owned());
    }
    forms_of(&rule.source)?.iter().map(|form| rule.line(form, status)).collect()
}

fn rewrite(item: &Value, is_last: bool) -> Result<Vec<Line>, String> {
    let rule: Rule = read_rule(item, &REWRITE_KEYS)?;
    let destination = with_slash(rule.destination.as_deref().unwrap_or_default());
    if destination == "/api" || destination.starts_with("/api/") {
        return Err("Vercel's functions are not run; proxy to an origin".to_owned());
    }
    let mut lines = Vec::new();
    let mut source = rule.source.clone();
    // No later rewrite could take the excepted paths, so they are 404s if they have no file.
    if let Some((rest, exceptions)) = split_exceptions(&rule.source).filter(|_| is_last) {
        source = rest;
        for from in exceptions {
            let from = rule.on_host(&from)?;
            let to = NOT_FOUND_PAGE.to_owned();
            lines.push(Line { from, conditions: Vec::new(), to, status: 404, is_forced: false });
        }
    }
    for form in forms_of(&source)? {
        if !destination.starts_with('/') && form.has_only_unused_names(&destination) {
            return Err(
                "Vercel would pass its parameters in the query; use them in the destination"
                    .to_owned(),
            );
        }
        lines.push(rule.line(&form, 200)?);
    }
    Ok(lines)
}

fn header_paths(item: &Value, fields: &[(String, String)]) -> Result<Vec<String>, String> {
    let rule: Rule = read_rule(item, &HEADER_KEYS)?;
    if fields.is_empty() {
        return Err("it needs a list of `headers`".to_owned());
    }
    let forms = forms_of(&rule.source)?;
    if forms.iter().any(|form| fields.iter().any(|(_, value)| form.fill(value) != *value)) {
        return Err("a value may use only a parameter that stands for one segment".to_owned());
    }
    let needed = forms.iter().filter(|form| !form.is_covered_by_next);
    needed.map(|form| rule.on_host(&form.path)).collect()
}

impl Rule {
    fn line(&self, form: &Form, status: u16) -> Result<Line, String> {
        let destination = self.destination.as_deref().ok_or("it has no destination")?;
        Ok(Line {
            from: self.on_host(&form.path)?,
            conditions: Vec::new(),
            to: with_slash(&form.fill(destination)),
            status,
            is_forced: status != 200,
        })
    }

    /// The pattern for `path`, with the rule's condition on the host.
    fn on_host(&self, path: &str) -> Result<String, String> {
        let is_name =
            |host: &&str| host.chars().all(|c| c.is_ascii_alphanumeric() || ".-".contains(c));
        let host = match &self.has[..] {
            [] => return Ok(path.to_owned()),
            [condition] if condition["type"] == "host" => {
                condition["value"].as_str().filter(is_name)
            }
            _ => None,
        };
        let host = host.ok_or("`has` is supported only for one host's name")?;
        Ok(format!("https://{host}{path}"))
    }
}
