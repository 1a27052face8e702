//! The names and requests that header stripping is measured on, alone and in the edge.
//!
//! There are 120 internal names. A request has 10 to 30 headers, a tenth of them internal.
//! Some ordinary names start as the internal ones do, so no method wins on the first byte.

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};

/// Too many for a branch predictor to learn by heart.
const REQUESTS: usize = 8192;
const SEED: u64 = 1;

const OWNERS: [&str; 8] =
    ["cf", "cf-int", "edge", "proxy", "x-auth", "x-edge", "x-internal", "x-middleware"];

const SUBJECTS: [&str; 30] = [
    "account-id",
    "asn",
    "backend",
    "bot-score",
    "bypass",
    "cache-key",
    "client-port",
    "colo",
    "debug",
    "deployment-id",
    "experiment",
    "feature-flags",
    "hop-count",
    "loop",
    "origin-pool",
    "plan",
    "rate-limit-bucket",
    "rewrite",
    "role",
    "route",
    "session",
    "shard",
    "signature",
    "subrequest",
    "tenant",
    "tls-fingerprint",
    "trace",
    "upstream-timeout",
    "waf-action",
    "zone",
];

/// What browsers, apps and other proxies send. None changes how a cached object is served.
const ORDINARY: [(&str, &str); 40] = [
    ("accept", "*/*"),
    ("accept-charset", "utf-8"),
    ("accept-encoding", "gzip, deflate, br, zstd"),
    ("accept-language", "en-US,en;q=0.9"),
    ("b3", "0"),
    ("baggage", "release=4.2.0"),
    ("cdn-loop", "cloudflare"),
    ("cf-connecting-ip", "203.0.113.7"),
    ("cf-ipcountry", "NL"),
    ("cf-ray", "8f1c2a7d9e3b4c50-AMS"),
    ("cf-visitor", "{\"scheme\":\"https\"}"),
    ("cookie", "theme=dark"),
    ("dnt", "1"),
    ("downlink", "10"),
    ("ect", "4g"),
    ("origin", "https://shop.example"),
    ("priority", "u=0, i"),
    ("referer", "https://shop.example/"),
    ("save-data", "on"),
    ("sec-ch-ua", "\"Chromium\";v=\"140\""),
    ("sec-ch-ua-mobile", "?0"),
    ("sec-ch-ua-platform", "\"Linux\""),
    ("sec-fetch-dest", "document"),
    ("sec-fetch-mode", "navigate"),
    ("sec-fetch-site", "same-origin"),
    ("sec-fetch-user", "?1"),
    ("sec-gpc", "1"),
    ("traceparent", "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"),
    ("tracestate", "shop=1"),
    ("upgrade-insecure-requests", "1"),
    ("user-agent", "Mozilla/5.0 (X11; Linux x86_64)"),
    ("via", "1.1 gateway"),
    ("x-api-version", "3"),
    ("x-correlation-id", "7d1f0c52"),
    ("x-csrf-token", "Zm9yZXN0YWxs"),
    ("x-forwarded-for", "203.0.113.7"),
    ("x-forwarded-proto", "https"),
    ("x-real-ip", "203.0.113.7"),
    ("x-request-id", "f058ebd6"),
    ("x-requested-with", "XMLHttpRequest"),
];

/// The 120 names to strip: exact and in lower case, since that is all some peers can match.
pub fn internal_names() -> Vec<String> {
    let mut random = fastrand::Rng::with_seed(SEED);
    let mut names = Vec::new();
    for owner in OWNERS {
        let subjects = random.choose_multiple(SUBJECTS, SUBJECTS.len() / 2);
        names.extend(subjects.iter().map(|subject| format!("{owner}-{subject}")));
    }
    names
}

/// The same requests on every call.
pub fn requests() -> Vec<Request> {
    let internal = internal_names();
    let mut random = fastrand::Rng::with_seed(SEED);
    (0..REQUESTS).map(|_| Request::random(&internal, &mut random)).collect()
}

/// A request's header lines.
#[derive(Debug)]
pub struct Request {
    /// Names and values, with `host` first. No name repeats.
    pub lines: Vec<(String, &'static str)>,
}

impl Request {
    fn random(internal: &[String], random: &mut fastrand::Rng) -> Self {
        let count = random.usize(10..=30);
        let internal_count = (0..count).filter(|_| random.u8(..10) == 0).count().min(count - 1);
        let internal = random.choose_multiple(internal, internal_count);
        let ordinary = random.choose_multiple(ORDINARY, count - 1 - internal_count);

        let mut lines = vec![("host".to_owned(), "shop.example")];
        lines.extend(internal.into_iter().map(|name| (name.clone(), "1")));
        lines.extend(ordinary.into_iter().map(|(name, value)| (name.to_owned(), value)));
        random.shuffle(&mut lines[1..]);
        Self { lines }
    }

    /// The map as hyper's parser leaves it: names are copied, and values share one buffer.
    pub fn parse(&self) -> HeaderMap {
        let values: String = self.lines.iter().map(|&(_, value)| value).collect();
        let mut buffer = Bytes::from(values);
        let mut headers = HeaderMap::with_capacity(self.lines.len());
        for (name, value) in &self.lines {
            headers.append(
                HeaderName::try_from(name).expect("the names above are valid"),
                HeaderValue::from_maybe_shared(buffer.split_to(value.len()))
                    .expect("the values above are valid"),
            );
        }
        headers
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn the_workload_is_as_the_documentation_says() {
        let internal: HashSet<_> = internal_names().into_iter().collect();
        let requests = requests();
        let lines = || requests.iter().flat_map(|request| &request.lines);
        let internal_lines = lines().filter(|(name, _)| internal.contains(name)).count();

        assert_eq!(internal.len(), 120);
        assert!(requests.iter().all(|request| (10..=30).contains(&request.parse().keys_len())));
        assert!((0.095..0.105).contains(&(internal_lines as f64 / lines().count() as f64)));
    }
}
