//! A message's header fields, in their order and with their names as they were spelled.
//!
//! The fields are kept as HTTP/1 lines in one buffer, with a list of offsets into it. So parsing,
//! cloning and encoding a head are each little more than one copy. Removing a field only drops its
//! offsets, and adding one appends a line.

use std::cell::RefCell;
use std::collections::HashSet;
use std::{fmt, mem};

use crate::buffer::{self, Buffer, Spare};
use crate::known::UNKNOWN;
use crate::list::split_list;
use crate::name::{KnownNames, Name};

const UNKNOWN_BIT: u64 = 1 << UNKNOWN;

thread_local! {
    static SPARE_FIELDS: Spare<Field> = const { RefCell::new(Vec::new()) };
}

/// The header fields of a request or a response, or its trailers.
pub struct Headers {
    text: Buffer,
    fields: Vec<Field>,
    /// A bit for the number of each name in `fields`.
    present: u64,
}

/// One line of the text. Its name is followed by a colon, and its value by CRLF.
#[derive(Clone, Copy)]
struct Field {
    start: u32,
    value_start: u32,
    value_end: u32,
    name_length: u16,
    name_number: u8,
}

impl Headers {
    /// No fields. It takes no buffer until one is added.
    #[inline]
    pub fn new() -> Headers {
        Headers { text: Buffer::from(Vec::new()), fields: Vec::new(), present: 0 }
    }

    /// The fields that httparse found in `block`, none of which is folded over several lines.
    #[inline]
    pub(crate) fn from_block(block: &[u8], parsed: &[httparse::Header<'_>]) -> Option<Headers> {
        let mut headers = Headers {
            text: Buffer::concat([block]),
            fields: buffer::take(&SPARE_FIELDS),
            present: 0,
        };
        let offset = |part: &[u8]| part.as_ptr().addr() - block.as_ptr().addr();
        for field in parsed {
            let name = Name::of_token(field.name.as_bytes());
            let name_length = u16::try_from(name.text.len()).ok()?;
            let value_start = offset(field.value);
            let value_end = value_start + field.value.len();
            if !block[value_end..].starts_with(b"\r\n") {
                // It ends in spaces or in a bare LF, and we send only clean lines.
                headers.append(name, field.value);
                continue;
            }
            headers.present |= name.bit();
            headers.fields.push(Field {
                start: offset(name.text) as u32,
                value_start: value_start as u32,
                value_end: value_end as u32,
                name_length,
                name_number: name.number,
            });
        }
        Some(headers)
    }

    /// How many fields there are.
    #[inline]
    pub fn len(&self) -> usize {
        self.fields.len()
    }

    /// Whether there are none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.fields.is_empty()
    }

    /// Each field's name and value, in order.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (Name<'_>, &[u8])> + Clone {
        self.fields.iter().map(|field| (field.name(&self.text), field.value(&self.text)))
    }

    /// Each field's name. One that several fields have comes several times.
    #[inline]
    pub fn names(&self) -> impl Iterator<Item = Name<'_>> + Clone {
        self.fields.iter().map(|field| field.name(&self.text))
    }

    /// The same, without the [known](Name::is_known) names. Most requests have no others.
    #[inline]
    pub fn unknown_names(&self) -> impl Iterator<Item = Name<'_>> {
        let fields = self.candidates(UNKNOWN_BIT).filter(|field| field.name_number == UNKNOWN);
        fields.map(|field| field.name(&self.text))
    }

    /// Whether any field has this name.
    #[inline]
    pub fn contains<'n>(&self, name: impl Into<Name<'n>>) -> bool {
        let name = name.into();
        self.present & name.bit() != 0 && (name.is_known() || self.get(name).is_some())
    }

    /// Whether any field has one of these names.
    #[inline]
    pub fn contains_any(&self, names: KnownNames) -> bool {
        self.present & names.0 != 0
    }

    /// The value of the first field with this name.
    #[inline]
    pub fn get<'n>(&self, name: impl Into<Name<'n>>) -> Option<&[u8]> {
        self.get_all(name).next()
    }

    /// The same, if it is UTF-8.
    pub fn get_str<'n>(&self, name: impl Into<Name<'n>>) -> Option<&str> {
        str::from_utf8(self.get(name)?).ok()
    }

    /// The value of each field with this name.
    #[inline]
    pub fn get_all<'n>(&self, name: impl Into<Name<'n>>) -> impl Iterator<Item = &[u8]> {
        let name = name.into();
        let fields = self.candidates(name.bit()).filter(move |field| field.is(name, &self.text));
        fields.map(|field| field.value(&self.text))
    }

    /// The members of a comma-separated list, over all fields with this name.
    #[inline]
    pub fn members<'n>(&self, name: impl Into<Name<'n>>) -> impl Iterator<Item = &[u8]> {
        self.get_all(name).flat_map(split_list)
    }

    /// Whether such a list has `token`, in any letter case.
    #[inline]
    pub fn has_token(&self, name: Name<'_>, token: &str) -> bool {
        self.contains(name)
            && self.members(name).any(|member| member.eq_ignore_ascii_case(token.as_bytes()))
    }

    /// Adds a field at the end. Control characters in `value` become spaces (RFC 9110 §5.5), so no
    /// value can end its line or start another field.
    #[inline]
    pub fn append<'n>(&mut self, name: impl Into<Name<'n>>, value: impl AsRef<[u8]>) {
        self.append_bytes(name.into(), value.as_ref());
    }

    #[inline]
    fn append_bytes(&mut self, name: Name<'_>, value: &[u8]) {
        if self.fields.capacity() == 0 {
            self.take_buffers();
        }
        let start = self.text.len();
        self.text.extend_from_slice(name.text);
        let field = self.finish_line(start, name.number, value);
        self.fields.push(field);
        self.present |= name.bit();
    }

    /// Makes `value` the only one for `name`. An existing field keeps its position and spelling.
    #[inline]
    pub fn insert<'n>(&mut self, name: impl Into<Name<'n>>, value: impl AsRef<[u8]>) {
        let name = name.into();
        if self.contains(name) {
            self.replace(name, value.as_ref());
        } else {
            self.append_bytes(name, value.as_ref());
        }
    }

    /// The same for a number.
    #[inline]
    pub fn insert_number(&mut self, name: Name<'_>, value: u64) {
        self.insert(name, itoa::Buffer::new().format(value));
    }

    fn replace(&mut self, name: Name<'_>, value: &[u8]) {
        let text = &self.text;
        let first = self.fields.iter().position(|field| field.is(name, text));
        let first = first.expect("the caller found it");
        if self.fields[first + 1..].iter().any(|field| field.is(name, text)) {
            let mut is_first = true;
            self.fields.retain(|field| !field.is(name, text) || mem::take(&mut is_first));
        }
        let old = self.fields[first];
        if old.value(text) != value {
            let start = self.text.len();
            let old_start = old.start as usize;
            self.text.extend_from_within(old_start..old_start + usize::from(old.name_length));
            self.fields[first] = self.finish_line(start, name.number, value);
        }
    }

    /// Removes every field with this name.
    #[inline]
    pub fn remove<'n>(&mut self, name: impl Into<Name<'n>>) {
        let name = name.into();
        if self.present & name.bit() != 0 {
            self.retain(|other| other != name);
        }
    }

    /// Removes every field with one of these names.
    #[inline]
    pub fn remove_known(&mut self, names: KnownNames) {
        if self.contains_any(names) {
            self.fields.retain(|field| names.0 & field.bit() == 0);
            self.present &= !names.0;
        }
    }

    /// The same for any names. Its time grows with their number plus that of the fields.
    pub fn remove_all<'n>(&mut self, names: impl IntoIterator<Item = Name<'n>>) {
        let names: HashSet<_> = names.into_iter().map(Name::to_lowercase).collect();
        if !names.is_empty() {
            self.retain(|name| !names.contains(&name.to_lowercase()));
        }
    }

    /// Removes the fields with [unknown](Name::is_known) names for which `is_removed` holds.
    #[inline]
    pub fn remove_unknown(&mut self, mut is_removed: impl FnMut(Name<'_>) -> bool) {
        if self.present & UNKNOWN_BIT != 0 {
            self.retain(|name| name.is_known() || !is_removed(name));
        }
    }

    /// Keeps only the fields for whose names `is_kept` holds.
    pub fn retain(&mut self, mut is_kept: impl FnMut(Name<'_>) -> bool) {
        let text = &self.text;
        let mut present = 0;
        self.fields.retain(|field| {
            let is_kept = is_kept(field.name(text));
            if is_kept {
                present |= field.bit();
            }
            is_kept
        });
        self.present = present;
    }

    /// A copy that takes no more memory than its fields need, for keeping.
    pub fn compact(&self) -> Headers {
        let bytes = self.fields.iter().map(|field| field.line(&self.text).len()).sum();
        let mut text = Vec::with_capacity(bytes);
        let mut fields = Vec::with_capacity(self.fields.len());
        for field in &self.fields {
            let start = text.len() as u32;
            text.extend_from_slice(field.line(&self.text));
            fields.push(Field {
                start,
                value_start: start + (field.value_start - field.start),
                value_end: start + (field.value_end - field.start),
                ..*field
            });
        }
        Headers { text: text.into(), fields, present: self.present }
    }

    /// The memory that it holds.
    pub fn heap_bytes(&self) -> usize {
        self.text.capacity() + self.fields.capacity() * size_of::<Field>()
    }

    /// Appends the lines of all fields but those with the `skipped` names.
    #[inline]
    pub(crate) fn encode(&self, skipped: KnownNames, output: &mut Vec<u8>) {
        // Lines that lie side by side are copied together.
        let mut run = 0..0;
        for field in self.fields.iter().filter(|field| skipped.0 & field.bit() == 0) {
            if field.start as usize != run.end {
                output.extend_from_slice(&self.text[run]);
                run = field.start as usize..0;
            }
            run.end = field.value_end as usize + 2;
        }
        output.extend_from_slice(&self.text[run]);
    }

    /// Appends the first line with this name.
    pub(crate) fn encode_one(&self, name: Name<'_>, output: &mut Vec<u8>) {
        if let Some(field) = self.fields.iter().find(|field| field.is(name, &self.text)) {
            output.extend_from_slice(field.line(&self.text));
        }
    }

    /// All fields, or none if no field has the name with this bit.
    #[inline]
    fn candidates(&self, bit: u64) -> std::slice::Iter<'_, Field> {
        if self.present & bit != 0 { self.fields.iter() } else { [].iter() }
    }

    #[inline(never)]
    fn take_buffers(&mut self) {
        self.text = Buffer::new();
        self.fields = buffer::take(&SPARE_FIELDS);
    }

    /// Completes the line whose name has been written from `start` on.
    #[inline]
    fn finish_line(&mut self, start: usize, name_number: u8, value: &[u8]) -> Field {
        let name_length = self.text.len() - start;
        self.text.extend_from_slice(b": ");
        let value_start = self.text.len();
        self.text.extend_from_slice(value);
        // Without branches, so that it runs on vector instructions.
        if value.iter().fold(false, |any, byte| any | byte.is_ascii_control()) {
            replace_controls(&mut self.text[value_start..]);
        }
        let value_end = self.text.len();
        self.text.extend_from_slice(b"\r\n");
        Field {
            start: start as u32,
            value_start: value_start as u32,
            value_end: value_end as u32,
            name_length: name_length as u16,
            name_number,
        }
    }
}

#[cold]
fn replace_controls(value: &mut [u8]) {
    for byte in value {
        if byte.is_ascii_control() && *byte != b'\t' {
            *byte = b' ';
        }
    }
}

impl Field {
    #[inline]
    fn name(self, text: &[u8]) -> Name<'_> {
        let text = &text[self.start as usize..][..usize::from(self.name_length)];
        Name { text, number: self.name_number }
    }

    #[inline]
    fn value(self, text: &[u8]) -> &[u8] {
        &text[self.value_start as usize..self.value_end as usize]
    }

    fn line(self, text: &[u8]) -> &[u8] {
        &text[self.start as usize..self.value_end as usize + 2]
    }

    #[inline]
    fn is(self, name: Name<'_>, text: &[u8]) -> bool {
        self.name_number == name.number && (name.is_known() || self.name(text) == name)
    }

    #[inline]
    fn bit(self) -> u64 {
        1 << (self.name_number % 64)
    }
}

impl Default for Headers {
    fn default() -> Headers {
        Headers::new()
    }
}

impl Clone for Headers {
    #[inline]
    fn clone(&self) -> Headers {
        let mut fields = buffer::take(&SPARE_FIELDS);
        fields.extend_from_slice(&self.fields);
        Headers { text: Buffer::concat([&self.text]), fields, present: self.present }
    }
}

impl Drop for Headers {
    #[inline]
    fn drop(&mut self) {
        buffer::give_back(&SPARE_FIELDS, mem::take(&mut self.fields));
    }
}

/// The same fields in the same order. The case of names does not count.
impl PartialEq for Headers {
    fn eq(&self, other: &Headers) -> bool {
        self.iter().eq(other.iter())
    }
}

impl<'n, N: Into<Name<'n>>, V: AsRef<[u8]>> Extend<(N, V)> for Headers {
    fn extend<I: IntoIterator<Item = (N, V)>>(&mut self, fields: I) {
        for (name, value) in fields {
            self.append(name, value);
        }
    }
}

impl<'n, N: Into<Name<'n>>, V: AsRef<[u8]>> FromIterator<(N, V)> for Headers {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(fields: I) -> Headers {
        let mut headers = Headers::new();
        headers.extend(fields);
        headers
    }
}

impl fmt::Debug for Headers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fields = self.iter().map(|(name, value)| (name, String::from_utf8_lossy(value)));
        f.debug_map().entries(fields).finish()
    }
}
