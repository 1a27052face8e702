"""A WSGI application that OpenTelemetry's Python SDK traces.

python origin.py COLLECTOR_URL
"""

import sys
from collections.abc import Iterable
from wsgiref.simple_server import make_server
from wsgiref.types import StartResponse, WSGIEnvironment

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.instrumentation.wsgi import OpenTelemetryMiddleware
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor


def application(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
    status = "500 Broken" if environ["PATH_INFO"] == "/broken" else "200 OK"
    start_response(status, [("Cache-Control", "max-age=600")])
    return [environ["HTTP_X_REQUEST_ID"].encode()]


def main() -> None:
    provider = TracerProvider(resource=Resource({"service.name": "shop"}))
    provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(f"{sys.argv[1]}/v1/traces")))
    traced = OpenTelemetryMiddleware(application, tracer_provider=provider)
    with make_server("127.0.0.1", 0, traced) as server:
        print(f"serving on http://127.0.0.1:{server.server_port}", file=sys.stderr, flush=True)
        server.serve_forever()


if __name__ == "__main__":
    main()
