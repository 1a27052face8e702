"""Creates and renames posts in real applications through one edge, and reads each through another.

It fails on a wrong 404, or if too few absent slugs were refused meanwhile. It also prints how much
longer a write takes than through an edge with no gate. Run it inside scripts/with-postgres.
"""

import argparse
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.client import HTTPConnection
from pathlib import Path

import psycopg

HERE = Path(__file__).parent
SERVERS = {
    "django": "gunicorn --threads 4 --keep-alive 600 --bind 127.0.0.1:{port} django_app",
    "fastapi": "uvicorn --no-access-log --timeout-keep-alive 600 --port {port} fastapi_app:app",
}
GATED = """
[ids.posts]
url = "http://127.0.0.1:{publisher}/sets/posts"
mode = "enforce"

[[site]]

[[site.route]]
path = "/api/posts/{{id}}"
origin = "http://127.0.0.1:{origin}"
ids = "posts"
id_pattern = "[a-z0-9-]+"

[[site.route]]
path = "/*"
origin = "http://127.0.0.1:{origin}"
"""
CLIENTS = 4
TIMED_PAIRS = 500
REFUSED_MIN = 0.995
PATIENCE = 60


def eventually(what, holds):
    deadline = time.monotonic() + PATIENCE
    while not holds():
        assert time.monotonic() < deadline, f"it never came about that {what}"
        time.sleep(0.01)


def start(stack, folder, program, arguments):
    """Runs a server on a free port until `stack` closes, and returns the port."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    log = stack.enter_context((folder / f"{port}.log").open("w"))
    command = [*program, *arguments.replace("{port}", str(port)).split()]
    server = stack.enter_context(subprocess.Popen(command, cwd=folder, stdout=log, stderr=log))
    stack.callback(server.terminate)

    def listens():
        assert server.poll() is None, Path(log.name).read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    eventually(f"{command} listens", listens)
    return port


class Client:
    def __init__(self, port):
        self.connection = HTTPConnection("127.0.0.1", port, timeout=PATIENCE)

    def ask(self, method, path, slug=None):
        body = slug and json.dumps({"slug": slug}).encode()
        self.connection.request(method, path, body, {"Content-Type": "application/json"})
        response = self.connection.getresponse()
        response.read()
        return response

    def write(self, method, path, slug):
        """Returns how long it took."""
        began = time.perf_counter()
        status = self.ask(method, path, slug).status
        assert status in (200, 201), f"{method} {path} gave {status}"
        return time.perf_counter() - began

    def is_refused(self, slug):
        return "id-filter" in self.ask("GET", f"/api/posts/{slug}/").getheader("Cache-Status")


def write_and_read(writing, reading, numbers):
    writer, reader, counts = Client(writing), Client(reading), Counter()
    for number in numbers:
        first, second = f"post-{number}", f"renamed-{number}"
        steps = [("POST", "/api/posts/", first), ("PATCH", f"/api/posts/{first}/", second)]
        for method, path, slug in steps:
            writer.write(method, path, slug)
            counts["writes"] += 1
            counts["wrong"] += reader.ask("GET", f"/api/posts/{slug}/").status != 200
            counts["refused"] += reader.is_refused(f"absent-{slug}")
    return counts


def time_writes(gated, plain):
    """The median milliseconds of a create through each edge, one at a time and in turns."""
    clients = [Client(gated), Client(plain)]
    pairs = [
        [
            client.write("POST", "/api/posts/", f"timed-{n}-{at}")
            for at, client in enumerate(clients)
        ]
        for n in range(TIMED_PAIRS)
    ]
    return [1000 * statistics.median(times) for times in zip(*pairs, strict=True)]


def time_outside_rows(database, reading):
    """The most seconds for which a row was refused that came by INSERT or by COPY."""
    reader, longest = Client(reading), 0
    for number in range(20):
        slug = f"outside-{number}"
        if number % 2:
            database.execute("INSERT INTO posts (slug) VALUES (%s)", [slug])
        else:
            with database.cursor().copy("COPY posts (slug) FROM STDIN") as copy:
                for other in [*(f"{slug}-{n}" for n in range(1000)), slug]:
                    copy.write_row([other])
        began = time.perf_counter()
        eventually("the row is served", lambda slug=slug: not reader.is_refused(slug))
        longest = max(longest, time.perf_counter() - began)
    return longest


def try_application(name, forestall, writes):
    with psycopg.connect(dbname="postgres", autocommit=True) as server:
        server.execute(f"CREATE DATABASE {name}")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        os.environ.update(PGDATABASE=name, XDG_STATE_HOME=str(folder))
        database = stack.enter_context(psycopg.connect(autocommit=True))
        database.execute("CREATE TABLE posts (id bigserial PRIMARY KEY, slug varchar(50) UNIQUE)")
        origin = start(stack, folder, [sys.executable, "-m"], SERVERS[name])
        publish = "ids publish posts --source postgres:// --table posts --column slug --key text"
        publisher = start(stack, folder, [forestall], publish + " --listen {port}")
        (folder / "gated.toml").write_text(GATED.format(publisher=publisher, origin=origin))
        serve = "serve --listen 127.0.0.1:{port} --admin off --disk 0 --workers 1 "
        writing, reading, plain = (
            start(stack, folder, [forestall], serve + flags)
            for flags in ["--config gated.toml"] * 2 + [f"--origin http://127.0.0.1:{origin}"]
        )
        eventually("the gate refuses", lambda: Client(reading).is_refused("none"))

        shares = [range(first, writes // 2, CLIENTS) for first in range(CLIENTS)]
        with ThreadPoolExecutor(CLIENTS) as pool:
            counts = sum(
                pool.map(lambda it: write_and_read(writing, reading, it), shares), Counter()
            )
        gated_ms, plain_ms = time_writes(writing, plain)
        outside = time_outside_rows(database, reading)
    refused = counts["refused"] / counts["writes"]
    print(
        f"| {name} | {counts['writes']} | {counts['wrong']} | {refused:.2%} "
        f"| {gated_ms:.1f} | {plain_ms:.1f} | {1000 * outside:.0f} |",
        flush=True,
    )
    return counts["wrong"] == 0 and refused >= REFUSED_MIN


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("forestall", type=lambda path: str(Path(path).resolve()))
    parser.add_argument("--writes", type=int, default=50_000, help="for each application")
    options = parser.parse_args()
    os.environ.update(
        PGHOST="127.0.0.1",
        PGPORT=os.environ["TEST_POSTGRES_PORT"],
        PGUSER="postgres",
        PGPASSWORD=os.environ["TEST_POSTGRES_PASSWORD"],
        PYTHONPATH=str(HERE.resolve()),
        PYTHONDONTWRITEBYTECODE="1",
    )
    print(
        "| Application | Writes | Wrong 404s | Refused | Write, ms | With no gate | Other row, ms |"
    )
    print("|---|--:|--:|--:|--:|--:|--:|")
    outcomes = [try_application(name, options.forestall, options.writes) for name in SERVERS]
    sys.exit(not all(outcomes))


if __name__ == "__main__":
    main()
