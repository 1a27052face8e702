//! Sends spans to a collector, by OTLP over HTTP.
//!
//! Workers add spans to queues of their own, and one thread sends them. If the collector is slow or
//! gone, spans are dropped and counted, and no request waits.

use std::error::Error;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use forestall_metrics::Sample;
use forestall_tls::ClientBuilder;
use http::header::CONTENT_TYPE;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::InstrumentationScope;
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span};
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::{oneshot, watch};
use tokio::time::{sleep, timeout};

use super::build::text;
use crate::config::fleet::machine_name;
use crate::config::traces::TracingSettings;
use crate::error::StartError;

const SEND_EVERY: Duration = Duration::from_millis(500);
const SEND_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a stop waits for the last spans to be sent.
const STOP_TIMEOUT: Duration = Duration::from_secs(1);
/// Past this many unsent spans for one worker, more are dropped.
const QUEUE_SPANS_MAX: usize = 2048;
const BATCH_SPANS_MAX: usize = 512;

/// One worker's unsent spans.
#[derive(Debug, Default)]
pub(crate) struct SpanQueue {
    spans: Mutex<Vec<Span>>,
    exported: AtomicU64,
    dropped: AtomicU64,
}

#[derive(Clone, Debug)]
pub(crate) struct Collector {
    client: reqwest::Client,
    settings: Arc<TracingSettings>,
}

/// The thread that sends spans. Dropping it sends those that are left.
#[derive(Debug)]
pub(crate) struct Exporter {
    collector: watch::Sender<Option<Collector>>,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl SpanQueue {
    pub(crate) fn push(&self, build: impl FnOnce() -> Span) {
        let mut spans = self.spans.lock();
        if spans.len() < QUEUE_SPANS_MAX {
            spans.push(build());
        } else {
            self.dropped.fetch_add(1, Relaxed);
        }
    }

    /// The sums over all `queues`.
    pub(crate) fn samples<'a>(queues: impl Iterator<Item = &'a SpanQueue> + Clone) -> [Sample; 2] {
        let exported = queues.clone().map(|queue| queue.exported.load(Relaxed)).sum();
        let dropped = queues.map(|queue| queue.dropped.load(Relaxed)).sum();
        [
            Sample::counter("spans_exported", "Spans that the collector took", exported),
            Sample::counter("spans_dropped", "Spans lost to a slow or failing collector", dropped),
        ]
    }
}

impl Collector {
    pub(crate) fn new(settings: &Arc<TracingSettings>) -> Result<Collector, StartError> {
        let error = |why: String| StartError::Tls(settings.url.to_string(), why);
        let builder = reqwest::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .timeout(SEND_TIMEOUT)
            .default_headers(settings.headers.clone());
        let builder = if settings.url.scheme() == "https" {
            let tls = ClientBuilder::new(settings.ca.clone()).alpn(&[b"http/1.1"]).build();
            builder.tls_backend_preconfigured(tls.map_err(|why| error(why.to_string()))?)
        } else {
            // A container may have no certificates at all.
            builder.tls_certs_only([])
        };
        let client = builder.build().map_err(|why| error(why.to_string()))?;
        Ok(Collector { client, settings: Arc::clone(settings) })
    }

    async fn send(&self, spans: Vec<Span>) -> reqwest::Result<()> {
        let version = env!("CARGO_PKG_VERSION");
        let attributes = [
            text("service.name", Some(&self.settings.service_name)),
            text("service.version", Some(version)),
            text("host.name", Some(machine_name())),
        ];
        let attributes = attributes.into_iter().flatten().collect();
        let scope = InstrumentationScope {
            name: "forestall".to_owned(),
            version: version.to_owned(),
            ..InstrumentationScope::default()
        };
        let resource_spans = vec![ResourceSpans {
            resource: Some(Resource { attributes, ..Resource::default() }),
            scope_spans: vec![ScopeSpans { scope: Some(scope), spans, ..ScopeSpans::default() }],
            ..ResourceSpans::default()
        }];
        let request = self
            .client
            .post(self.settings.url.clone())
            .header(CONTENT_TYPE, "application/x-protobuf")
            .body(ExportTraceServiceRequest { resource_spans }.encode_to_vec());
        request.send().await?.error_for_status()?;
        Ok(())
    }
}

impl Exporter {
    pub(crate) fn start(collector: Collector, queues: Vec<Arc<SpanQueue>>) -> io::Result<Exporter> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (collector, current) = watch::channel(Some(collector));
        let (stop, stopped) = oneshot::channel();
        let thread = thread::Builder::new().name("spans".to_owned()).spawn(move || {
            runtime.block_on(export_until(stopped, &current, &queues));
            // Dropping it would wait for a DNS lookup.
            runtime.shutdown_background();
        })?;
        Ok(Exporter { collector, running: Some((stop, thread)) })
    }

    pub(crate) fn switch_to(&self, collector: Option<Collector>) {
        self.collector.send_replace(collector);
    }
}

impl Drop for Exporter {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

async fn export_until(
    mut stopped: oneshot::Receiver<()>,
    collector: &watch::Receiver<Option<Collector>>,
    queues: &[Arc<SpanQueue>],
) {
    let mut is_failing = false;
    loop {
        tokio::select! {
            _ = &mut stopped => break,
            () = sleep(SEND_EVERY) => {}
        }
        let mut sending = std::pin::pin!(export(collector, queues, &mut is_failing));
        tokio::select! {
            () = &mut sending => {}
            _ = &mut stopped => {
                let _ = timeout(STOP_TIMEOUT, sending).await;
                break;
            }
        }
    }
    let _ = timeout(STOP_TIMEOUT, export(collector, queues, &mut is_failing)).await;
}

/// Sends all that is queued. After a failure the rest is dropped, so a dead collector is asked once.
async fn export(
    collector: &watch::Receiver<Option<Collector>>,
    queues: &[Arc<SpanQueue>],
    is_failing: &mut bool,
) {
    let collector = collector.borrow().clone();
    let mut spans: Vec<_> =
        queues.iter().flat_map(|queue| std::mem::take(&mut *queue.spans.lock())).collect();
    let Some(collector) = collector else { return };
    let url = &collector.settings.url;
    // Only the sums are reported, so any queue can keep the counts.
    let SpanQueue { exported, dropped, .. } = &*queues[0];
    while !spans.is_empty() {
        let batch = spans.split_off(spans.len().saturating_sub(BATCH_SPANS_MAX));
        let count = batch.len();
        if let Err(error) = collector.send(batch).await {
            dropped.fetch_add((count + spans.len()) as u64, Relaxed);
            if !std::mem::replace(is_failing, true) {
                let error = error.without_url();
                let causes = std::iter::successors(Some(&error as &dyn Error), |&it| it.source());
                let cause = causes.last().expect("there is the error itself");
                tracing::warn!("cannot send spans to {url}: {cause}; they are being dropped");
            }
            return;
        }
        exported.fetch_add(count as u64, Relaxed);
        if std::mem::take(is_failing) {
            tracing::info!("{url} takes spans again");
        }
    }
}
