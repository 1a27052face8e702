//! HTTP to one set's URL, with every wait and every body bounded.

use std::time::Duration;

use bytes::Bytes;
use forestall_tls::Trust;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderValue, Method, Request, StatusCode, Uri};
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rustls::ClientConfig;
use serde::Serialize;
use tokio::time;

use crate::protocol::wire::{MESSAGE_BYTES_MAX, Receipt, check_word};
use crate::{Error, Options};

/// Shorter than the publisher's timeout for an idle connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(20);
const REASON_CHARS_MAX: usize = 300;

#[derive(Clone, Debug)]
pub(crate) struct Transport {
    pub(crate) url: String,
    authorization: Option<HeaderValue>,
    client: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
}

impl Transport {
    pub(crate) fn new(url: &str, options: &Options) -> Result<Transport, Error> {
        let url = check_url(url).map_err(Error::Invalid)?;
        let authorization = options.token.as_deref().map(authorization).transpose()?;
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let tls = tls(options, url.starts_with("https"))?;
        let connector = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
        let client = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIMEOUT)
            .build(connector.enable_http1().wrap_connector(tcp));
        Ok(Transport { url, authorization, client })
    }

    /// Gets a message, all of which must arrive within `timeout`.
    pub(crate) async fn get(&self, route: &str, timeout: Duration) -> Result<Vec<u8>, Error> {
        let exchange = self.exchange(Method::GET, route, Bytes::new(), MESSAGE_BYTES_MAX, timeout);
        time::timeout(timeout, exchange).await.map_err(|_| self.timed_out(timeout))?
    }

    /// Downloads a file. `timeout` applies to each read, not to the whole download.
    pub(crate) async fn download(&self, route: &str, timeout: Duration) -> Result<Vec<u8>, Error> {
        // Filters have at most 2^36 bits, at six to a byte.
        let bytes_max = usize::try_from(12_u64 << 30).unwrap_or(usize::MAX);
        self.exchange(Method::GET, route, Bytes::new(), bytes_max, timeout).await
    }

    /// Posts a message with `count` items. It succeeds only if the publisher's receipt has that
    /// count.
    pub(crate) async fn post(
        &self,
        route: &str,
        message: &impl Serialize,
        count: usize,
        timeout: Duration,
    ) -> Result<(), Error> {
        let body = serde_json::to_vec(message).expect("strings and numbers always serialise");
        let exchange = self.exchange(Method::POST, route, body.into(), MESSAGE_BYTES_MAX, timeout);
        let answer =
            time::timeout(timeout, exchange).await.map_err(|_| self.timed_out(timeout))??;
        match serde_json::from_slice(&answer) {
            Ok(Receipt { accepted, .. }) if accepted == count => Ok(()),
            _ => Err(self.unreachable("what answers is not a publisher")),
        }
    }

    async fn exchange(
        &self,
        method: Method,
        route: &str,
        body: Bytes,
        bytes_max: usize,
        timeout: Duration,
    ) -> Result<Vec<u8>, Error> {
        let mut request = Request::builder().method(method).uri(format!("{}/{route}", self.url));
        if let Some(authorization) = &self.authorization {
            request = request.header(AUTHORIZATION, authorization);
        }
        if !body.is_empty() {
            request = request.header(CONTENT_TYPE, "application/json");
        }
        let request =
            request.body(Full::new(body)).map_err(|error| self.connection_error(&error))?;
        let response = time::timeout(timeout, self.client.request(request)).await;
        let response = response.map_err(|_| self.timed_out(timeout))?;
        let (head, body) = response.map_err(|error| self.connection_error(&error))?.into_parts();
        if head.status == StatusCode::OK {
            return self.read(body, bytes_max, timeout).await;
        }
        let text = self.read(body, MESSAGE_BYTES_MAX, timeout).await.unwrap_or_default();
        let why = printable(&String::from_utf8_lossy(&text));
        Err(Error::Refused { url: self.url.clone(), status: head.status.as_u16(), why })
    }

    /// A known length is reserved at once, since growing would hold a large filter twice.
    /// Lookups probe that very buffer, so it is asked for on huge pages.
    async fn read(
        &self,
        mut body: Incoming,
        bytes_max: usize,
        timeout: Duration,
    ) -> Result<Vec<u8>, Error> {
        let too_large = || self.unreachable("the answer is too large to hold");
        let length = body.size_hint().lower();
        if length > bytes_max as u64 {
            return Err(too_large());
        }
        let mut bytes: Vec<u8> = forestall_filter::reserve(length).map_err(|_| too_large())?;
        while let Some(frame) =
            time::timeout(timeout, body.frame()).await.map_err(|_| self.timed_out(timeout))?
        {
            let data = frame
                .map_err(|error| self.connection_error(&error))?
                .into_data()
                .unwrap_or_default();
            if data.len() > bytes_max - bytes.len() || bytes.try_reserve(data.len()).is_err() {
                return Err(too_large());
            }
            bytes.extend_from_slice(&data);
        }
        Ok(bytes)
    }

    pub(crate) fn unreachable(&self, why: impl ToString) -> Error {
        Error::Unreachable { url: self.url.clone(), why: why.to_string() }
    }

    fn timed_out(&self, timeout: Duration) -> Error {
        self.unreachable(format_args!("nothing came in {timeout:?}"))
    }

    /// Reports the innermost cause, which is the informative one.
    fn connection_error(&self, error: &(dyn std::error::Error + 'static)) -> Error {
        let cause = std::iter::successors(Some(error), |error| error.source()).last();
        self.unreachable(cause.unwrap_or(error))
    }
}

/// Text from the network, truncated and without control characters, for one line of a log.
pub(crate) fn printable(text: &str) -> String {
    let shown = text.trim().chars().take(REASON_CHARS_MAX);
    shown.map(|c| if c.is_control() { ' ' } else { c }).collect()
}

/// Returns the URL without a final slash.
fn check_url(text: &str) -> Result<String, String> {
    const EXAMPLE: &str = "write one such as http://127.0.0.1:7070/sets/products";
    let text = text.trim().trim_end_matches('/');
    if text.contains(['@', '?', '#']) {
        return Err(format!("a set's URL has no user, query or fragment; {EXAMPLE}"));
    }
    let checked = text.parse::<Uri>().ok().filter(|uri| {
        let name = uri.path().rsplit_once("/sets/").map(|(_, name)| name);
        let host = uri.authority().filter(|a| a.host() == a.as_str() || a.port_u16().is_some());
        matches!(uri.scheme_str(), Some("http" | "https"))
            && host.is_some_and(|host| !host.host().is_empty())
            && name.is_some_and(|name| check_word("set", name).is_ok())
    });
    checked
        .map(|uri| uri.to_string())
        .ok_or_else(|| format!("{text:?} is not a set's URL; {EXAMPLE}"))
}

fn authorization(token: &str) -> Result<HeaderValue, Error> {
    let mut value = HeaderValue::try_from(format!("Bearer {}", token.trim()))
        .map_err(|_| Error::Invalid("a token must be one word of printable ASCII".to_owned()))?;
    value.set_sensitive(true);
    Ok(value)
}

fn tls(options: &Options, is_needed: bool) -> Result<ClientConfig, Error> {
    let trust = if is_needed && options.roots.is_empty() {
        Trust::new(None)
    } else {
        Trust::new(Some(options.roots.iter().map(|root| root.clone().into()).collect()))
    };
    if trust.count() < options.roots.len() {
        return Err(Error::Invalid("a trusted certificate is not X.509 in DER".to_owned()));
    }
    Ok(trust.into_builder().with_no_client_auth())
}
