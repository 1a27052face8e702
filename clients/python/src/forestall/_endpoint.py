"""Requests to one set's URL.

They go straight to an httpx transport, which follows no redirect and does not log each poll.
"""

import re
import ssl

import httpx

from ._errors import PublisherError, printable
from ._wire import is_word

# Shorter than the publisher's patience with a quiet connection.
LIMITS = httpx.Limits(keepalive_expiry=20)

_is_token = re.compile(r"[!-~]+").fullmatch


class Endpoint:
    def __init__(self, url: str, token: str | None) -> None:
        self.url = _check_url(url)
        self._headers = {}
        if token is not None:
            if not _is_token(token.strip()):
                raise ValueError("a token must be one word of printable ASCII")
            self._headers["Authorization"] = f"Bearer {token.strip()}"

    def trust(self, context: ssl.SSLContext | None) -> ssl.SSLContext:
        """Loading the system's authorities takes a while, so plain HTTP goes without."""
        if context:
            return context
        if self.url.startswith("https"):
            return ssl.create_default_context()
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)

    def request(self, route: str, patience: float, message: bytes | None = None) -> httpx.Request:
        """`patience` bounds each wait on the socket."""
        kind = {"Content-Type": "application/json"} if message else {}
        return httpx.Request(
            "POST" if message else "GET",
            f"{self.url}/{route}",
            headers=self._headers | kind,
            content=message,
            extensions={"timeout": httpx.Timeout(patience).as_dict()},
        )


def append(body: bytearray, chunk: bytes, bytes_max: int) -> None:
    if len(body) + len(chunk) > bytes_max:
        raise PublisherError("the answer is too long to be a publisher's")
    body += chunk


def check_status(response: httpx.Response, body: bytearray) -> None:
    if (status := response.status_code) != httpx.codes.OK:
        why = printable(body.decode(errors="replace"))
        raise PublisherError(f"refused with {status}: {why}", status)


def describe(error: Exception) -> str:
    if isinstance(error, TimeoutError | httpx.TimeoutException):
        return "no answer came in time"
    if isinstance(error, httpx.ConnectError):
        return f"cannot connect: {printable(str(error))}"
    return printable(str(error)) or type(error).__name__


def parse_url(text: str) -> httpx.URL | None:
    """An HTTP URL with no user, query or fragment."""
    try:
        url = httpx.URL(text.strip())
    except httpx.InvalidURL:
        return None
    is_http = url.scheme in ("http", "https") and url.host and 0 <= (url.port or 0) < 1 << 16
    return url if is_http and not url.userinfo and not re.search("[?#]", text) else None


def _check_url(text: str) -> str:
    url = parse_url(text.strip().rstrip("/"))
    if url is None or "/sets/" not in url.path or not is_word(url.path.rpartition("/sets/")[2]):
        # It is not quoted, since it may hold a password.
        raise ValueError(
            "a set's URL looks like http://127.0.0.1:7070/sets/products, "
            "with no user, query or fragment"
        )
    return str(url)
