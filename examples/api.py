"""A small API on SQLite. It knows nothing of filters.

    python3 examples/api.py [PORT]

GET /api/products/ID reads one of 100,000 products, and POST /api/products makes another. GET
/requests says how many reads it has served. The database is shop.db, in the current folder.
"""

import json
import sqlite3
import sys
import threading
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PRODUCTS = 100_000


class Api(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    database: sqlite3.Connection
    lock = threading.Lock()
    reads = 0

    def do_GET(self) -> None:
        if self.path == "/requests":
            self.answer(HTTPStatus.OK, Api.reads, {"Cache-Control": "no-store"})
            return
        key = self.path.removeprefix("/api/products/")
        with self.lock:
            Api.reads += 1
            row = self.database.execute("SELECT id FROM products WHERE id = ?", [key]).fetchone()
        if row:
            caching = {"Cache-Control": "max-age=600", "Cache-Tag": f"product-{row[0]}"}
            self.answer(HTTPStatus.OK, {"id": row[0]}, caching)
        else:
            self.answer(HTTPStatus.NOT_FOUND, {"error": "no such product"}, {})

    do_HEAD = do_GET

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with self.lock, self.database:
            key = self.database.execute("INSERT INTO products DEFAULT VALUES").lastrowid
        self.answer(HTTPStatus.CREATED, {"id": key}, {"Location": f"/api/products/{key}"})

    def answer(self, status: HTTPStatus, value: object, headers: dict[str, str]) -> None:
        body = json.dumps(value).encode()
        self.send_response_only(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        for name, text in headers.items():
            self.send_header(name, text)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)


def main() -> None:
    Api.database = sqlite3.connect("shop.db", check_same_thread=False)
    Api.database.execute("PRAGMA journal_mode = WAL")
    with Api.database:
        Api.database.execute("CREATE TABLE IF NOT EXISTS products (id INTEGER PRIMARY KEY)")
        rows = ([key] for key in range(1, PRODUCTS + 1))
        Api.database.executemany("INSERT OR IGNORE INTO products VALUES (?)", rows)
    port = int(sys.argv[1]) if len(sys.argv) > 1 else 3000
    server = ThreadingHTTPServer(("127.0.0.1", port), Api)
    print(f"api: serving on http://127.0.0.1:{server.server_port}", file=sys.stderr, flush=True)
    with suppress(KeyboardInterrupt):
        server.serve_forever()


if __name__ == "__main__":
    main()
