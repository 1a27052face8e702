//! Spans, sent to a mock collector. `make test-traces` has a real one, and a real traced origin.

use std::sync::{Arc, Mutex};

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message as _;

use crate::support::*;

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const SAMPLED: &str = "traceparent: 00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
const TRUSTING: &str = "[clients]\ntrusted_proxies = ['127.0.0.1']";

struct Collector {
    server: Origin,
    spans: Arc<Mutex<Vec<Span>>>,
}

impl Collector {
    fn new() -> Collector {
        let spans = Arc::new(Mutex::new(Vec::new()));
        let received = Arc::clone(&spans);
        let server = Origin::new(move |request| {
            assert_eq!([&request.target, &request.header("x-key")], ["/v1/traces", "k"]);
            let batch = ExportTraceServiceRequest::decode(request.body).unwrap();
            let scopes = batch.resource_spans.into_iter().flat_map(|it| it.scope_spans);
            received.lock().unwrap().extend(scopes.flat_map(|it| it.spans));
            ok(&[], "")
        });
        Collector { server, spans }
    }

    /// Stops the edge, which sends what it has left.
    async fn all_of(&self, mut edge: Edge) -> Vec<Span> {
        edge.stop().await;
        self.spans.lock().unwrap().clone()
    }
}

/// Its body is the trace context that it got.
fn echoing() -> Origin {
    Origin::new(|request| ok(&[], request.header("traceparent") + &request.header("tracestate")))
}

fn tracing(origin: &Origin, collector: &Origin, keys: &str) -> Edge {
    let table = format!("[tracing]\notlp = '{}'\nheaders.X-Key = 'k'\n{keys}", collector.url());
    Edge::with_one_worker(&(route_to(origin) + &table))
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[tokio::test]
async fn a_strangers_trace_is_linked_to_and_the_origin_joins_the_edges() {
    let origin = echoing();
    let collector = Collector::new();
    let edge = tracing(&origin, &collector.server, "");

    let seen = edge.get_with("/a?token=SECRET", &[SAMPLED, "tracestate: a=1"]).await.text();

    let [to_origin, request] = &collector.all_of(edge).await[..] else { panic!("two spans") };
    assert_eq!(seen, format!("00-{}-{}-01", hex(&request.trace_id), hex(&to_origin.span_id)));
    assert_ne!(hex(&request.trace_id), TRACE);
    assert_eq!(hex(&request.links[0].trace_id), TRACE);
    assert_eq!((request.name.as_str(), &request.parent_span_id[..]), ("GET /*", &[][..]));
    assert_eq!(to_origin.parent_span_id, request.span_id);
    let described = format!("{request:?}{to_origin:?}");
    assert!(described.contains("token=REDACTED") && !described.contains("SECRET"), "{described}");
}

#[tokio::test]
async fn no_flag_forces_sampling_at_the_edge_or_at_the_origin() {
    let origin = echoing();
    for keys in ["", "follow_sampling = true\njoin_clients = true", TRUSTING] {
        let collector = Collector::new();
        let edge = tracing(&origin, &collector.server, &format!("sample = 0\n{keys}"));

        let seen = edge.get_with("/", &[SAMPLED]).await.text();

        assert!(seen.ends_with("-00") && seen.contains(TRACE) != keys.is_empty(), "{keys}: {seen}");
        assert_eq!(collector.all_of(edge).await, []);
    }
}

#[tokio::test]
async fn a_trusted_proxys_sampling_can_be_followed_but_only_up_to_the_rate() {
    let origin = echoing();
    let collector = Collector::new();
    let keys = format!("sample = 0\nfollow_sampling = true\nmax_per_second = 2\n{TRUSTING}");
    let edge = tracing(&origin, &collector.server, &keys);

    assert!(edge.get_with("/", &[SAMPLED, "tracestate: a=1"]).await.text().ends_with("-01a=1"));
    for _ in 0..20 {
        edge.get_with("/", &[SAMPLED]).await;
    }

    let spans = collector.all_of(edge).await;
    assert_eq!(spans.len(), 2 * 4);
    assert_eq!(hex(&spans[1].trace_id), TRACE);
    assert_eq!(hex(&spans[1].parent_span_id), "b7ad6b7169203331");
}

#[tokio::test]
async fn a_stuck_or_failing_collector_only_loses_spans() {
    let origin = Origin::counting(&[FRESH]);
    let stuck = Origin::waiting(|_| std::future::pending());
    let mut edge = tracing(&origin, &stuck, "max_per_second = 10000");
    edge.get("/").await;
    until(async || stuck.count() == 1).await;

    let request = "GET / HTTP/1.1\r\nhost: shop.test\r\n\r\n";
    for _ in 0..30 {
        let answers = edge.raw(request.repeat(99) + &request.replace("1.1", "1.0")).await;
        assert_eq!(answers.matches("200 OK").count(), 100);
    }
    until(async || edge.metric("spans_dropped_total").await > 0).await;
    edge.stop().await;

    let failing = Origin::new(|_| status(503, &[], ""));
    let edge = tracing(&origin, &failing, "");
    assert_eq!(edge.get("/").await.status, 200);
    edge.reaches("spans_dropped_total", 2).await;
    assert_eq!(edge.metric("spans_exported_total").await, 0);
}
