"""One client's link to the publisher, which delays, drops and damages what passes.

Faults are dealt from shuffled decks, so a link meets every kind within a bounded number of requests.
"""

import asyncio
import itertools
import random
import re
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace

from publisher import LEASE, Publisher

_ANYWHERE = ["delay", "lose request", "lose reply", "cut", "shorten", "flip", "503", "web page"]
FAULTS = {
    "feed": [*_ANYWHERE, "delay", "redirect", "partition", "repeat", "change additions"],
    "snapshots": ["delay", "delay", "cut", "flip", "old snapshot"],
    "announce": _ANYWHERE,
}
_CLEAN_BETWEEN = {"feed": (2, 6), "snapshots": (1, 2), "announce": (1, 3)}
_FORWARDED = rb"(?im)^(?:authorization|content-type|content-length|accept-encoding):.*\n"
_RETURNED = rb"(?im)^(?:content-type|content-encoding):.*\n"


@dataclass(frozen=True)
class Response:
    status: int
    body: bytes
    headers: bytes = b""
    missing_bytes: int = 0

    def to_bytes(self) -> bytes:
        length = len(self.body) + self.missing_bytes
        head = b"HTTP/1.1 %d -\r\n%bContent-Length: %d\r\n\r\n"
        return head % (self.status, self.headers, length) + self.body


class Link:
    def __init__(self, publisher: Publisher, seed: str, *, hangs_once: bool) -> None:
        self.dealt: Counter[tuple[str, str]] = Counter()
        self.followed_redirect = False
        self._publisher = publisher
        self._rng = random.Random(seed)
        self._decks = {route: _deal(route, random.Random(seed + route)) for route in FAULTS}
        if hangs_once:
            early = list(itertools.islice(self._decks["feed"], self._rng.randrange(10, 40)))
            self._decks["feed"] = itertools.chain(early, ["hang"], self._decks["feed"])
        self._old_snapshot: Response | None = None
        # What every poll gets until a time: one reply again and again, or nothing.
        self._stuck: tuple[float, Response | None] = (0.0, None)
        self._changes_until = 0.0
        self._awaits_idle_claim = False
        self._connections: set[asyncio.Task[None]] = set()

    async def open(self) -> str:
        """Returns the set's URL through this link."""
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        return f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}/sets/rows"

    def close(self) -> None:
        self._server.close()
        for connection in self._connections:
            connection.cancel()

    def has_dealt_all(self, route: str) -> bool:
        return all(self.dealt[route, fault] for fault in FAULTS[route])

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connection = asyncio.create_task(self._serve(reader, writer))
        self._connections.add(connection)
        connection.add_done_callback(self._connections.discard)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, EOFError):
            while response := await self._answer(reader):
                writer.write(response.to_bytes())
                await writer.drain()
                if response.missing_bytes:
                    break

    async def _answer(self, client: asyncio.StreamReader) -> Response | None:
        """Reads one request. None closes the connection without a word."""
        head = await client.readuntil(b"\r\n\r\n")
        length = re.search(rb"(?im)^content-length: *(\d+)", head)
        method, target, _ = head.split(b" ", 2)
        # In HTTP/1.0, the publisher's answer is not chunked, and ends with the connection.
        request = b"%b %b HTTP/1.0\r\n%b\r\n" % (method, target, _headers(_FORWARDED, head))
        request += await client.readexactly(int(length[1]) if length else 0)
        route = re.split("[/?]", target.decode().removeprefix("/sets/rows/"))[0]
        self.followed_redirect |= route == "redirected"
        if route == "feed" and time.monotonic() < self._stuck[0]:
            await asyncio.sleep(LEASE / 10)
            return self._stuck[1]
        if route not in FAULTS or self._publisher.port is None:
            return await self._forward(request)
        if route == "feed" and time.monotonic() < self._changes_until:
            response = await self._forward(request)
            return response and replace(response, body=_change_additions(response.body))
        is_pending = route == "feed" and self._awaits_idle_claim
        fault = "repeat" if is_pending else next(self._decks[route])
        if fault == "hang":
            await client.read()  # Until the client gives up.
            response = None
        else:
            response = await self._spoil(fault, route, request)
        if route != "feed" or not self._awaits_idle_claim:
            self.dealt[route, fault] += 1
        return response

    async def _spoil(self, fault: str, route: str, request: bytes) -> Response | None:
        match fault:
            case "lose request":
                return None
            case "partition":
                self._stick(2 * LEASE, None)
                return None
            case "503":
                return Response(503, b"try again\n")
            case "web page":
                return Response(200, b"<h1>Sign in to this network</h1>")
            case "redirect":
                return Response(307, b"", b"Location: /sets/rows/redirected\r\n")
        response = await self._forward(request)
        if response is None or response.status != 200 or fault == "lose reply":
            return None if fault == "lose reply" else response
        body, at = response.body, self._rng.randrange(len(response.body))
        match fault:
            case "delay":
                await asyncio.sleep(self._rng.uniform(0.5, 3) * LEASE)
                if route == "feed":  # Or the next reply would mend a wrong belief at once.
                    self._stick(LEASE / 4, None)
            case "cut":
                return replace(response, body=body[:at], missing_bytes=len(body) - at)
            case "shorten":
                return replace(response, body=body[:at])
            case "flip":
                flipped = bytes([body[at] ^ 1 << self._rng.randrange(8)])
                return replace(response, body=body[:at] + flipped + body[at + 1 :])
            case "old snapshot":
                return self._old_snapshot or response
            case "repeat":
                self._awaits_idle_claim = not re.search(rb'"added":"","valid_ms":[1-9]', body)
                if not self._awaits_idle_claim:
                    self._stick(3 * LEASE, response)
            case "change additions":
                self._changes_until = time.monotonic() + 3 * LEASE
        if route == "snapshots":
            self._old_snapshot = response
        return response

    def _stick(self, seconds: float, response: Response | None) -> None:
        self._stuck = (time.monotonic() + seconds, response)

    async def _forward(self, request: bytes) -> Response | None:
        if self._publisher.port is None:
            return None
        reader, writer = await asyncio.open_connection("127.0.0.1", self._publisher.port)
        with closing(writer):
            writer.write(request)
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.read()
        return Response(int(head.split()[1]), body, _headers(_RETURNED, head)) if body else None


def _deal(route: str, rng: random.Random) -> Iterator[str]:
    while True:
        for fault in rng.sample(FAULTS[route], len(FAULTS[route])):
            yield from ["none"] * rng.randint(*_CLEAN_BETWEEN[route])
            yield fault


def _headers(pattern: bytes, head: bytes) -> bytes:
    return b"".join(re.findall(pattern, head))


def _change_additions(body: bytes) -> bytes:
    """The reply keeps its form, so only its checksum shows the damage."""
    return re.sub(rb'(?<="added":")[0-9a-f]+', lambda digits: digits[0][::-1], body)
