//! Builds a client's response from a stored response, whose body may still be downloading.

use std::hash::Hasher;
use std::io;
use std::ops::Range;

use async_stream::try_stream;
use bytes::Bytes;
use forestall_cache::{Access, CachedResponse, Lagged, OpenedBody, PIECE_BYTES, Reader};
use forestall_http1::Headers;
use forestall_http1::name::{ACCEPT_ENCODING, ACCEPT_RANGES, AGE};
use forestall_policy::coding::AcceptEncoding;
use forestall_policy::conditional::Role;
use forestall_policy::{Time, update};
use futures_util::{Stream, StreamExt, stream};
use http::{Method, StatusCode};
use twox_hash::XxHash64;

use super::cache_request::CacheRequest;
use crate::handlers::response_builder::{ReadOptions, ResponseBuilder};
use crate::message::{Body, Response};

/// If a range starts further than this beyond what has been downloaded, asking the origin for it is
/// quicker than waiting.
const RANGE_WAIT_BYTES_MAX: u64 = 2 * PIECE_BYTES;

impl CacheRequest {
    /// The caller must have checked that this client may have `cached`. Returns `None` if the body
    /// is unavailable, and the request must go to the origin.
    pub(super) fn respond_from_cache(
        &self,
        cached: &CachedResponse,
        access: Access,
    ) -> Option<Response> {
        let builder = ResponseBuilder::of(self.http_request(), cached, Role::Cache);
        if let Some(response) = builder.check_stored_preconditions(cached, access) {
            return Some(response);
        }
        if cached.is_in_pieces() {
            return self.respond_from_pieces(&builder, cached, access);
        }
        let whole_body = |OpenedBody { reader, transcoded_to }| {
            let is_original_encoding = transcoded_to.is_none();
            if is_original_encoding && !reader.is_complete() {
                self.read_while_downloading(reader, cached.head.status)
            } else {
                Body::Stored(reader)
            }
        };
        let range_reader = |reader: &Reader, range: Range<u64>| {
            let origin_is_quicker = access == Access::Hit
                && !reader.is_complete()
                && range.start > reader.arrived() + RANGE_WAIT_BYTES_MAX
                && cached.head.headers.get_str(ACCEPT_RANGES) == Some("bytes");
            if origin_is_quicker { None } else { reader.slice(range) }
        };
        let options = ReadOptions { access, no_transform: self.directives().no_transform };
        builder.build_from_stored_body(self.cache(), cached, options, whole_body, range_reader)
    }

    /// Reads a body that is still downloading. If this client falls too far behind the download,
    /// the cache cuts its reader off with [`Lagged`], and we fetch the rest for it separately.
    #[inline(never)]
    fn read_while_downloading(&self, mut reader: Reader, status: StatusCode) -> Body {
        let length = reader.remaining();
        let request = self.detached();
        let data = try_stream! {
            let mut cut_off = None;
            while let Some(next) = reader.next().await {
                cut_off = next.as_ref().err().and_then(as_lagged);
                if cut_off.is_some() {
                    break;
                }
                yield next?;
            }
            drop(reader);
            if let Some(cut_off) = cut_off {
                let mut rest = Box::pin(request.fetch_rest(cut_off, status)).await?;
                while let Some(next) = rest.next().await {
                    yield next?;
                }
            }
        };
        Body::from_data(data, length)
    }

    /// Fetches the response again, and skips the bytes that the client already has. Fails unless
    /// the status and those bytes are the same as the first time.
    async fn fetch_rest(
        &self,
        cut_off: Lagged,
        status: StatusCode,
    ) -> io::Result<impl Stream<Item = io::Result<Bytes>> + Unpin + use<>> {
        let adjust = |headers: &mut Headers| {
            update::remove_conditional_and_range_headers(headers);
            headers.insert(ACCEPT_ENCODING, AcceptEncoding::read(headers).to_header());
        };
        let fetched = self.send(&Method::GET, adjust).await.map_err(io::Error::other)?;
        let changed = || io::Error::other("the response changed while a slow client read it");

        let mut body = fetched.body.into_data();
        let mut bytes_to_skip = cut_off.position;
        let mut skipped_hash = XxHash64::with_seed(0);
        let mut chunk = Bytes::new();
        while bytes_to_skip > 0 {
            chunk = body.next().await.ok_or_else(changed)??;
            let skipped = chunk.split_to(bytes_to_skip.min(chunk.len() as u64) as usize);
            skipped_hash.write(&skipped);
            bytes_to_skip -= skipped.len() as u64;
        }
        if fetched.status != status || skipped_hash.finish() != cut_off.digest {
            return Err(changed());
        }
        Ok(stream::iter([Ok(chunk)]).chain(body))
    }
}

fn as_lagged(error: &io::Error) -> Option<Lagged> {
    error.get_ref()?.downcast_ref().copied()
}

/// Sets `Age`, which every response that is reused from the cache needs (RFC 9111 §4).
#[inline]
pub(super) fn set_age(response: &mut Response, cached: &CachedResponse, now: Time) {
    response.headers.insert_number(AGE, cached.head.freshness.age(now).as_secs());
}
