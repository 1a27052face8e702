"""An origin and a name server, on the loopback of the tests' own network namespace."""

import socket
import ssl
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from socketserver import BaseRequestHandler, BaseServer, UDPServer
from typing import ClassVar

ORIGIN_NAME = b"\x03app\x07default\x03svc\x07cluster\x05local\x00"
TYPE_A = b"\x00\x01"
NO_SUCH_NAME = 3


class Origin(BaseHTTPRequestHandler):
    """Answers with the request's path, which may be cached."""

    protocol_version = "HTTP/1.1"
    authorizations: ClassVar[set[str]] = set()

    def do_GET(self) -> None:
        Origin.authorizations.add(self.headers.get("Authorization", ""))
        self.send_response(404 if self.path.startswith("/sets/") else 200)
        self.send_header("Cache-Control", "max-age=600")
        self.send_header("Content-Length", str(len(self.path)))
        self.end_headers()
        self.wfile.write(self.path.encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


class NameServer(BaseRequestHandler):
    """Knows the Service `app` alone, at 127.0.0.1."""

    def handle(self) -> None:
        query, sender = self.request
        name = query[12 : query.index(0, 12) + 1]
        question = query[12 : 12 + len(name) + 4]
        is_known = name == ORIGIN_NAME
        answer = b""
        if is_known and question[-4:-2] == TYPE_A:
            answer = struct.pack(">HHHIH", 0xC00C, 1, 1, 30, 4) + socket.inet_aton("127.0.0.1")
        flags = 0x8180 if is_known else 0x8180 | NO_SUCH_NAME
        head = query[:2] + struct.pack(">5H", flags, 1, bool(answer), 0, 0)
        sender.sendto(head + question + answer, self.client_address)


def origin(port: int, certificates: Path | None = None) -> BaseServer:
    server = ThreadingHTTPServer(("127.0.0.1", port), Origin)
    if certificates:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(certificates / "server.pem", certificates / "server.key")
        server.socket = tls.wrap_socket(server.socket, server_side=True)
    return server


def name_server() -> BaseServer:
    return UDPServer(("127.0.0.1", 53), NameServer)


@contextmanager
def running(server: BaseServer) -> Iterator[None]:
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with server:
        try:
            yield
        finally:
            server.shutdown()
