"""Tells publishers of ids that are about to exist."""

import secrets
import ssl
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Self

import httpx

from ._endpoint import LIMITS, Endpoint, append, check_status, describe
from ._errors import PublisherError
from ._keys import Key, to_bytes
from ._wire import MESSAGE_BYTES_MAX, is_word, read_message, write_message

_ID_BYTES_MAX = 4096
# Ids of this many bytes fit in a message, even if JSON spends six on each.
_BATCH_BYTES = 128 << 10


def new_ticket() -> str:
    """A name for one write, from its announce until its outcome is certain."""
    return secrets.token_hex(16)


class IdWriter:
    """Announces ids to every publisher of one set.

    Threads may share it. Its calls block, are safe to repeat, and raise PublisherError if any
    publisher failed.
    """

    def __init__(
        self,
        urls: str | Iterable[str],
        *,
        token: str | None = None,
        timeout: float = 10.0,
        ssl_context: ssl.SSLContext | None = None,
    ) -> None:
        """`urls` has the set's URL at each publisher. `timeout`, in seconds, must exceed a lease."""
        endpoints = [Endpoint(url, token) for url in ([urls] if isinstance(urls, str) else urls)]
        if not endpoints:
            raise ValueError("a writer needs the URL of a set")
        if not timeout > 0:
            raise ValueError(f"a timeout is a number of seconds above 0, not {timeout!r}")
        self._publishers = [_Publisher(endpoint, timeout, ssl_context) for endpoint in endpoints]

    def announce(self, ticket: str, ids: Iterable[Key]) -> None:
        """Announces ids whose rows are not committed yet.

        If this fails in `strict` mode, do not commit them. Call `done` in either case.
        """
        self._announce(_check_ticket(ticket), ids, committed=False)

    def announce_committed(self, ids: Iterable[Key]) -> None:
        """Announces ids whose rows are committed already, and so need no ticket."""
        self._announce(new_ticket(), ids, committed=True)

    def done(self, tickets: str | Iterable[str]) -> None:
        """Closes tickets whose writes have certainly been committed, or certainly never will be.

        When in doubt, leave a ticket open: that costs one false positive for each of its ids.
        """
        names = [tickets] if isinstance(tickets, str) else tickets
        for batch in _batches(map(_check_ticket, names)):
            self._post_to_all("done", write_message(tickets=batch), len(batch))

    def sync(self) -> None:
        """Waits until no registered reader calls a row absent that was committed before this call.

        That holds for a set that follows or watches its source. Any other answers at once, and its
        new ids must be announced.
        """
        self._post_to_all("sync", write_message(), 1)

    def close(self) -> None:
        """Closes the connections."""
        for publisher in self._publishers:
            publisher.transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _announce(self, ticket: str, ids: Iterable[Key], *, committed: bool) -> None:
        if isinstance(ids, str | bytes):
            raise TypeError("give a list of ids, not one string")
        for batch in _batches(map(_check_id, ids)):
            message = write_message(ticket=ticket, ids=batch, committed=committed)
            self._post_to_all("announce", message, len(batch))

    def _post_to_all(self, route: str, message: bytes, count: int) -> None:
        """One publisher's failure does not keep the message from the others."""
        first, *others = self._publishers
        with ThreadPoolExecutor(len(self._publishers)) as pool:
            posts = [pool.submit(other.post, route, message, count) for other in others]
            first.post(route, message, count)
        for post in posts:
            post.result()


class _Publisher:
    def __init__(self, endpoint: Endpoint, timeout: float, trust: ssl.SSLContext | None) -> None:
        self.transport = httpx.HTTPTransport(verify=endpoint.trust(trust), limits=LIMITS)
        self._endpoint = endpoint
        self._timeout = timeout

    def post(self, route: str, message: bytes, count: int) -> None:
        deadline = time.monotonic() + self._timeout
        try:
            try:
                receipt = self._exchange(route, message, deadline)
            except (httpx.NetworkError, httpx.RemoteProtocolError):
                # The publisher may just have closed a connection that was kept.
                receipt = self._exchange(route, message, deadline)
            if read_message(receipt).get("accepted") != count:
                raise PublisherError("what answers is not a publisher")
        except (httpx.HTTPError, PublisherError, TimeoutError) as error:
            status = error.status if isinstance(error, PublisherError) else None
            raise PublisherError(f"{self._endpoint.url}: {describe(error)}", status) from error

    def _exchange(self, route: str, message: bytes, deadline: float) -> bytearray:
        request, body = self._endpoint.request(route, _time_left(deadline), message), bytearray()
        with closing(self.transport.handle_request(request)) as response:
            for chunk in response.iter_raw():
                append(body, chunk, MESSAGE_BYTES_MAX)
                _time_left(deadline)
        check_status(response, body)
        return body


def _time_left(deadline: float) -> float:
    if (left := deadline - time.monotonic()) <= 0:
        raise TimeoutError
    return left


def _check_ticket(ticket: str) -> str:
    if not is_word(ticket):
        raise ValueError(f"{ticket!r:.80} is not a ticket; make one with new_ticket()")
    return ticket


def _check_id(id: Key) -> str:
    spelled = to_bytes(id)
    if spelled is None or len(spelled) > _ID_BYTES_MAX:
        raise ValueError(f"an id is at most {_ID_BYTES_MAX} bytes of UTF-8, unlike {id!r:.80}")
    return spelled.decode()


def _batches(items: Iterable[str]) -> list[list[str]]:
    """A list, so that a bad item is met before anything is sent."""
    batches: list[list[str]] = []
    room = 0
    for item in items:
        size = len(item.encode()) + 1
        if size > room:
            batches.append([])
            room = _BATCH_BYTES
        batches[-1].append(item)
        room -= size
    return batches
