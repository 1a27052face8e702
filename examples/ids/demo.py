"""Starts a small API on SQLite, a publisher and an edge, and shows the requests that are saved."""

import argparse
import os
import re
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path

HERE = Path(__file__).resolve().parent
REQUESTS = 3_000
PATIENCE_SECONDS = 60
PUBLISH = "ids publish products --source sqlite://shop.db --table products --column id --key int"
SERVE = "serve --config edge.toml --admin off --disk 0"


@contextmanager
def server(folder: Path, name: str, command: list[str]) -> Iterator[str]:
    """Runs a server for as long as the context lasts, and gives its address."""
    log = folder / f"{name}.log"
    with log.open("w") as output, subprocess.Popen(command, cwd=folder, stderr=output) as process:
        try:
            while not (found := re.search(r" on http://([\d.:]+).*\n", log.read_text())):
                if process.poll() is not None:
                    sys.exit(f"the {name} did not start:\n{log.read_text()}")
                time.sleep(0.02)
            print(f"{name:>9}: http://{found[1]}")
            yield found[1]
        finally:
            process.terminate()


def ask(connection: HTTPConnection, path: str, method: str = "GET") -> tuple[int, str, str]:
    """Returns the status, the headers and the body."""
    connection.request(method, path)
    response = connection.getresponse()
    return response.status, str(response.headers), response.read().decode()


def show(api: HTTPConnection, edge: HTTPConnection) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not any("id-filter" in ask(edge, f"/api/products/{-n}")[1] for n in range(3)):
        if time.monotonic() > deadline:
            sys.exit("the edge got no filter")
        time.sleep(0.05)

    # One id in a thousand exists.
    keys = [n + 1 if n % 1000 == 0 else 1_000_000 + n for n in range(REQUESTS)]
    print(f"\nAsking for {REQUESTS:,} products, of which {REQUESTS // 1000} exist.\n")
    answers = []
    for name, connection in [("Straight to the API", api), ("Through the edge", edge)]:
        # It opens again by itself. The server may have closed it while it was idle.
        connection.close()
        before = int(ask(api, "/requests")[2])
        answers.append([ask(connection, f"/api/products/{key}")[::2] for key in keys])
        reached = int(ask(api, "/requests")[2]) - before
        print(f"{name:>19}: {reached:>6,} reached the API")
    if answers[0] != answers[1]:
        sys.exit("the edge changed an answer")
    print(f"\nThe edge saved {1 - reached / REQUESTS:.1%} of the requests, and changed no answer.")

    path = re.findall(r"/api/products/\d+", ask(edge, "/api/products", "POST")[1])[0]
    status = ask(edge, path)[0]
    print(f"A new product, {path}, is read back at once: {status}.")
    if status != 200:
        sys.exit("the edge refused a product that exists")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("forestall", type=Path, help="the binary")
    parser.add_argument("--stay", action="store_true", help="keep the servers up until Ctrl-C")
    arguments = parser.parse_args()
    forestall = str(arguments.forestall.resolve())
    os.environ["FORESTALL_TOKEN"] = secrets.token_hex()

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        start = [sys.executable, str(HERE.parent / "api.py"), "0"]
        api = stack.enter_context(server(folder, "API", start))
        publish = [forestall, *PUBLISH.split(), "--listen", "0", "--state-dir", "state"]
        publisher = stack.enter_context(server(folder, "publisher", publish))

        settings = (HERE / "edge.toml").read_text()
        settings = settings.replace("127.0.0.1:7070/", f"{publisher}/")
        (folder / "edge.toml").write_text(settings.replace('127.0.0.1:3000"', f'{api}"'))
        serve = [forestall, *SERVE.split(), "--listen", "0"]
        edge = stack.enter_context(server(folder, "edge", serve))

        show(HTTPConnection(api), HTTPConnection(edge))
        if arguments.stay:
            print(f"\nTry: curl -i http://{edge}/api/products/123456789", flush=True)
            with suppress(KeyboardInterrupt):
                while True:
                    time.sleep(3600)


if __name__ == "__main__":
    main()
