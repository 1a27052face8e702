//! One JSON object a line, after any syslog prefix. Nested keys are named as in `request.uri`.
//!
//! Servers write lines that a JSON library refuses: bytes that are not UTF-8, nginx's `\x22`, a
//! line cut off by syslog. Those are still requests, so this scans and does not validate.

use memchr::{memchr, memchr2};

use super::detect::Mismatch;
use super::names::{self, Field, FieldMatch, FieldSet, Mapping};
use super::values::FieldValues;
use crate::Request;
use crate::time::TimeParser;

/// Keys that lie deeper, or have a longer path, are skipped.
const DEPTH_MAX: usize = 8;
const PATH_BYTES_MAX: usize = 256;
const CACHED_KEYS_MAX: usize = 512;

#[derive(Debug)]
pub(crate) struct JsonFormat {
    mappings: Vec<Mapping>,
    pub(super) fields: FieldSet,
}

/// The keys seen so far, with their fields. The next line most likely has the same keys in the same
/// order.
#[derive(Default)]
pub(super) struct KeyCache {
    known: Vec<(Vec<u8>, Option<FieldMatch>)>,
    path: Vec<u8>,
    unescaped: Vec<u8>,
}

struct Scanner<'a> {
    rest: &'a [u8],
    mappings: &'a [Mapping],
    keys: &'a mut KeyCache,
    values: &'a mut FieldValues,
    keys_seen: usize,
}

impl JsonFormat {
    /// Learns from some lines which fields the file has.
    pub(super) fn detect(lines: &[&[u8]], mappings: &[Mapping]) -> Result<Self, Mismatch> {
        let mut json = Self { mappings: mappings.to_vec(), fields: FieldSet::default() };
        let mut keys = KeyCache::default();
        let mut values = FieldValues::default();
        let mut found = Vec::new();
        for line in lines {
            json.scan(line, &mut keys, &mut values);
            let fields = values.found();
            if fields.has_target() {
                found.push(fields);
            }
        }
        // Servers log other events between requests, with some of the same keys.
        let is_usual = |&field: &Field| {
            let count = found.iter().filter(|found| found.has(field)).count();
            count > 0 && (count * 2 >= found.len() || mappings.iter().any(|m| m.field == field))
        };
        json.fields = FieldSet::all().filter(is_usual).collect();
        if keys.known.is_empty() {
            return Err(Mismatch::OtherFormat);
        }
        let fields = if found.is_empty() { values.found() } else { json.fields };
        fields.check(mappings)?;
        Ok(json)
    }

    pub(super) fn parse<'a>(
        &self,
        line: &[u8],
        keys: &mut KeyCache,
        values: &'a mut FieldValues,
        time_parser: &mut TimeParser,
    ) -> Option<Request<'a>> {
        self.scan(line, keys, values);
        values.request(self.fields, time_parser)
    }

    /// Collects every complete value, up to the end of the line or the first syntax error.
    fn scan(&self, line: &[u8], keys: &mut KeyCache, values: &mut FieldValues) {
        values.clear();
        keys.path.clear();
        if let Some(start) = memchr(b'{', line) {
            let rest = &line[start + 1..];
            let mappings = &self.mappings[..];
            let mut scanner = Scanner { rest, mappings, keys, values, keys_seen: 0 };
            // Taking the first of several objects would lose the others unnoticed.
            if scanner.object(1).is_some() && scanner.rest.contains(&b'{') {
                values.clear();
            }
        }
    }
}

impl<'a> Scanner<'a> {
    /// Reads from after an opening brace to after the closing one.
    fn object(&mut self, depth: usize) -> Option<()> {
        let parent = self.keys.path.len();
        loop {
            match self.byte()? {
                b'}' => return Some(()),
                b',' => continue,
                b'"' => {}
                _ => return None,
            }
            let key = self.string()?;
            if self.byte()? != b':' {
                return None;
            }
            self.keys.path.truncate(parent);
            self.keys.path.extend_from_slice(&key[..key.len().min(PATH_BYTES_MAX)]);
            let start = self.rest.trim_ascii_start();
            match self.byte()? {
                b'{' if depth < DEPTH_MAX => self.object(depth + 1)?,
                b'{' | b'[' => self.skip_nested()?,
                b'"' => {
                    let text = self.string()?;
                    self.offer(text);
                }
                _ => {
                    let (text, rest) = start.split_at(memchr2(b',', b'}', start)?);
                    self.rest = rest;
                    self.offer(text);
                }
            }
        }
    }

    fn offer(&mut self, text: &[u8]) {
        let KeyCache { known, path, unescaped } = &mut *self.keys;
        let slot = self.keys_seen.min(CACHED_KEYS_MAX);
        self.keys_seen += 1;
        // An optional key shifts the later ones, so search the whole cache before matching the
        // name.
        let field_match =
            match known.get(slot).into_iter().chain(&*known).find(|key| key.0 == *path) {
                Some(&(_, field_match)) => field_match,
                None => {
                    let field_match = names::field_match(path, self.mappings);
                    if known.len() < CACHED_KEYS_MAX {
                        known.push((path.clone(), field_match));
                    }
                    field_match
                }
            };
        match field_match {
            Some(field_match) if text.contains(&b'\\') => {
                unescape(text, unescaped);
                self.values.offer(field_match, unescaped);
            }
            Some(field_match) => self.values.offer(field_match, text),
            None => {}
        }
    }

    fn byte(&mut self) -> Option<u8> {
        let (&byte, rest) = self.rest.trim_ascii_start().split_first()?;
        self.rest = rest;
        Some(byte)
    }

    /// Reads from after an opening quote to after the closing one.
    fn string(&mut self) -> Option<&'a [u8]> {
        let mut end = 0;
        loop {
            end += memchr2(b'"', b'\\', self.rest.get(end..)?)?;
            if self.rest[end] == b'"' {
                let text = &self.rest[..end];
                self.rest = &self.rest[end + 1..];
                return Some(text);
            }
            end += 2;
        }
    }

    fn skip_nested(&mut self) -> Option<()> {
        let mut depth = 1usize;
        while depth > 0 {
            match self.byte()? {
                b'{' | b'[' => depth += 1,
                b'}' | b']' => depth -= 1,
                b'"' => _ = self.string()?,
                _ => {}
            }
        }
        Some(())
    }
}

/// Text whose escapes are not JSON's stays as it was logged.
fn unescape(text: &[u8], unescaped: &mut Vec<u8>) {
    unescaped.clear();
    unescaped.extend([b"\"", text, b"\""].into_iter().flatten());
    match serde_json::from_slice::<String>(unescaped) {
        Ok(text) => *unescaped = text.into_bytes(),
        Err(_) => text.clone_into(unescaped),
    }
}
