//! `_redirects`: reads its lines, and chooses the rule for a request.

use std::sync::Arc;

use http::StatusCode;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use super::pattern::{Captures, NormalisedRequest, Pattern, split_url};
use super::table::{Row, Table};
use super::{REDIRECTS, RuleInput, RulesError, lines, platform, quoted, template};
use crate::RequestPath;
use crate::asset::{expects_non_html, is_asset, is_page};
use crate::path::nfc;

/// What a URL cannot hold as it was typed.
const UNSAFE: &AsciiSet = &CONTROLS.add(b'"').add(b'<').add(b'>').add(b'\\').add(b'`');

#[derive(Debug)]
pub(super) struct Redirect {
    pub(super) to: Box<str>,
    status: StatusCode,
    is_forced: bool,
    /// It gives one page for a whole tree of paths, as a single-page application needs.
    is_fallback: bool,
    /// Where it was converted from.
    source: Option<Arc<str>>,
}

impl Redirect {
    pub(super) fn is_forced_error(&self) -> bool {
        self.is_forced && self.status.as_u16() >= 400
    }
}

/// The rules that match one request. Which of them applies depends on the site's files.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RedirectMatches {
    /// For a path that has no file. Its line comes before `forced`'s.
    pub if_missing: Option<ResolvedRule>,
    /// For any path.
    pub forced: Option<ResolvedRule>,
}

/// A rule, with its placeholders filled in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ResolvedRule {
    /// Its line in `_redirects`.
    pub line: u32,
    /// The response's status.
    pub status: StatusCode,
    /// For a 3xx, the `Location`. For a proxy, the URL. Otherwise, the path whose file is served.
    pub target: String,
    /// A page is served for what looks like an asset, so no cache may keep it under that name.
    pub is_page_for_asset_path: bool,
    /// Such as "vercel.json, redirect 2", if it was converted from another file.
    pub source: Option<Arc<str>>,
}

impl ResolvedRule {
    /// Such as "line 3 of _redirects", or "vercel.json, redirect 2".
    pub fn place(&self) -> String {
        match &self.source {
            Some(source) => source.to_string(),
            None => format!("line {} of {REDIRECTS}", self.line),
        }
    }

    /// Whether another server is to answer.
    pub fn is_proxy(&self) -> bool {
        self.status == StatusCode::OK && !self.target.starts_with('/')
    }

    /// Splits a proxy's target into its scheme and host, and its path and query.
    pub fn split_origin(target: &str) -> Option<(&str, &str)> {
        let (Some(_), rest) = split_url(target)? else { return None };
        Some(target.split_at(target.len() - rest.len()))
    }
}

pub(super) fn parse(
    text: &str,
    problems: &mut RulesError,
    warnings: &mut Vec<String>,
) -> Table<Redirect> {
    let mut table = Table::new();
    for (number, line) in lines(text) {
        let added = line.map_err(str::to_owned).and_then(parse_line).and_then(|rule| match rule {
            Some((pattern, redirect)) => table.push(number, pattern, redirect),
            None => {
                warnings.push(format!(
                    "{REDIRECTS}, line {number}: this rule is not applied, since rules do not see \
                     the scheme; redirect to https where TLS ends"
                ));
                Ok(())
            }
        });
        added.unwrap_or_else(|why| problems.add(REDIRECTS, number, why));
    }
    table
}

/// `None` for a rule that changes nothing but the scheme.
pub(super) fn parse_line(line: &str) -> Result<Option<(Pattern, Redirect)>, String> {
    let words: Vec<_> = line.split_whitespace().take_while(|w| !w.starts_with('#')).collect();
    let (from, words) = words.split_first().ok_or("the line is empty")?;
    let is_condition = |word: &&&str| word.contains('=') && !is_target(word);
    let (conditions, words) = words.split_at(words.iter().take_while(is_condition).count());
    let pattern = Pattern::parse(from, conditions)?;
    let [to, options @ ..] = words else {
        return Err(
            "the rule has no target; write the old path, a space and the new one".to_owned()
        );
    };
    let (status, is_forced) = parse_options(options)?;
    if !is_target(to) {
        return Err(format!(
            "the target {} is neither a path nor a URL; begin it with / or https://",
            quoted(to)
        ));
    }
    let is_local = to.starts_with('/') && !to.starts_with("//");
    let is_proxy = !status.is_redirection() && !is_local;
    if is_proxy {
        check_proxy(to, status)?;
    }
    let is_fixed = template::count_used(to, &pattern)? == 0;
    for (name, looks_intended) in template::placeholders(to) {
        if looks_intended && !pattern.names().any(|known| known == name) {
            let needed = if name == "splat" { "*".to_owned() } else { format!(":{name}") };
            return Err(format!("the target uses :{name}, but the source has no {needed}"));
        }
    }
    if let (Some((_, from)), Some((_, to))) = (from.split_once("://"), to.split_once("://"))
        && from.replace('*', ":splat") == to
        && !is_proxy
    {
        return Ok(None);
    }
    let to = utf8_percent_encode(to, UNSAFE).to_string();
    let page = without_query(&to);
    if !status.is_redirection() && !is_proxy {
        RequestPath::parse(page).map_err(|bad| format!("in the target, {bad}"))?;
    }
    let is_a_page = is_page(page.as_bytes()) || !page.rsplit('/').take(1).any(|n| n.contains('.'));
    let is_fallback =
        status == StatusCode::OK && !is_proxy && pattern.has_splat() && is_fixed && is_a_page;
    let source = platform::source_of(line).map(Arc::from);
    Ok(Some((pattern, Redirect { to: to.into(), status, is_forced, is_fallback, source })))
}

fn check_proxy(to: &str, status: StatusCode) -> Result<(), &'static str> {
    match split_url(to) {
        _ if status != StatusCode::OK => {
            Err("an error's page is a file of the site; write its path, or 200 to proxy")
        }
        Some((Some(host), _)) if host.contains('@') => {
            Err("a password in a URL is not supported; set the header on the edge")
        }
        Some((Some(_), _)) => Ok(()),
        _ => Err("a rule proxies only to a URL that begins with https:// or http://"),
    }
}

fn is_target(word: &str) -> bool {
    let has_scheme = word.split_once(':').is_some_and(|(scheme, rest)| {
        let is_scheme = scheme.starts_with(|c: char| c.is_ascii_alphabetic())
            && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-".contains(c));
        is_scheme && !rest.is_empty()
    });
    word.starts_with('/') || has_scheme
}

fn parse_options(options: &[&str]) -> Result<(StatusCode, bool), String> {
    if let Some((name, _)) = options.iter().find_map(|word| word.split_once('=')) {
        return Err(format!(
            "the condition {} is not supported; remove the rule, or decide this at an origin",
            quoted(name)
        ));
    }
    let word = match options {
        [] => "301",
        [word] => word,
        [_, extra, ..] => {
            let advice = "write a space inside a path as %20, and a forced status as 301!";
            return Err(format!("{} is one word too many; {advice}", quoted(extra)));
        }
    };
    let code = word.strip_suffix('!').unwrap_or(word);
    match StatusCode::from_bytes(code.as_bytes()) {
        Ok(status) if matches!(status.as_u16(), 200 | 301..=303 | 307 | 308 | 400..=599) => {
            Ok((status, code != word))
        }
        _ => Err(format!(
            "{} is not a status for a rule; write 301, 302, 303, 307, 308, 200 or an error's",
            quoted(word)
        )),
    }
}

fn without_query(target: &str) -> &str {
    target.split(['?', '#']).next().unwrap_or_default()
}

pub(super) fn choose(table: &Table<Redirect>, input: RuleInput<'_>) -> RedirectMatches {
    let request = NormalisedRequest::of(input);
    let mut matches = RedirectMatches::default();
    for (row, captures) in table.matching(&request) {
        if row.rule.is_forced {
            if let Some(applied) = apply(row, &captures, input) {
                return RedirectMatches { forced: Some(applied), ..matches };
            }
            matches.forced = matches.forced.or_else(|| serve_in_place(row, input));
        } else if matches.if_missing.is_none() {
            matches.if_missing = apply(row, &captures, input);
        }
    }
    matches
}

/// For a forced rule that is skipped. If it sends this path's other spelling here, as
/// `/blog/ /blog 301!` does, the file is served here. The path rules might send the client back.
fn serve_in_place(row: &Row<Redirect>, input: RuleInput<'_>) -> Option<ResolvedRule> {
    let path = &input.path.with_other_slash();
    let other = RuleInput { path, ..input };
    let sent = apply(row, &row.pattern.matches(&NormalisedRequest::of(other))?, other)?;
    let is_sent_here = !path.as_bytes().is_empty() && redirects_to_itself(&sent.target, input);
    if !is_sent_here {
        return None;
    }
    Some(ResolvedRule { status: StatusCode::OK, target: input.path.encode(), ..sent })
}

/// `None` if the rule is skipped for this request.
fn apply(
    row: &Row<Redirect>,
    captures: &Captures<'_, '_>,
    input: RuleInput<'_>,
) -> Option<ResolvedRule> {
    let rule = &row.rule;
    let name = input.path.as_bytes();
    let has_dot_dot = |value: &[u8]| value.split(|&byte| byte == b'/').any(|part| part == b"..");
    if captures.iter().any(|(_, value)| has_dot_dot(value))
        || !template::keeps_host(&rule.to, captures)
        || (rule.is_fallback && !rule.is_forced && expects_non_html(name, input.headers))
    {
        return None;
    }
    let mut target = template::fill(&rule.to, captures);
    // Nor may a placeholder make a `..` together with the dot beside it.
    if !captures.is_empty() && count_dot_dots(&target) > count_dot_dots(&rule.to) {
        return None;
    }
    // An empty or slashed placeholder must not turn a path into another host's URL.
    if target.starts_with("//") && !rule.to.starts_with("//") {
        target = format!("/{}", target.trim_start_matches('/'));
    }
    let is_proxy = rule.status == StatusCode::OK && !rule.to.starts_with('/');
    if is_proxy {
        target.truncate(target.find('#').unwrap_or(target.len()));
        if let Some(query) = input.query.filter(|query| !query.is_empty()) {
            target.push(if target.contains('?') { '&' } else { '?' });
            target.push_str(query);
        }
    } else if rule.status.is_redirection() {
        let end = target.find('#').unwrap_or(target.len());
        let passed_on = input.query.filter(|query| !query.is_empty() && !row.pattern.has_query());
        if let Some(query) = passed_on
            && !target[..end].contains('?')
        {
            target.insert_str(end, &format!("?{query}"));
        }
        if redirects_to_itself(&target, input) {
            return None;
        }
    } else {
        target.truncate(without_query(&target).len());
    }
    let is_page_for_asset_path = rule.is_fallback && is_asset(name);
    let source = rule.source.clone();
    Some(ResolvedRule {
        line: row.line,
        status: rule.status,
        target,
        is_page_for_asset_path,
        source,
    })
}

/// The `..` segments in a target's path, percent-encoded or not.
fn count_dot_dots(target: &str) -> usize {
    let segments = without_query(target).split('/');
    segments.filter(|segment| percent_decode_str(segment).eq(*b"..")).count()
}

/// Since a rule matches with and without a trailing slash, `/a /a/` would otherwise never end.
fn redirects_to_itself(target: &str, input: RuleInput<'_>) -> bool {
    let Some((host, rest)) = split_url(target.split('#').next().unwrap_or_default()) else {
        return false;
    };
    let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
    let is_the_path = |path: RequestPath<'_>| {
        nfc(path.as_bytes()) == nfc(input.path.as_bytes())
            && path.has_trailing_slash() == input.path.has_trailing_slash()
    };
    host.is_none_or(|host| host.eq_ignore_ascii_case(input.host))
        && !path.starts_with("//")
        && query == input.query.unwrap_or_default()
        && RequestPath::parse(if path.is_empty() { "/" } else { path }).is_ok_and(is_the_path)
}

pub(super) fn check_against_files(
    table: &Table<Redirect>,
    exists: impl Fn(&RequestPath<'_>) -> bool,
) -> Vec<String> {
    let warning_for = |Row { line, pattern, rule, .. }: &Row<Redirect>| {
        let target = RequestPath::parse(without_query(&rule.to)).ok();
        let is_elsewhere = target.as_ref().is_none_or(|to| *to.as_bytes() != *pattern.literal);
        let is_hidden = pattern.is_exact()
            && !rule.is_forced
            && is_elsewhere
            && exists(&RequestPath::of_name(&pattern.literal));
        let is_fixed = !rule.status.is_redirection() && !rule.to.contains(':');
        let why = if is_hidden {
            format!(
                "a file has this path, and wins; write {}! to force the rule",
                rule.status.as_str()
            )
        } else if let Some((origin, _)) = ResolvedRule::split_origin(&rule.to)
            && rule.status == StatusCode::OK
        {
            format!("this is a 502 unless the edge's `allow_proxy` has {}", quoted(origin))
        } else if is_fixed
            && !rule.status.is_client_error()
            && !target.is_some_and(|to| exists(&to))
        {
            format!("the site has no file for the target {}", quoted(&rule.to))
        } else {
            return None;
        };
        Some(match &rule.source {
            Some(source) => format!("{source}: {why}"),
            None => format!("{REDIRECTS}, line {line}: {why}"),
        })
    };
    table.rows().iter().filter_map(warning_for).collect()
}
