//! `_headers`: reads its blocks, and edits a response's fields.

use foldhash::{HashSet, HashSetExt};
use forestall_http1::name::{
    CACHE_CONTROL, CONTENT_ENCODING, CONTENT_RANGE, CONTENT_TYPE, EXPIRES, SET_COOKIE, VARY,
};
use forestall_http1::{Headers, Name, split_list};
use http::{HeaderName, HeaderValue, StatusCode};

use super::pattern::{NormalisedRequest, Pattern, split_url};
use super::table::Table;
use super::{HEADERS, RulesError, lines, quoted, template};

/// A response with more than this would be refused by most clients.
const BLOCK_FIELDS_MAX: usize = 100;
/// What all the blocks that match one request may add up to.
const MATCHED_FIELDS_MAX: usize = 256;
const MATCHED_BYTES_MAX: usize = 256 << 10;

/// Fields that frame the message or say which version it is.
const RESERVED: [&str; 13] = [
    "accept-ranges",
    "cache-status",
    "connection",
    "content-length",
    "content-range",
    "date",
    "etag",
    "keep-alive",
    "last-modified",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

/// Fields whose values from several blocks add up. Of any other, two values contradict each other.
const LISTS: [&str; 13] = [
    "access-control-allow-headers",
    "access-control-allow-methods",
    "access-control-expose-headers",
    "clear-site-data",
    "content-security-policy",
    "content-security-policy-report-only",
    "link",
    "permissions-policy",
    "server-timing",
    "set-cookie",
    "timing-allow-origin",
    "vary",
    "x-robots-tag",
];

#[derive(Debug, Default)]
pub(super) struct Block {
    removed: Vec<HeaderName>,
    set: Vec<(HeaderName, HeaderValue)>,
    has_placeholders: bool,
}

/// What `_headers` does to one response.
#[derive(Clone, Debug, Default)]
pub struct HeaderEdits {
    removed: Vec<HeaderName>,
    set: Vec<(HeaderName, HeaderValue)>,
    exceeds_limit: bool,
}

pub(super) fn parse(
    text: &str,
    problems: &mut RulesError,
    warnings: &mut Vec<String>,
) -> Table<Block> {
    // A block whose path is bad is still read, so that its lines draw no errors of their own.
    let mut blocks: Vec<(u32, Option<Pattern>, Block)> = Vec::new();
    for (number, line) in lines(text) {
        let read = line.map_err(str::to_owned).and_then(|line| {
            if split_url(line).is_none() && !line.starts_with('*') {
                let no_path = "a path must stand above this line; write /* for every path";
                let (_, pattern, block) = blocks.last_mut().ok_or(no_path)?;
                if line.split_whitespace().any(|word| word == "#") {
                    warnings.push(format!(
                        "{HEADERS}, line {number}: what follows the # is sent as part of the \
                         value; give a comment a line of its own"
                    ));
                }
                return block.add(line, pattern.as_ref());
            }
            let pattern = parse_path(line);
            let result = pattern.as_ref().map(drop).map_err(String::clone);
            blocks.push((number, pattern.ok(), Block::default()));
            result
        });
        read.unwrap_or_else(|why| problems.add(HEADERS, number, why));
    }
    let mut table = Table::new();
    for (number, pattern, block) in blocks {
        let added = match pattern {
            Some(_) if block.removed.is_empty() && block.set.is_empty() && problems.count == 0 => {
                Err("no header follows this path; give each path its own headers".to_owned())
            }
            Some(pattern) => table.push(number, pattern, block),
            None => Ok(()),
        };
        added.unwrap_or_else(|why| problems.add(HEADERS, number, why));
    }
    table
}

pub(super) fn parse_path(line: &str) -> Result<Pattern, String> {
    let mut words = line.split_whitespace();
    let path = words.next().unwrap_or_default();
    match words.next().filter(|word| !word.starts_with('#')) {
        Some(extra) => Err(format!(
            "{} follows the path; put each header on a line of its own, and write a space in a \
             path as %20",
            quoted(extra)
        )),
        None => Pattern::parse(path, &[]),
    }
}

impl Block {
    fn add(&mut self, line: &str, pattern: Option<&Pattern>) -> Result<(), String> {
        if self.removed.len() + self.set.len() == BLOCK_FIELDS_MAX {
            return Err(format!("a path may have at most {BLOCK_FIELDS_MAX} headers"));
        }
        if let Some(name) = line.strip_prefix('!') {
            self.removed.push(field_name(name)?);
            return Ok(());
        }
        let (name, text) = line.split_once(':').ok_or_else(|| {
            format!("{} is neither a path nor a header; write /path or Name: value", quoted(line))
        })?;
        let name = field_name(name)?;
        let text = text.trim();
        let value = if text.is_ascii() { HeaderValue::from_str(text).ok() } else { None };
        let value = value.ok_or(
            "the value is not plain ASCII; retype curly quotes and dashes, and percent-encode the rest",
        )?;
        self.has_placeholders |= pattern.map_or(Ok(0), |it| template::count_used(text, it))? > 0;
        join(&mut self.set, name, value);
        Ok(())
    }
}

/// Whether a block could have this header.
pub(super) fn check_field(name: &str, value: &str) -> Result<(), String> {
    if !name.starts_with(|c: char| c.is_ascii_alphanumeric()) {
        return Err("this is not a header's name".to_owned());
    }
    field_name(name)?;
    let line = format!("{name}: {value}");
    lines(&line).try_for_each(|(_, line)| Block::default().add(line?, None))
}

pub(super) fn is_list(name: &str) -> bool {
    LISTS.contains(&name)
}

fn field_name(text: &str) -> Result<HeaderName, String> {
    let text = text.trim();
    match text.parse::<HeaderName>() {
        Err(_) => Err(format!("{} is not a header's name; write Name: value", quoted(text))),
        Ok(name) if name == "basic-auth" => Err(
            "Basic-Auth is not supported, and these files would be public; protect them elsewhere"
                .to_owned(),
        ),
        Ok(name) if RESERVED.contains(&name.as_str()) => Err(format!(
            "changing {text} is not supported, since the edge sets it; remove the line"
        )),
        Ok(name) => Ok(name),
    }
}

/// Adds a value to its field's list. Cookies need a line each (RFC 9110 §5.3).
fn join(fields: &mut Vec<(HeaderName, HeaderValue)>, name: HeaderName, value: HeaderValue) {
    match fields.iter_mut().find(|(other, _)| *other == name && &name != SET_COOKIE) {
        Some((_, list)) => *list = joined(list, &value),
        None => fields.push((name, value)),
    }
}

fn joined(first: &HeaderValue, second: &HeaderValue) -> HeaderValue {
    HeaderValue::try_from([first.as_bytes(), b", ", second.as_bytes()].concat())
        .expect("valid values with a comma between them")
}

/// Whether a block matches that also applies to a page's other names.
pub(super) fn has_page_block(table: &Table<Block>, request: &NormalisedRequest<'_>) -> bool {
    table.matching(request).iter().any(|(row, _)| row.pattern.may_name_a_page())
}

/// `others` are the other names of the file that `request` stands for.
pub(super) fn edits<'s>(
    table: &Table<Block>,
    request: &'s NormalisedRequest<'_>,
    others: &'s [NormalisedRequest<'_>],
) -> HeaderEdits {
    let mut matching = table.matching(request);
    let mut alias_lines = HashSet::new();
    if !others.is_empty() {
        let own_lines: HashSet<_> = matching.iter().map(|(row, _)| row.line).collect();
        for (row, captures) in others.iter().flat_map(|other| table.matching(other)) {
            let applies = row.pattern.may_name_a_page() && !own_lines.contains(&row.line);
            if applies && alias_lines.insert(row.line) {
                matching.push((row, captures));
            }
        }
    }
    matching.sort_by_key(|(row, _)| {
        // Of two blocks without a `*`, the one for the path that was requested wins.
        let (is_whole, length) = row.pattern.specificity();
        (is_whole, is_whole && !alias_lines.contains(&row.line), length)
    });
    let mut edits = HeaderEdits::default();
    let mut fields = 0;
    let mut bytes = 0;
    let over_limit = || HeaderEdits { exceeds_limit: true, ..HeaderEdits::default() };
    for (row, captures) in matching {
        let block = &row.rule;
        fields += block.removed.len() + block.set.len();
        if fields > MATCHED_FIELDS_MAX {
            return over_limit();
        }
        edits.set.retain(|(name, _)| {
            let is_replaced = || block.set.iter().any(|(other, _)| other == name);
            !block.removed.contains(name) && (!is_replaced() || is_list(name.as_str()))
        });
        edits.removed.extend_from_slice(&block.removed);
        for (name, value) in &block.set {
            let filled = if block.has_placeholders { value.to_str().ok() } else { None };
            let filled = filled.and_then(|text| template::fill(text, &captures).try_into().ok());
            let value = filled.unwrap_or_else(|| value.clone());
            bytes += value.len();
            if bytes > MATCHED_BYTES_MAX {
                return over_limit();
            }
            join(&mut edits.set, name.clone(), value);
        }
    }
    edits
}

impl HeaderEdits {
    /// Why the response must not be sent. Without some of its headers it might not be safe.
    pub fn limit_error(&self) -> Option<&'static str> {
        if self.exceeds_limit {
            Some("_headers gives this path more than 256 headers or 256 KiB")
        } else {
            None
        }
    }

    /// Edits a response. What describes the path's own file, or how long that may be kept, goes
    /// only onto that file: a missing asset's 404 must not be kept for a year.
    pub fn apply(self, status: StatusCode, headers: &mut Headers, is_own_file: bool) {
        let is_unchanged = status == StatusCode::NOT_MODIFIED;
        let is_own_file = is_own_file && (status.is_success() || is_unchanged);
        let is_multipart =
            status == StatusCode::PARTIAL_CONTENT && !headers.contains(CONTENT_RANGE);
        let fits = |name: &HeaderName| match name.as_str() {
            "content-type" if is_multipart => false,
            "content-type" | "content-encoding" | "content-disposition" | "content-language" => {
                is_own_file && !is_unchanged
            }
            "surrogate-control" | "location" => is_own_file,
            text => is_own_file || !(name == EXPIRES || text.ends_with("cache-control")),
        };
        for name in self.removed.iter().filter(|&name| fits(name)) {
            // These two say what the bytes are.
            if name != VARY && name != CONTENT_ENCODING {
                headers.remove(name);
            }
        }
        for (name, value) in self.set.iter().filter(|(name, _)| fits(name)) {
            if name == SET_COOKIE {
                headers.append(name, value);
            } else if name == VARY {
                let values: Vec<_> = headers.get_all(VARY).chain([value.as_bytes()]).collect();
                headers.insert(VARY, values.join(&b", "[..]));
            } else {
                headers.insert(name, value);
            }
        }
    }

    /// The names of the fields that are set or removed.
    pub fn names(&self) -> impl Iterator<Item = &HeaderName> {
        self.removed.iter().chain(self.set.iter().map(|(name, _)| name))
    }

    /// Whether the rules say that the file is compressed already.
    pub fn sets_coding(&self) -> bool {
        self.get(CONTENT_ENCODING).is_some()
    }

    /// Whether `Cache-Control` says `immutable`.
    pub fn is_immutable(&self) -> bool {
        self.get(CACHE_CONTROL).is_some_and(|value| {
            split_list(value.as_bytes()).any(|member| member.eq_ignore_ascii_case(b"immutable"))
        })
    }

    pub(crate) fn media_type(&self) -> Option<&HeaderValue> {
        self.get(CONTENT_TYPE)
    }

    fn get(&self, name: Name<'_>) -> Option<&HeaderValue> {
        self.set.iter().find(|(other, _)| other == name).map(|(_, value)| value)
    }
}
