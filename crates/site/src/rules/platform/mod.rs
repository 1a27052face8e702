//! Converts `netlify.toml` and `vercel.json` to lines of `_redirects` and `_headers`.
//!
//! A rule is converted whole, or left out with a warning. One that keeps visitors out cannot be
//! left out, so it is an error. The files may hold secrets: no message quotes a header's value.

mod netlify;
#[cfg(test)]
mod tests;
mod vercel;
mod vercel_source;

use std::fmt::{Display, Write};

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::pattern::split_url;
use super::{RuleFiles, RulesError, headers, lines, quoted, redirects};

pub(crate) const NETLIFY_TOML: &str = "netlify.toml";
pub(crate) const VERCEL_JSON: &str = "vercel.json";
/// Begins a comment that is reported as a warning. A deployment keeps only the converted text.
const WARNING: &str = "#!warning ";

/// The lines for one file.
struct Conversion {
    file: &'static str,
    redirects: String,
    blocks: Vec<Block>,
    /// How the paths of the redirects that were left out begin.
    skipped_redirects: Vec<String>,
    /// The same for blocks of headers, with each header's name.
    skipped_headers: Vec<(String, String)>,
    problems: RulesError,
}

/// A line of `_redirects`.
struct Line {
    from: String,
    conditions: Vec<String>,
    to: String,
    status: u16,
    is_forced: bool,
}

/// A block of `_headers`.
struct Block {
    place: String,
    path: String,
    /// The names are in lower case.
    fields: Vec<(String, String)>,
    /// Its values replace those of other blocks, even where a header is a list.
    replaces: bool,
}

/// Adds the rules of both files, after those that `files` has.
pub(super) fn add(files: &mut RuleFiles, netlify: &str, vercel: &str) -> Result<(), RulesError> {
    if !netlify.trim().is_empty() {
        netlify::convert(netlify)?.append_to(files)?;
    }
    if !vercel.trim().is_empty() {
        vercel::convert(vercel)?.append_to(files)?;
    }
    Ok(())
}

/// Such as "vercel.json, redirect 2", if the line was converted.
pub(super) fn source_of(line: &str) -> Option<&str> {
    let (_, comment) = line.rsplit_once(" # ")?;
    let (file, _) = comment.split_once(", ")?;
    let is_plain = comment.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic());
    if is_plain && [NETLIFY_TOML, VERCEL_JSON].contains(&file) { Some(comment) } else { None }
}

/// The warnings that a conversion has left in the text of `_redirects`.
pub(super) fn warnings(redirects: &str) -> Vec<String> {
    let texts = redirects.lines().filter_map(|line| line.strip_prefix(WARNING));
    texts.map(|text| text.replace(char::is_control, " ")).collect()
}

impl Conversion {
    fn new(file: &'static str) -> Conversion {
        Conversion {
            file,
            redirects: String::new(),
            blocks: Vec::new(),
            skipped_redirects: Vec::new(),
            skipped_headers: Vec::new(),
            problems: RulesError::default(),
        }
    }

    /// The items of the list `key`, each with its place, such as "redirect 2".
    fn items<'a>(&mut self, document: &'a Value, key: &str) -> Vec<(String, &'a Value)> {
        let noun = key.trim_end_matches('s');
        match &document[key] {
            Value::Array(items) => {
                (1..).zip(items).map(|(number, item)| (format!("{noun} {number}"), item)).collect()
            }
            Value::Null => Vec::new(),
            _ => {
                self.fail(key, "this is not a list; correct it");
                Vec::new()
            }
        }
    }

    fn warn(&mut self, place: &str, what: impl Display) {
        let text = format!("{}, {place}: {what}", self.file).replace(char::is_control, " ");
        let _ = writeln!(self.redirects, "{WARNING}{text}");
    }

    fn fail(&mut self, place: &str, why: impl Display) {
        self.problems.push(format!("{}, {place}: {why}", self.file));
    }

    /// Adds the lines that one rule has become, or says why it has not. `from` is its own source.
    fn add_rule(&mut self, place: &str, from: &str, converted: Result<Vec<Line>, String>) {
        let texts = converted.and_then(|lines| {
            lines.iter().map(|line| self.check(line)).collect::<Result<Vec<_>, _>>()
        });
        match texts {
            Ok(texts) => {
                for text in texts {
                    let _ = writeln!(self.redirects, "{text} # {}, {place}", self.file);
                }
            }
            Err(why) => {
                self.warn(place, format_args!("{} is not followed: {why}", quoted(from)));
                self.skipped_redirects.push(fixed_start(from).to_owned());
            }
        }
    }

    /// The line's text, if it can be followed.
    fn check(&self, line: &Line) -> Result<String, String> {
        let Line { from, conditions, to, status, is_forced } = line;
        // It would pass on paths that an earlier rule was to send elsewhere.
        let passes_path_on = *status == 200 && to.contains(':');
        if passes_path_on && self.skipped_redirects.iter().any(|start| overlaps(start, from)) {
            return Err("it may match the paths of an earlier rule that is not followed".to_owned());
        }
        let words = [from].into_iter().chain(conditions).chain([to]);
        let words: Vec<_> = words.map(|word| word.replace(' ', "%20")).collect();
        if words.iter().any(|word| word.contains(char::is_whitespace) || word.starts_with('#')) {
            return Err("it has a line break or other white space; remove that".to_owned());
        }
        let text = format!("{} {status}{}", words.join(" "), if *is_forced { "!" } else { "" });
        match redirects::parse_line(one_line(&text)?)? {
            Some(_) => Ok(text),
            None => Err("rules do not see the scheme; redirect to https where TLS ends".to_owned()),
        }
    }

    /// Adds a block for each of `paths`. `from` is the rule's own source.
    fn add_headers(
        &mut self,
        place: &str,
        from: &str,
        paths: Result<Vec<String>, String>,
        fields: Vec<(String, String)>,
    ) {
        if fields.iter().any(|(name, _)| name.eq_ignore_ascii_case("basic-auth")) {
            let advice = "protect them with a route's `basic_auth`, and remove it";
            let why =
                format!("Basic-Auth is not supported, and these files would be public; {advice}");
            return self.fail(place, why);
        }
        let paths = paths.and_then(|paths| paths.iter().map(|path| check_path(path)).collect());
        let paths: Vec<String> = paths.unwrap_or_else(|why| {
            self.warn(place, format_args!("{} is not followed: {why}", quoted(from)));
            Vec::new()
        });
        let mut kept = Vec::new();
        for (name, value) in fields {
            let name = name.trim().to_ascii_lowercase();
            let value = value.split_whitespace().collect::<Vec<_>>().join(" ");
            let checked = headers::check_field(&name, &value);
            if let Err(why) = &checked {
                self.warn(place, format_args!("{} is not sent: {why}", quoted(&name)));
            }
            if checked.is_ok() && !paths.is_empty() {
                kept.push((name, value));
            } else if !is_generous(&name, &value) {
                self.skipped_headers.push((fixed_start(from).to_owned(), name));
            }
        }
        let replaces = self.file == VERCEL_JSON;
        for path in paths {
            // On Vercel the last block wins, where here the most specific would.
            if let Some(start) = path.strip_suffix('*').filter(|_| replaces) {
                for earlier in self.blocks.iter_mut().filter(|it| it.path.starts_with(start)) {
                    earlier.fields.retain(|(name, _)| kept.iter().all(|(other, _)| other != name));
                }
            }
            let place = place.to_owned();
            self.blocks.push(Block { place, path, fields: kept.clone(), replaces });
        }
    }

    fn append_to(mut self, files: &mut RuleFiles) -> Result<(), RulesError> {
        if !self.problems.is_empty() {
            return Err(self.problems);
        }
        let mut headers = String::new();
        for Block { place, path, fields, replaces } in std::mem::take(&mut self.blocks) {
            let mut block = String::new();
            for (name, value) in fields {
                let is_narrowed = |(start, other): &(_, String)| {
                    *other == name && overlaps(String::as_str(start), &path)
                };
                if is_generous(&name, &value) && self.skipped_headers.iter().any(is_narrowed) {
                    let why = "a rule that is not followed gives some of these paths another value";
                    self.warn(&place, format_args!("{} is not sent: {why}", quoted(&name)));
                    continue;
                }
                if replaces && name != "set-cookie" && headers::is_list(&name) {
                    let _ = writeln!(block, "  ! {name}");
                }
                let _ = writeln!(block, "  {name}: {value}");
            }
            if !block.is_empty() {
                let _ = write!(headers, "{path}\n{block}");
            }
        }
        for (own, converted) in
            [(&mut files.redirects, self.redirects), (&mut files.headers, headers)]
        {
            if !converted.is_empty() {
                own.push('\n');
                own.push_str(&converted);
            }
        }
        Ok(())
    }
}

/// Reads one rule. The message names a key, and never quotes a value.
fn read_rule<T: DeserializeOwned>(item: &Value, known: &[&str]) -> Result<T, String> {
    let keys = item.as_object().ok_or("it is not a table of keys")?.keys();
    if let Some(key) = keys.into_iter().find(|key| !known.contains(&key.as_str())) {
        return Err(format!("the key {} is not supported", quoted(key)));
    }
    T::deserialize(item).map_err(|error| match error.to_string() {
        missing if missing.starts_with("missing field") => missing,
        _ => "one of its values is of the wrong type".to_owned(),
    })
}

/// Both platforms take `index.html` for `/index.html`.
fn with_slash(path: &str) -> String {
    let path = path.trim();
    let has_scheme = path.split_once(':').is_some_and(|(scheme, _)| {
        !scheme.is_empty() && scheme.bytes().all(|byte| byte.is_ascii_alphabetic())
    });
    if path.starts_with('/') || has_scheme { path.to_owned() } else { format!("/{path}") }
}

fn one_line(text: &str) -> Result<&str, String> {
    match lines(text).next() {
        Some((_, line)) if !text.contains(char::is_control) => Ok(line?),
        _ => Err("it has a line break or is empty; correct it".to_owned()),
    }
}

fn check_path(path: &str) -> Result<String, String> {
    let path = path.replace(' ', "%20");
    headers::parse_path(one_line(&path)?)?;
    Ok(path)
}

/// What every path that a source matches begins with, in either platform's syntax.
fn fixed_start(source: &str) -> &str {
    let path = split_url(source).map_or(source, |(_, path)| path);
    let end = path.find(['*', ':', '(', '{', '\\', '?', '%']).unwrap_or(path.len());
    path[..end].trim_start_matches('/')
}

fn overlaps(start: &str, source: &str) -> bool {
    let other = fixed_start(source);
    start.starts_with(other) || other.starts_with(start)
}

/// Whether the header lets caches keep a response, or other sites read it.
fn is_generous(name: &str, value: &str) -> bool {
    let value = value.to_ascii_lowercase();
    let is_strict =
        ["no-store", "no-cache", "private", "max-age=0"].iter().any(|it| value.contains(it));
    name.ends_with("cache-control") && !is_strict
        || name.starts_with("access-control-allow-") && value == "*"
}
