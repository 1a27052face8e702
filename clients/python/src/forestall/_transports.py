"""httpx transports that answer for absent ids without sending the request."""

import re
from contextlib import AbstractContextManager, nullcontext
from urllib.parse import unquote

import httpx

from ._endpoint import parse_url
from ._reader import IdReader

_NOT_FOUND = (
    b'{"error":"not found","why":"the id filter does not hold this id, so no request was sent"}'
)
_NOT_FOUND_HEADERS = {
    "Content-Type": "application/json",
    "Content-Length": str(len(_NOT_FOUND)),
    "Cache-Control": "no-store",
    "Cache-Status": "forestall-client; detail=id-filter",
}
# The API may read an escape, a parameter or a backslash in another way than we would.
# httpx has resolved dot segments before a transport sees them.
_PLAIN_SEGMENT = rb"[^/%;\\]+"
_ID = b"%7Bid%7D"
_is_placeholder = re.compile(rb"%7B[\w-]+%7D").fullmatch


class IdFilterTransport(httpx.BaseTransport):
    """Answers a GET or HEAD for an absent id with a local 404, and sends every other request.

    So that a program reads its own writes, nothing is skipped while an unsafe request to the API's
    origin is under way through any of the reader's transports, nor afterwards until the reader
    must know of its rows: a lease, or the set's staleness bound if that is longer.
    """

    def __init__(
        self,
        reader: IdReader,
        template: str,
        *,
        id_pattern: str | re.Pattern[str] | None = None,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        """`template` is the API's URL for an id, such as `https://shop.example/products/{id}`.

        Any other `{name}` in its path matches one segment.

        Only ids that match all of `id_pattern` are skipped, and with `text` keys none is without
        it. `transport` sends the rest, and is closed with this one. The reader is not.
        """
        self._gate = _Gate(reader, template, id_pattern)
        self._transport = transport or httpx.HTTPTransport()

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        if self._gate.skips(request):
            return _not_found(request)
        with self._gate.sending(request):
            return self._transport.handle_request(request)

    def close(self) -> None:
        self._transport.close()


class AsyncIdFilterTransport(httpx.AsyncBaseTransport):
    """IdFilterTransport, for an `httpx.AsyncClient`."""

    def __init__(
        self,
        reader: IdReader,
        template: str,
        *,
        id_pattern: str | re.Pattern[str] | None = None,
        transport: httpx.AsyncBaseTransport | None = None,
    ) -> None:
        self._gate = _Gate(reader, template, id_pattern)
        self._transport = transport or httpx.AsyncHTTPTransport()

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        if self._gate.skips(request):
            return _not_found(request)
        with self._gate.sending(request):
            return await self._transport.handle_async_request(request)

    async def aclose(self) -> None:
        await self._transport.aclose()


class _Gate:
    def __init__(
        self, reader: IdReader, template: str, id_pattern: str | re.Pattern[str] | None
    ) -> None:
        url = parse_url(template)
        path = _compile_path(url.raw_path) if url else None
        if url is None or path is None or "{" in unquote(url.host):
            raise ValueError(
                "a template looks like https://shop.example/users/{user}/orders/{id}, with one "
                "{id} in its path, any other {name} as a whole segment, and no user, query or "
                "fragment"
            )
        self._reader = reader
        self._origin = _origin(url)
        self._path = path
        self._id_pattern = None if id_pattern is None else re.compile(id_pattern)

    def skips(self, request: httpx.Request) -> bool:
        url, headers = request.url, request.headers
        if request.method not in ("GET", "HEAD") or _origin(url) != self._origin:
            return False
        has_body = headers.get("Content-Length", "0") != "0" or "Transfer-Encoding" in headers
        if has_body or headers.get("Host") != url.netloc.decode():
            return False
        found = self._path.fullmatch(url.raw_path.partition(b"?")[0])
        if found is None:
            return False
        id, pattern = found[1].decode(), self._id_pattern
        if pattern and not pattern.fullmatch(id):
            return False
        return self._reader._skips(id, may_be_text=pattern is not None)

    def sending(self, request: httpx.Request) -> AbstractContextManager[None]:
        is_safe = request.method in ("GET", "HEAD", "OPTIONS")
        if is_safe or _origin(request.url) != self._origin:
            return nullcontext()
        return self._reader._writing()


def _compile_path(template: bytes) -> re.Pattern[bytes] | None:
    """A pattern whose one group is the id. None if the template is not sound."""
    if template.count(_ID) != 1:
        return None
    patterns = []
    for segment in template.split(b"/"):
        if segment != _ID and _is_placeholder(segment):
            patterns.append(_PLAIN_SEGMENT)
            continue
        literals = segment.split(_ID)
        if any(b"%7B" in literal for literal in literals):
            return None
        patterns.append((b"(%b)" % _PLAIN_SEGMENT).join(map(re.escape, literals)))
    return re.compile(b"/".join(patterns))


def _origin(url: httpx.URL) -> tuple[bytes, bytes]:
    return url.raw_scheme, url.netloc


def _not_found(request: httpx.Request) -> httpx.Response:
    body = b"" if request.method == "HEAD" else _NOT_FOUND
    return httpx.Response(404, headers=_NOT_FOUND_HEADERS, stream=httpx.ByteStream(body))
