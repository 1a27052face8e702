//! A site's `_redirects` and `_headers`, for folders and deployments alike.
//!
//! A rule that is dropped in silence can expose what it was meant to hide, so whatever is not
//! understood is an error that names its line. `docs/rules.md` describes the syntax.

#[cfg(feature = "fuzzing")]
pub(crate) mod fuzzing;
mod headers;
mod pattern;
mod platform;
mod redirects;
mod table;
mod template;
#[cfg(test)]
mod tests;

use std::fmt;
use std::path::Path;

use forestall_http1::Headers;
use forestall_setup::decode_text;

use crate::{RequestPath, names_of_file, uncompressed_name};
pub use headers::HeaderEdits;
use pattern::NormalisedRequest;
pub(crate) use platform::{NETLIFY_TOML, VERCEL_JSON};
pub use redirects::{RedirectMatches, ResolvedRule};
use table::Table;

pub(crate) const REDIRECTS: &str = "_redirects";
pub(crate) const HEADERS: &str = "_headers";
const LINE_BYTES_MAX: usize = 32 << 10;
const PROBLEMS_SHOWN_MAX: usize = 20;
const QUOTED_CHARS_MAX: usize = 80;

/// Both files, compiled.
#[derive(Debug)]
pub struct Rules {
    redirects: Table<redirects::Redirect>,
    headers: Table<headers::Block>,
    /// Some forced rule of `_redirects` answers with an error.
    has_forced_errors: bool,
    /// Some block of `_headers` could match one name of a page and not another.
    has_page_headers: bool,
    /// About rules that are sound, but may not do what was meant.
    warnings: Vec<String>,
    bytes: u64,
}

/// The text of both files. One that is not there is empty.
#[derive(Clone, Debug, Default)]
pub(crate) struct RuleFiles {
    pub(crate) redirects: String,
    pub(crate) headers: String,
}

/// What the rules look at in a request.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "each is that part of the request")]
pub struct RuleInput<'a> {
    /// In lower case, without a port.
    pub host: &'a str,
    pub path: &'a RequestPath<'a>,
    pub query: Option<&'a str>,
    pub headers: &'a Headers,
}

/// The lines that cannot be used, each with its file and number.
#[derive(Clone, Debug, Default, thiserror::Error)]
pub struct RulesError {
    shown: Vec<String>,
    count: usize,
}

impl Rules {
    /// `None` if the files hold no rule.
    pub(crate) fn parse(files: &RuleFiles) -> Result<Option<Rules>, RulesError> {
        let mut problems = RulesError::default();
        let mut warnings = platform::warnings(&files.redirects);
        let redirects = redirects::parse(&files.redirects, &mut problems, &mut warnings);
        let headers = headers::parse(&files.headers, &mut problems, &mut warnings);
        if problems.count > 0 {
            return Err(problems);
        }
        let text = (files.redirects.len() + files.headers.len()) as u64;
        let bytes = text + redirects.bytes() + headers.bytes();
        let is_empty = redirects.is_empty() && headers.is_empty() && warnings.is_empty();
        if is_empty {
            return Ok(None);
        }
        let has_forced_errors = redirects.rows().iter().any(|row| row.rule.is_forced_error());
        let has_page_headers = headers.rows().iter().any(|row| row.pattern.may_name_a_page());
        Ok(Some(Rules { redirects, headers, has_forced_errors, has_page_headers, warnings, bytes }))
    }

    /// The rules of `_redirects` that match a request.
    pub fn choose(&self, input: RuleInput<'_>) -> RedirectMatches {
        redirects::choose(&self.redirects, input)
    }

    /// What `_headers` does to the response.
    pub fn edits(&self, input: RuleInput<'_>) -> HeaderEdits {
        headers::edits(&self.headers, &NormalisedRequest::of(input), &[])
    }

    /// Whether the answer may depend on which file the path stands for, since a rule matches
    /// another name of one of them.
    pub fn depend_on_file(&self, input: RuleInput<'_>) -> bool {
        if !self.has_forced_errors && !self.has_page_headers {
            return false;
        }
        input.path.possible_files().any(|file| {
            let has_block = |path: RequestPath<'_>| {
                headers::has_page_block(
                    &self.headers,
                    &NormalisedRequest::of(RuleInput { path: &path, ..input }),
                )
            };
            self.has_page_headers && other_paths(input, &file).any(has_block)
                || self.error_for_file(input, &file).is_some()
        })
    }

    /// What `_headers` does to the response, if the path stands for `file`.
    pub fn edits_for_file(&self, input: RuleInput<'_>, file: &[u8]) -> HeaderEdits {
        let paths: Vec<_> = other_paths(input, file).collect();
        let others: Vec<_> =
            paths.iter().map(|path| NormalisedRequest::of(RuleInput { path, ..input })).collect();
        headers::edits(&self.headers, &NormalisedRequest::of(input), &others)
    }

    /// The forced error that `_redirects` has for another name of `file`, or of the file of which
    /// it is a compressed copy.
    pub fn error_for_file(&self, input: RuleInput<'_>, file: &[u8]) -> Option<ResolvedRule> {
        if !self.has_forced_errors {
            return None;
        }
        other_paths(input, uncompressed_name(file).unwrap_or(file)).find_map(|path| {
            let forced = self.choose(RuleInput { path: &path, ..input }).forced;
            forced.filter(|rule| rule.status.as_u16() >= 400)
        })
    }

    /// What `_headers` does to a file, on any host.
    pub(crate) fn edits_of(&self, name: &[u8]) -> HeaderEdits {
        let path = &RequestPath::of_name(name);
        let headers = &Headers::new();
        self.edits(RuleInput { host: "", path, query: None, headers })
    }

    pub(crate) fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Warnings about rules that do not fit the site's files. `exists` answers for a path.
    pub(crate) fn check_against_files(
        &self,
        exists: impl Fn(&RequestPath<'_>) -> bool,
    ) -> Vec<String> {
        redirects::check_against_files(&self.redirects, exists)
    }

    /// About how much memory they hold.
    pub(crate) fn bytes(&self) -> u64 {
        self.bytes
    }
}

/// The paths that serve `file`, except the requested one.
fn other_paths<'a>(input: RuleInput<'a>, file: &'a [u8]) -> impl Iterator<Item = RequestPath<'a>> {
    let others = names_of_file(file).filter(move |&name| name != input.path.as_bytes());
    others.map(RequestPath::of_name)
}

impl RuleFiles {
    /// Reads them from a site's folder, and adds the rules of its `netlify.toml` and `vercel.json`.
    pub(crate) fn read(root: &Path) -> Result<RuleFiles, RulesError> {
        let redirects = read_rules_file(root, REDIRECTS)?;
        let mut files = RuleFiles { redirects, headers: read_rules_file(root, HEADERS)? };
        let netlify = read_rules_file(root, NETLIFY_TOML)?;
        platform::add(&mut files, &netlify, &read_rules_file(root, VERCEL_JSON)?)?;
        Ok(files)
    }
}

/// The text of a file in a site's root. One that is not there is empty.
pub(crate) fn read_rules_file(root: &Path, name: &str) -> Result<String, RulesError> {
    let path = root.join(name);
    let text = match path.metadata() {
        Err(_) if path.symlink_metadata().is_err() => Ok(String::new()),
        // Opening a pipe would wait for ever.
        Ok(found) if !found.is_file() => Err("this is not a file; remove it".to_owned()),
        _ => decode_text(&path),
    };
    text.map_err(|why| RulesError::about(name, why))
}

impl RulesError {
    pub(crate) fn about(file: &str, why: impl fmt::Display) -> RulesError {
        RulesError { shown: vec![format!("{file}: {why}")], count: 1 }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub(crate) fn add(&mut self, file: &str, line: u32, why: impl fmt::Display) {
        self.push(format!("{file}, line {line}: {why}"));
    }

    fn push(&mut self, problem: String) {
        self.count += 1;
        if self.shown.len() < PROBLEMS_SHOWN_MAX {
            self.shown.push(problem);
        }
    }
}

impl fmt::Display for RulesError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.shown.join("\n"))?;
        match self.count - self.shown.len() {
            0 => Ok(()),
            more => write!(f, "\nand {more} more"),
        }
    }
}

/// The lines that are neither blank nor comments, trimmed, with their numbers.
fn lines(text: &str) -> impl Iterator<Item = (u32, Result<&str, &'static str>)> {
    // Files that were joined end to end have byte-order marks inside.
    let trimmed = text.lines().map(|line| line.trim_start_matches('\u{feff}').trim());
    let content_lines =
        (1..).zip(trimmed).filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
    content_lines.map(|(number, line)| {
        let is_invisible = |c: char| {
            (c.is_control() && c != '\t') || ['\u{200b}', '\u{2060}', '\u{feff}'].contains(&c)
        };
        let checked = if line.len() > LINE_BYTES_MAX {
            Err("the line is longer than 32 KiB; check that each rule has a line of its own")
        } else if line.contains(is_invisible) {
            Err("the line has an invisible character; retype it")
        } else if line.starts_with("```") {
            Err("this is a Markdown fence; remove it")
        } else if line.starts_with("[[") {
            Err("this is the syntax of netlify.toml, which this file does not take; move the rule there")
        } else {
            Ok(line)
        };
        (number, checked)
    })
}

/// Text from a rules file, shortened and escaped for a message.
fn quoted(text: &str) -> String {
    let shown: String = text.chars().take(QUOTED_CHARS_MAX).collect();
    format!("{shown:?}{}", if shown.len() < text.len() { "…" } else { "" })
}
