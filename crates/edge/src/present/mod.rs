//! Shapes a representation into the response that one request asks for: whole, not modified, in
//! ranges, or in another coding. Stored responses and a site's files both come through here.

pub(crate) mod site;

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::sync::Arc;

use forestall_cache::{Cache, Found, Opened, Reader, Visit};
use forestall_policy::coding::{Accepted, Coding, describe_recoded};
use forestall_policy::conditional::{Role, Validators, Verdict};
use forestall_policy::range::{self, Part, Spec};
use futures_util::{StreamExt, stream};
use http::header::{
    CONTENT_ENCODING, CONTENT_LANGUAGE, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, ETAG, IF_RANGE,
};
use http::{HeaderMap, HeaderValue, Method, StatusCode};

use crate::body::Body;
use crate::fields::Fields;
use crate::inbound::Inbound;
use crate::reply::Reply;

/// One request, and the head of what it asked for.
pub(crate) struct Presentation<'a> {
    pub(crate) request: &'a Inbound,
    pub(crate) status: StatusCode,
    pub(crate) validators: &'a Validators,
    pub(crate) role: Role,
}

impl<'a> Presentation<'a> {
    pub(crate) fn of(request: &'a Inbound, found: &'a Found, role: Role) -> Presentation<'a> {
        Presentation {
            request,
            status: found.head.status,
            validators: &found.head.validators,
            role,
        }
    }

    /// The 304 or 412 that the request's preconditions call for, if any (RFC 9110 §13.2).
    pub(crate) fn unmet(&self, headers: impl FnOnce() -> HeaderMap) -> Option<Reply> {
        if !self.status.is_success() {
            return None;
        }
        match self.validators.evaluate(&self.request.headers, self.role) {
            Verdict::Proceed => None,
            Verdict::Failed => {
                Some(Reply::refuse(StatusCode::PRECONDITION_FAILED, "the file is another version"))
            }
            Verdict::NotModified(tag) => {
                let mut headers = headers();
                // RFC 9110 §15.4.5
                for name in [CONTENT_ENCODING, CONTENT_LANGUAGE, CONTENT_LENGTH, CONTENT_TYPE] {
                    headers.remove(name);
                }
                if let Some(tag) = tag {
                    headers.insert(ETAG, tag);
                }
                Some(Reply::new(StatusCode::NOT_MODIFIED, headers, Body::EMPTY))
            }
        }
    }

    /// The same for a stored response, which counts as used though no body is read.
    pub(crate) fn unmet_by(&self, found: &Found, visit: Visit) -> Option<Reply> {
        self.unmet(|| found.head.headers()).inspect(|_| found.visit(visit))
    }

    /// The ranges that the request asks for and may have (RFC 9110 §14.2).
    pub(crate) fn specs(&self) -> Option<Vec<Spec>> {
        let Inbound { method, headers, .. } = self.request;
        if method != Method::GET || self.status != StatusCode::OK {
            return None;
        }
        range::requested(headers).filter(|_| self.validators.allows_range(headers))
    }

    /// Those ranges in a body of `length`. `None` if the whole is to be sent.
    pub(crate) fn ranges(&self, length: u64) -> Option<Vec<Range<u64>>> {
        range::resolve(&self.specs()?, length)
    }

    /// Answers from a body that is stored whole. `None` if it has gone, or if `slice` gives up.
    ///
    /// `whole` is told whether the bytes are the origin's own.
    pub(crate) fn stored(
        &self,
        cache: &Arc<Cache>,
        found: &Found,
        (visit, no_transform): (Visit, bool),
        whole: impl FnOnce(Reader, bool) -> Body,
        slice: impl Fn(&Reader, Range<u64>) -> Option<Reader>,
    ) -> Option<Reply> {
        let specs = self.specs();
        let accepted = match found.head.recodable {
            None => Accepted::default(),
            // Ranges count the origin's bytes.
            Some(Coding::Identity) if no_transform || specs.is_some() => Accepted::default(),
            Some(_) => Accepted::read(&self.request.headers),
        };
        let Opened { reader, recoded } = cache.open(found, accepted, visit)?;
        let mut headers = Fields::stored(&found.head);
        if let Some(coding) = recoded {
            describe_recoded(headers.map(), coding);
        }
        // `If-Range` vouched for the origin's bytes, and only decoding gives the same bytes twice.
        let is_stable =
            |coding| coding == Coding::Identity && !self.request.headers.contains_key(IF_RANGE);
        if let (Some(specs), Some(length)) = (specs, reader.remaining())
            && recoded.is_none_or(is_stable)
            && let Some(ranges) = range::resolve(&specs, length)
        {
            let read = |range| slice(&reader, range).map(Body::Stored);
            return in_ranges(headers.into_map(), length, ranges, read);
        }
        Some(Reply::new(self.status, headers, whole(reader, recoded.is_none())))
    }
}

/// A 206 with `ranges` of a body of `length`, or a 416 if there are none.
pub(crate) fn in_ranges(
    mut headers: HeaderMap,
    length: u64,
    ranges: Vec<Range<u64>>,
    mut read: impl FnMut(Range<u64>) -> Option<Body>,
) -> Option<Reply> {
    let value = |text: String| HeaderValue::try_from(text).expect("our own words");
    let body = match &ranges[..] {
        [] => {
            let mut reply =
                Reply::refuse(StatusCode::RANGE_NOT_SATISFIABLE, "the range lies past the end");
            reply.headers.insert(CONTENT_RANGE, value(format!("bytes */{length}")));
            return Some(reply);
        }
        [range] => {
            headers.insert(CONTENT_RANGE, value(Part { range: range.clone(), length }.to_string()));
            read(range.clone())?
        }
        _ => {
            // RFC 9110 §14.6. No body can hold the boundary, since nobody can foresee it.
            let boundary = format!("{:016x}", RandomState::new().hash_one(length));
            let multipart = value(format!("multipart/byteranges; boundary={boundary}"));
            let media_type = headers.insert(CONTENT_TYPE, multipart);
            let media_type =
                media_type.map(|t| [b"Content-Type: ", t.as_bytes(), b"\r\n"].concat());
            let mut parts = Vec::new();
            for range in ranges {
                let mut head = format!("\r\n--{boundary}\r\n").into_bytes();
                head.extend(media_type.iter().flatten());
                let part = Part { range: range.clone(), length };
                head.extend(format!("Content-Range: {part}\r\n\r\n").bytes());
                parts.extend([Body::Full(head.into()), read(range)?]);
            }
            parts.push(Body::Full(format!("\r\n--{boundary}--\r\n").into()));
            let total = parts.iter().map(Body::remaining).sum();
            Body::stream(stream::iter(parts).flat_map(Body::into_bytes), total)
        }
    };
    Some(Reply::new(StatusCode::PARTIAL_CONTENT, headers, body))
}
