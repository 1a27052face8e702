//! The `[tracing]` table.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use forestall_setup::{Problem, read_certificates};
use http::{HeaderMap, HeaderName, HeaderValue};
use rustls::pki_types::CertificateDer;
use serde::Deserialize;
use toml::Spanned;
use url::Url;

use super::values::Switch;

const TRACES_PATH: &str = "/v1/traces";
/// The port of OTLP over gRPC, which is easily mistaken for that of OTLP over HTTP.
const GRPC_PORT: u16 = 4317;

/// See [traces](../monitoring.md#traces).
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [tracing] table")]
pub(super) struct TracingTable {
    /// A collector's URL for OTLP over HTTP, such as `http://127.0.0.1:4318`. `/v1/traces` is added
    /// unless it ends so.
    otlp: Spanned<String>,
    /// The share of requests to trace, from 0 to 1. [default: `1`]
    sample: Option<Spanned<f64>>,
    /// With more traffic, the share falls so that about this many are traced in a second. [default:
    /// `100`]
    max_per_second: Option<NonZeroU32>,
    /// With `true`, the sampled flag of a trusted proxy's `traceparent` takes the place of `sample`.
    /// [default: `false`]
    follow_sampling: Option<Switch>,
    /// With `true`, the edge joins the trace in any client's `traceparent`, and not only in a trusted
    /// proxy's. [default: `false`]
    join_clients: Option<Switch>,
    /// The `service.name` of the edge's spans. [default: `forestall`]
    service_name: Option<String>,
    /// Headers for the collector, such as its key.
    #[serde(default)]
    headers: BTreeMap<String, Spanned<String>>,
    /// The certificates to trust for an `https://` collector, in PEM. [default: the system's]
    ca: Option<Spanned<PathBuf>>,
}

#[derive(Debug)]
pub(crate) struct TracingSettings {
    pub(crate) url: Url,
    pub(crate) sample: f64,
    pub(crate) max_per_second: u32,
    pub(crate) follows_sampling: bool,
    pub(crate) joins_clients: bool,
    pub(crate) service_name: String,
    pub(crate) headers: HeaderMap,
    pub(crate) ca: Option<Vec<CertificateDer<'static>>>,
}

impl TracingSettings {
    pub(super) fn new(table: &TracingTable, base: &Path) -> Result<TracingSettings, Problem> {
        let url = parse_url(table.otlp.get_ref()).map_err(|why| Problem::at(&table.otlp, why))?;
        if let Some(sample) = &table.sample
            && !(0.0..=1.0).contains(sample.get_ref())
        {
            return Err(Problem::at(sample, "write a share from 0 to 1, such as 0.05 for 5%"));
        }
        let mut headers = HeaderMap::new();
        for (name, value) in &table.headers {
            let parsed = (HeaderName::try_from(name), HeaderValue::try_from(value.get_ref()));
            let (Ok(name), Ok(mut value)) = parsed else {
                let why = "a header's name is one word, and its value is one line";
                return Err(Problem::at(value, why));
            };
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        let read_ca = |path: &Spanned<PathBuf>| {
            read_certificates(&base.join(path.get_ref())).map_err(|why| Problem::at(path, why))
        };
        Ok(TracingSettings {
            url,
            sample: table.sample.as_ref().map_or(1.0, |sample| *sample.get_ref()),
            max_per_second: table.max_per_second.map_or(100, u32::from),
            follows_sampling: table.follow_sampling.is_some_and(|switch| switch.0),
            joins_clients: table.join_clients.is_some_and(|switch| switch.0),
            service_name: table.service_name.clone().unwrap_or_else(|| "forestall".to_owned()),
            headers,
            ca: table.ca.as_ref().map(read_ca).transpose()?,
        })
    }
}

fn parse_url(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let mut url = url.ok_or("write the collector's URL, such as http://127.0.0.1:4318")?;
    if url.port() == Some(GRPC_PORT) {
        return Err("4317 is the port for gRPC, and the edge sends OTLP over HTTP; use 4318");
    }
    if !url.username().is_empty() || url.password().is_some() {
        return Err("a password here would be printed in messages; put it in `headers`");
    }
    let start = url.path().trim_end_matches('/').trim_end_matches(TRACES_PATH);
    url.set_path(&format!("{start}{TRACES_PATH}"));
    Ok(url)
}
