//! The HTTPS client for the authority. It notes `Retry-After`, which instant-acme's errors omit.

use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use forestall_setup::read_certificates;
use http::header::RETRY_AFTER;
use http::{HeaderValue, Method, Request};
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use instant_acme::{BodyWrapper, BytesResponse, Error, HttpClient};
use parking_lot::Mutex;

use super::BoxError;
use super::schedule::{CHECK_INTERVAL, PAUSE_MAX};
use crate::ClientBuilder;

/// The longest wait that the authority has asked for.
pub(super) type RetryAfter = Arc<Mutex<Option<Duration>>>;

pub(super) struct Transport {
    client: Box<dyn HttpClient>,
    retry_after: RetryAfter,
}

impl Transport {
    pub(super) fn new(ca: Option<&Path>, retry_after: RetryAfter) -> Result<Transport, BoxError> {
        let ca = ca.map(read_certificates).transpose()?;
        // The connector sets ALPN itself.
        let tls = ClientBuilder::new(ca).build()?;
        let connector = HttpsConnectorBuilder::new().with_tls_config(tls).https_only();
        let connector = connector.enable_http1().enable_http2().build();
        let client = Client::builder(TokioExecutor::new()).build(connector);
        Ok(Transport { client: Box::new(client), retry_after })
    }
}

impl HttpClient for Transport {
    fn request(
        &self,
        request: Request<BodyWrapper<Bytes>>,
    ) -> Pin<Box<dyn Future<Output = Result<BytesResponse, Error>> + Send>> {
        let is_get = request.method() == Method::GET;
        let response = self.client.request(request);
        let longest = Arc::clone(&self.retry_after);
        Box::pin(async move {
            let mut response = response.await?;
            let parts = &mut response.parts;
            let header = parts.headers.remove(RETRY_AFTER);
            let mut wait = header.and_then(|value| parse_retry_after(&value, SystemTime::now()));
            if is_get && parts.status.is_success() {
                // Here it only says when to ask for renewal information again. instant-acme
                // discards an answer that does not.
                wait = wait.or(Some(Duration::from_secs(CHECK_INTERVAL)));
            } else {
                let mut longest = longest.lock();
                *longest = wait.max(*longest);
            }
            // instant-acme panics on a huge number, so it gets only the capped one.
            if let Some(wait) = wait {
                parts.headers.insert(RETRY_AFTER, wait.as_secs().into());
            }
            Ok(response)
        })
    }
}

/// Seconds or a date (RFC 9110 §10.2.3), up to [`PAUSE_MAX`].
fn parse_retry_after(value: &HeaderValue, now: SystemTime) -> Option<Duration> {
    let text = value.to_str().ok()?.trim();
    let seconds = if !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit()) {
        text.parse().unwrap_or(u64::MAX)
    } else {
        httpdate::parse_http_date(text).ok()?.duration_since(now).ok()?.as_secs()
    };
    Some(Duration::from_secs(seconds.min(PAUSE_MAX)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_and_at_most_a_week() {
        for (text, seconds) in [
            ("10800", Some(10_800)),
            ("Thu, 01 Jan 1970 03:00:00 GMT", Some(10_800)),
            ("18446744073709551615", Some(PAUSE_MAX)),
            ("99999999999999999999999", Some(PAUSE_MAX)),
            ("-1", None),
            ("soon", None),
            ("", None),
        ] {
            let wait = parse_retry_after(&HeaderValue::from_static(text), SystemTime::UNIX_EPOCH);
            assert_eq!(wait.map(|wait| wait.as_secs()), seconds, "{text}");
        }
    }
}
