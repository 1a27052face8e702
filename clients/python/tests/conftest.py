"""A real publisher, and a server that answers as a test tells it to."""

import os
import re
import socket
import ssl
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

PATIENCE = 120
TOKEN = "writer-token-for-the-tests"


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@dataclass
class Publisher:
    url: str
    folder: Path
    process: subprocess.Popen[bytes]

    def insert(self, id: int) -> None:
        with (self.folder / "ids.txt").open("a") as rows:
            rows.write(f"{id}\n")


Publish = Callable[..., Publisher]


@pytest.fixture
def publish(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Publish]:
    def start(
        ids: str = "1 2 3",
        key: str = "int",
        lease: str | None = "30s",
        flags: str = "",
        **environment: str,
    ) -> Publisher:
        folder = tmp_path_factory.mktemp("publisher")
        (folder / "ids.txt").write_text(ids.replace(" ", "\n") + "\n")
        command = [os.environ["FORESTALL"], "ids", "publish", "products", "--source", "ids.txt"]
        command += ["--key", key, "--listen", "127.0.0.1:0", "--state-dir", "state", *flags.split()]
        if lease:
            command += ["--lease", lease]
        log, environment = folder / "log", os.environ | {"FORESTALL_TOKEN": TOKEN} | environment
        with log.open("w") as output:
            process = subprocess.Popen(command, cwd=folder, stderr=output, env=environment)
        running.enter_context(process)
        running.callback(process.kill)
        address = re.compile(r" on (http://[\d.:]+).*\n")
        wait_until(lambda: address.search(log.read_text()) or process.poll() is not None)
        found = address.search(log.read_text())
        assert found, log.read_text()
        return Publisher(f"{found[1]}/sets/products", folder, process)

    with ExitStack() as running:
        yield start


@dataclass
class Stub:
    origin: str = ""
    tls: ssl.SSLContext | None = None
    status: int = 200
    body: bytes = b""
    requests: list[tuple[str, bytes]] = field(default_factory=list)
    may_answer: threading.Event = field(default_factory=threading.Event)

    @property
    def url(self) -> str:
        return f"{self.origin}/sets/products"


@pytest.fixture
def stub() -> Iterator[Stub]:
    made = Stub()
    made.may_answer.set()

    class Handler(BaseHTTPRequestHandler):
        def answer(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            made.requests.append((self.path, body))
            made.may_answer.wait()
            with suppress(OSError):
                self.send_response_only(made.status)
                self.end_headers()
                self.wfile.write(made.body)

        do_GET = do_POST = answer

    class Server(ThreadingHTTPServer):
        def get_request(self) -> tuple[socket.socket, object]:
            plain, address = super().get_request()
            return made.tls.wrap_socket(plain, server_side=True) if made.tls else plain, address

    with Server(("127.0.0.1", 0), Handler) as server:
        made.origin = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield made
        made.may_answer.set()
        server.shutdown()
