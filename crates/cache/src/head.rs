//! A stored response's status and fields, and what was judged from them.

use bytes::Bytes;
use forestall_policy::coding::Coding;
use forestall_policy::conditional::Validators;
use forestall_policy::update::is_for_us;
use forestall_policy::{Freshness, Variant};
use http::header::{CONTENT_LENGTH, DATE};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

use crate::purges::Stamp;
use crate::{Sequence, Tags};

/// A response's head, on its way into the cache.
#[derive(Debug)]
pub struct Draft {
    /// Its status.
    pub status: StatusCode,
    /// The fields that every client may see.
    pub headers: HeaderMap,
    /// The policy's judgement of it.
    pub freshness: Freshness,
    /// The requests that it is for.
    pub variant: Variant,
    /// What it can be purged by.
    pub tags: Tags,
    /// The coding that it arrives in, if it may be served in others.
    pub recodable: Option<Coding>,
    /// What it was made under: the version of a site's folder, or of a route's rules.
    pub generation: u64,
    /// [`crate::Cache::sequence`] from before its fetch began.
    pub born: Sequence,
}

/// A stored response's head. The public fields are the [`Draft`]'s.
#[derive(Debug)]
#[allow(missing_docs, reason = "documented on Draft")]
pub struct Head {
    pub status: StatusCode,
    pub freshness: Freshness,
    pub variant: Variant,
    pub tags: Tags,
    pub recodable: Option<Coding>,
    pub generation: u64,
    pub validators: Validators,
    fields: Box<[(HeaderName, HeaderValue)]>,
    /// The fields from here on are addressed to us alone.
    fields_passed_on: usize,
    /// Those that are passed on, but for `Date`, as HTTP/1 has them. Their values lie in here.
    lines: Option<Bytes>,
    pub(crate) stamp: Stamp,
}

impl Head {
    pub(crate) fn new(mut draft: Draft) -> Head {
        draft.headers.remove(CONTENT_LENGTH);
        let (lines, stamp) = (encode(&mut draft.headers), Stamp::new(draft.born));
        Head { lines: Some(lines), ..Head::in_place(draft, stamp) }
    }

    /// The same head, with no hold on the record that it was read from.
    pub(crate) fn detached(self) -> Head {
        let draft = self.to_draft();
        Head { stamp: self.stamp, ..Head::new(draft) }
    }

    /// The same head, for anonymous clients alone. The same purges cover it.
    pub(crate) fn without_credentialed_use(&self) -> Head {
        let mut draft = self.to_draft();
        draft.freshness = draft.freshness.without_credentialed_use();
        Head {
            stamp: Stamp::resumed(self.stamp.checked(), self.stamp.soft_purged()),
            ..Head::new(draft)
        }
    }

    fn to_draft(&self) -> Draft {
        Draft {
            status: self.status,
            headers: self.stored_headers(),
            freshness: self.freshness.clone(),
            variant: self.variant.clone(),
            tags: self.tags.clone(),
            recodable: self.recodable,
            generation: self.generation,
            born: Sequence::default(),
        }
    }

    /// A head whose values stay where they are.
    pub(crate) fn in_place(draft: Draft, stamp: Stamp) -> Head {
        let headers = draft.headers;
        let mut fields = Vec::with_capacity(headers.len());
        fields.extend(headers.iter().map(|(name, value)| (name.clone(), value.clone())));
        fields.sort_by_key(|(name, _)| is_for_us(name));
        Head {
            status: draft.status,
            freshness: draft.freshness,
            variant: draft.variant,
            tags: draft.tags,
            recodable: draft.recodable,
            generation: draft.generation,
            validators: Validators::of(&headers),
            fields_passed_on: fields.partition_point(|(name, _)| !is_for_us(name)),
            fields: fields.into(),
            lines: None,
            stamp,
        }
    }

    /// The fields for a client, with room for the few that a response adds.
    pub fn headers(&self) -> HeaderMap {
        // hyper keeps the map for the connection's next request, which would outgrow a small one.
        let mut headers = HeaderMap::with_capacity((self.fields_passed_on + 4).max(12));
        for (name, value) in self.passed_on() {
            headers.append(name.clone(), value.clone());
        }
        headers
    }

    /// The same fields, where they lie.
    pub fn passed_on(&self) -> &[(HeaderName, HeaderValue)] {
        &self.fields[..self.fields_passed_on]
    }

    /// The same but for `Date`, as the lines of an HTTP/1 head. One that is read from the disk for
    /// a single response has none.
    pub fn lines(&self) -> Option<&[u8]> {
        self.lines.as_deref()
    }

    /// All stored fields, for validation.
    pub fn stored_headers(&self) -> HeaderMap {
        self.fields.iter().cloned().collect()
    }

    pub(crate) fn fields(&self) -> impl Iterator<Item = &(HeaderName, HeaderValue)> {
        self.fields.iter()
    }

    pub(crate) fn bytes(&self) -> usize {
        let text: usize = self.fields.iter().map(|(n, v)| n.as_str().len() + v.len() + 16).sum();
        let heap = text + size_of_val(&*self.fields) + self.variant.heap_bytes();
        size_of::<Head>() + heap + self.tags.heap_bytes()
    }
}

/// Returns [`Head::lines`], and moves every value into the same buffer. Until then they point into
/// a read buffer, all of which they would keep alive.
fn encode(headers: &mut HeaderMap) -> Bytes {
    let is_line = |name: &HeaderName| name != DATE && !is_for_us(name);
    let length = headers.iter().map(|(name, value)| name.as_str().len() + value.len() + 4).sum();
    let mut text = Vec::with_capacity(length);
    for (name, value) in headers.iter().filter(|(name, _)| is_line(name)) {
        let line = [name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"];
        line.into_iter().for_each(|part| text.extend_from_slice(part));
    }
    let lines_end = text.len();
    for (_, value) in headers.iter().filter(|(name, _)| !is_line(name)) {
        text.extend_from_slice(value.as_bytes());
    }
    let (text, mut next_line, mut next_other) = (Bytes::from(text), 0, lines_end);
    for (name, value) in headers.iter_mut() {
        let (next, before, after) = match is_line(name) {
            true => (&mut next_line, name.as_str().len() + 2, 2),
            false => (&mut next_other, 0, 0),
        };
        let place = *next + before..*next + before + value.len();
        *next = place.end + after;
        *value = HeaderValue::from_maybe_shared(text.slice(place)).expect("it was a valid value");
    }
    text.slice(..lines_end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lines_are_what_a_client_gets_and_the_values_stay_as_they_were() {
        let fields = [
            ("link", "<a>"),
            ("date", "Tue, 29 Dec 2026 00:00:00 GMT"),
            ("surrogate-control", "max-age=1"),
            ("x-empty", ""),
            ("link", "<b>"),
        ];
        let field =
            |(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value));
        let mut headers = HeaderMap::new();
        fields.map(field).into_iter().for_each(|(name, value)| _ = headers.append(name, value));
        let before = headers.clone();

        assert_eq!(encode(&mut headers), "link: <a>\r\nlink: <b>\r\nx-empty: \r\n");
        assert_eq!(headers, before);
    }
}
