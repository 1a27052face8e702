//! One JSON object a line, after any syslog prefix. Nested keys are named as in `request.uri`.
//!
//! Servers write lines that a JSON library refuses: bytes that are not UTF-8, nginx's `\x22`, a
//! line cut off by syslog. They are requests all the same, so this scans instead of validating.

use memchr::{memchr, memchr2};

use super::names::{self, Field, Fields, Mapping, Meaning};
use super::values::Values;
use crate::Request;
use crate::time::Clock;

/// Keys that lie deeper, or have a longer path, are passed over.
const DEPTH_MAX: usize = 8;
const PATH_BYTES_MAX: usize = 256;
const KEYS_REMEMBERED_MAX: usize = 512;

#[derive(Debug)]
pub(crate) struct Json {
    mappings: Vec<Mapping>,
    pub(super) fields: Fields,
}

/// The last line's keys with their meanings. The next line most likely has the same.
#[derive(Default)]
pub(super) struct Keys {
    known: Vec<(Vec<u8>, Option<Meaning>)>,
    path: Vec<u8>,
    unescaped: Vec<u8>,
}

struct Scanner<'a> {
    rest: &'a [u8],
    mappings: &'a [Mapping],
    keys: &'a mut Keys,
    values: &'a mut Values,
    keys_seen: usize,
}

impl Json {
    /// Learns from some lines which fields the file has. `None` means that it is not JSON.
    pub(super) fn detect(lines: &[&[u8]], mappings: &[Mapping]) -> Option<Result<Self, String>> {
        let mut json = Self { mappings: mappings.to_vec(), fields: Fields::default() };
        let (mut keys, mut values) = (Keys::default(), Values::default());
        let mut found = Vec::new();
        for line in lines {
            json.scan(line, &mut keys, &mut values);
            found.extend(Some(values.found()).filter(|found| found.has_target()));
        }
        // Servers log other events between requests, with some of the same keys.
        let is_usual = |&field: &Field| {
            let count = found.iter().filter(|found| found.has(field)).count();
            count > 0 && (count * 2 >= found.len() || mappings.iter().any(|m| m.field == field))
        };
        json.fields = Fields::all().filter(is_usual).collect();
        if keys.known.is_empty() {
            return None;
        }
        let fields = if found.is_empty() { values.found() } else { json.fields };
        Some(fields.check(mappings).map(|_| json))
    }

    pub(super) fn parse<'a>(
        &self,
        line: &[u8],
        keys: &mut Keys,
        values: &'a mut Values,
        clock: &mut Clock,
    ) -> Option<Request<'a>> {
        self.scan(line, keys, values);
        values.request(self.fields, clock)
    }

    /// Offers every whole value up to the end of the line, or to where it stops making sense.
    fn scan(&self, line: &[u8], keys: &mut Keys, values: &mut Values) {
        values.clear();
        keys.path.clear();
        if let Some(start) = memchr(b'{', line) {
            let (rest, mappings) = (&line[start + 1..], &self.mappings[..]);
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
            self.byte().filter(|&byte| byte == b':')?;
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
        let Keys { known, path, unescaped } = &mut *self.keys;
        let slot = self.keys_seen.min(KEYS_REMEMBERED_MAX);
        self.keys_seen += 1;
        // A key that only some lines have shifts the later ones, so look around before asking.
        let meaning = match known.get(slot).into_iter().chain(&*known).find(|key| key.0 == *path) {
            Some(&(_, meaning)) => meaning,
            None => {
                let meaning = names::meaning(path, self.mappings);
                if known.len() < KEYS_REMEMBERED_MAX {
                    known.push((path.clone(), meaning));
                }
                meaning
            }
        };
        match meaning {
            Some(meaning) if text.contains(&b'\\') => {
                unescape(text, unescaped);
                self.values.offer(meaning, unescaped);
            }
            Some(meaning) => self.values.offer(meaning, text),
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
