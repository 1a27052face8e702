//! The request as an origin sees it.

use forestall_fleet::POSITION;
use http::header::{CONNECTION, CONTENT_LENGTH, HOST, TE, TRANSFER_ENCODING, UPGRADE, VIA};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Uri, Version};

use super::Way;
use crate::body::Body;
use crate::inbound::{Inbound, X_FORWARDED_FOR, X_FORWARDED_PROTO};
use crate::strip::strip_headers;

const X_FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const X_FORWARDED_PREFIX: HeaderName = HeaderName::from_static("x-forwarded-prefix");
const SURROGATE_CAPABILITY: HeaderName = HeaderName::from_static("surrogate-capability");

impl Way<'_> {
    pub(super) fn outbound(
        self,
        request: &Inbound,
        method: &Method,
        adjust: impl Fn(&mut HeaderMap),
        body: Body,
    ) -> Request<Body> {
        let Way { client, route, .. } = self;
        let mut headers = HeaderMap::with_capacity(request.headers.len() + 8);
        headers.insert(HOST, route.origin_host.as_ref().unwrap_or(&request.authority).clone());
        for (name, value) in request.headers.iter().filter(|(name, _)| *name != HOST) {
            headers.append(name.clone(), value.clone());
        }
        adjust(&mut headers);
        self.add_ours(request, &mut headers);
        strip_headers(&route.request_strip, &mut headers);
        route.remove_forgeries(&client.edge().entry_strip, &mut headers);
        // After the stripping, so that the edge alone can send an internal header.
        for (name, template) in &route.set_request_headers {
            match template.header(client, request) {
                Some(value) => headers.insert(name, value),
                None => headers.remove(name),
            };
        }
        // The framing is ours alone, so the origin cannot see another end than we did.
        match body.remaining() {
            Some(0) if method.is_safe() => headers.remove(CONTENT_LENGTH),
            Some(length) => headers.insert(CONTENT_LENGTH, length.into()),
            None => {
                headers.remove(CONTENT_LENGTH);
                headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"))
            }
        };
        let mut outbound = Request::new(body);
        *outbound.method_mut() = method.clone();
        *outbound.uri_mut() = Uri::from(match &route.prefix {
            Some(prefix) => prefix.strip(&request.target),
            None => request.target.clone(),
        });
        *outbound.headers_mut() = headers;
        outbound
    }

    fn add_ours(self, request: &Inbound, headers: &mut HeaderMap) {
        let via = match request.version {
            Version::HTTP_2 => const { HeaderValue::from_static("2 forestall") },
            Version::HTTP_10 => const { HeaderValue::from_static("1.0 forestall") },
            _ => const { HeaderValue::from_static("1.1 forestall") },
        };
        let scheme = match request.is_secure {
            true => const { HeaderValue::from_static("https") },
            false => const { HeaderValue::from_static("http") },
        };
        headers.append(VIA, via);
        headers.insert(X_FORWARDED_FOR, self.client.address_text.clone());
        headers.insert(X_FORWARDED_HOST, request.authority.clone());
        headers.insert(X_FORWARDED_PROTO, scheme);
        if let Some(prefix) = &self.route.prefix {
            headers.insert(X_FORWARDED_PREFIX, prefix.header());
        }
        let capability = const { HeaderValue::from_static("forestall=\"Surrogate/1.0\"") };
        headers.insert(SURROGATE_CAPABILITY, capability);
        if self.origin().settings.are_parents
            && let Some(position) =
                self.client.edge().fleet.as_ref().and_then(|f| f.position_header())
        {
            headers.insert(POSITION, position);
        }
        if request.is_websocket {
            headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
            headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
        } else if request.takes_trailers {
            // RFC 9110 §10.1.4
            headers.insert(TE, HeaderValue::from_static("trailers"));
            headers.insert(CONNECTION, HeaderValue::from_static("te"));
        }
    }
}
