"""A small API on SQLite. It knows nothing of filters.

GET /api/products/ID reads a product, POST /api/products makes one, and GET /requests says how many
reads it has served.
"""

import json
import sqlite3
import sys
import threading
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
            self.answer(HTTPStatus.OK, Api.reads)
            return
        key = self.path.removeprefix("/api/products/")
        with self.lock:
            Api.reads += 1
            row = self.database.execute("SELECT id FROM products WHERE id = ?", [key]).fetchone()
        if row:
            self.answer(HTTPStatus.OK, {"id": row[0]})
        else:
            self.answer(HTTPStatus.NOT_FOUND, {"error": "no such product"})

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with self.lock, self.database:
            key = self.database.execute("INSERT INTO products DEFAULT VALUES").lastrowid
        self.answer(HTTPStatus.CREATED, {"id": key}, f"/api/products/{key}")

    def answer(self, status: HTTPStatus, value: object, location: str | None = None) -> None:
        body = json.dumps(value).encode()
        self.send_response_only(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        if location:
            self.send_header("Location", location)
        self.end_headers()
        self.wfile.write(body)


def main() -> None:
    Api.database = sqlite3.connect("shop.db", check_same_thread=False)
    Api.database.execute("PRAGMA journal_mode = WAL")
    with Api.database:
        Api.database.execute("CREATE TABLE products (id INTEGER PRIMARY KEY)")
        rows = ([key] for key in range(1, PRODUCTS + 1))
        Api.database.executemany("INSERT INTO products VALUES (?)", rows)
    server = ThreadingHTTPServer(("127.0.0.1", 0), Api)
    print(f"api: serving on http://127.0.0.1:{server.server_port}", file=sys.stderr, flush=True)
    server.serve_forever()


if __name__ == "__main__":
    main()
