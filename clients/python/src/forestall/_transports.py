"""httpx transports that answer for absent ids without sending the request."""

import re
from contextlib import AbstractContextManager, nullcontext

import httpx

from ._endpoint import parse_url
from ._reader import Answer, IdReader

_NOT_FOUND = (
    b'{"error":"not found","why":"the id filter does not hold this id, so no request was sent"}'
)
_NOT_FOUND_HEADERS = {
    "Content-Type": "application/json",
    "Content-Length": str(len(_NOT_FOUND)),
    "Cache-Control": "no-store",
    "Cache-Status": "forestall-client; detail=id-filter",
}


class IdFilterTransport(httpx.BaseTransport):
    """Answers a GET or HEAD for an absent id with a local 404, and sends every other request."""

    def __init__(
        self,
        reader: IdReader,
        template: str,
        *,
        id_pattern: str | re.Pattern[str] | None = None,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        """`template` is the API's URL for an id, such as `https://shop.example/products/{id}`.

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
        parts = url.raw_path.split(b"%7Bid%7D") if url else []
        if url is None or len(parts) != 2 or url.path.count("{") != 1:
            raise ValueError(
                "a template looks like https://shop.example/products/{id}, "
                "with one {id} in its path, and no user, query or fragment"
            )
        self._reader = reader
        self._origin = _origin(url)
        # The API may read an id with an escape or a parameter in another way than we would.
        self._path = re.compile(b"([^/%;]+)".join(map(re.escape, parts)))
        self._id_pattern = None if id_pattern is None else re.compile(id_pattern)

    def skips(self, request: httpx.Request) -> bool:
        url, headers = request.url, request.headers
        if request.method not in ("GET", "HEAD") or _origin(url) != self._origin:
            return False
        has_body = headers.get("Content-Length", "0") != "0" or "Transfer-Encoding" in headers
        if has_body or headers.get("Host") != url.netloc.decode():
            return False
        found = self._path.fullmatch(url.raw_path.partition(b"?")[0])
        if found is None or self._reader._may_lack_own_write():
            return False
        id, pattern = found[1].decode(), self._id_pattern
        if pattern and not pattern.fullmatch(id):
            return False
        return self._reader._check(id, may_be_text=pattern is not None) is Answer.ABSENT

    def sending(self, request: httpx.Request) -> AbstractContextManager[None]:
        is_safe = request.method in ("GET", "HEAD", "OPTIONS")
        if is_safe or _origin(request.url) != self._origin:
            return nullcontext()
        return self._reader._writing()


def _origin(url: httpx.URL) -> tuple[bytes, bytes]:
    return url.raw_scheme, url.netloc


def _not_found(request: httpx.Request) -> httpx.Response:
    body = b"" if request.method == "HEAD" else _NOT_FOUND
    return httpx.Response(404, headers=_NOT_FOUND_HEADERS, stream=httpx.ByteStream(body))
