"""The reader's thread: it carries the follower's polls and downloads over HTTP.

It runs an event loop of its own, so that closing can cut a long poll short.
"""

import asyncio
import logging
import random
import secrets
import ssl
import threading
from concurrent.futures import Future
from contextlib import aclosing, suppress

import httpx

from . import _clock
from ._endpoint import LIMITS, Endpoint, append, check_status, describe
from ._follower import Follower, open_snapshot
from ._fork import fork_safe_loop
from ._wire import MESSAGE_BYTES_MAX, Offer, Poll, write_message

_POLL_PATIENCE = 5.0
_DOWNLOAD_PATIENCE = 30.0
_LEAVE_PATIENCE = 0.25
_PAUSE_MIN = 0.025
_POLL_PAUSE_MAX = 1.0
_DOWNLOAD_PAUSE_MAX = 30.0
# Filters have at most 2^36 bits, at six to a byte.
_SNAPSHOT_BYTES_MAX = 12 << 30

_log = logging.getLogger("forestall")


class Refresh:
    def __init__(self, endpoint: Endpoint, name: str | None, trust: ssl.SSLContext) -> None:
        # Two readers under one name would acknowledge for each other.
        self.follower = Follower(name and f"{name}-{secrets.token_hex(8)}")
        self.changed = threading.Condition()
        self.trouble: str | None = None
        self.downloads = 0
        self.failures = 0
        # A forked child reads this, and so cannot ask the future, which has a lock.
        self.is_stopped = False
        self._endpoint = endpoint
        self._transport = httpx.AsyncHTTPTransport(verify=trust, limits=LIMITS)
        self._stopped: Future[None] = Future()
        self._unstarted = threading.Lock()
        self._thread = threading.Thread(target=self._run, name="forestall-ids", daemon=True)
        self._download: tuple[Offer, asyncio.Task[None]] | None = None
        self._download_pause = _PAUSE_MIN

    def start(self) -> None:
        """Starts the thread, unless that has been done."""
        if not self._unstarted.locked() and self._unstarted.acquire(blocking=False):
            try:
                self._thread.start()
            except RuntimeError as error:
                self._note_failure(error)

    def stop(self, *, wait: bool) -> None:
        self._unstarted.acquire(blocking=False)
        self.is_stopped = True
        self._stopped.cancel()
        if wait and self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join()

    def _run(self) -> None:
        # Not asyncio.run, which would wait for a name lookup that hangs.
        try:
            with fork_safe_loop() as loop:
                loop.run_until_complete(self._follow())
                loop.run_until_complete(loop.shutdown_asyncgens())
        finally:
            with self.changed:
                self.changed.notify_all()

    async def _follow(self) -> None:
        async with self._transport:
            polling = asyncio.create_task(self._keep_polling())
            await asyncio.wait([asyncio.wrap_future(self._stopped)])
            await _cancel(polling)
            if self._download:
                await _cancel(self._download[1])
            self.follower.end_claim()
            if name := self.follower.name:
                # If this fails, writers wait out the lease.
                with suppress(Exception):
                    async with asyncio.timeout(_LEAVE_PATIENCE):
                        await self._fetch("leave", _LEAVE_PATIENCE, write_message(reader=name))

    async def _keep_polling(self) -> None:
        pause = _PAUSE_MIN
        while True:
            await self._download_what_is_wanted()
            poll = self.follower.poll(secrets.token_hex(8), _clock.now())
            if poll is None:
                assert self._download
                await asyncio.wait([self._download[1]])
                continue
            try:
                await self._send(poll)
                pause = _PAUSE_MIN
            except Exception as error:  # noqa: BLE001 - the next poll may do better
                pause = await self._fail(error, pause, _POLL_PAUSE_MAX)

    async def _send(self, poll: Poll) -> None:
        patience = poll.wait_ms / 1000 + _POLL_PATIENCE
        async with asyncio.timeout(patience):
            body = await self._fetch(f"feed?{poll.to_query()}", patience)
        reply = self.follower.receive(body)
        # A download's failure says more than "the reader holds no snapshot".
        if reply.valid_ms or not (self.follower.wanted and self.trouble):
            self.trouble = reply.why
        with self.changed:
            self.changed.notify_all()

    async def _download_what_is_wanted(self) -> None:
        if self._download and self._download[0] is not self.follower.wanted:
            await _cancel(self._download[1])
            self._download = None
        if not self._download and (offer := self.follower.wanted):
            self._download = offer, asyncio.create_task(self._fetch_snapshot(offer))

    async def _fetch_snapshot(self, offer: Offer) -> None:
        snapshot, route = None, f"snapshots/{offer.hash}"
        try:
            file = await self._fetch(route, _DOWNLOAD_PATIENCE, bytes_max=_SNAPSHOT_BYTES_MAX)
            # On another thread, since the polls must go on meanwhile.
            snapshot = await asyncio.to_thread(open_snapshot, offer, file)
            self.downloads += 1
            self._download_pause = _PAUSE_MIN
        except Exception as error:  # noqa: BLE001 - the next reply offers it again
            pause = self._download_pause
            self._download_pause = await self._fail(error, pause, _DOWNLOAD_PAUSE_MAX)
        self.follower.downloaded(offer, snapshot)

    async def _fetch(
        self,
        route: str,
        patience: float,
        message: bytes | None = None,
        bytes_max: int = MESSAGE_BYTES_MAX,
    ) -> bytearray:
        request, body = self._endpoint.request(route, patience, message), bytearray()
        async with aclosing(await self._transport.handle_async_request(request)) as response:
            async for chunk in response.aiter_raw():
                append(body, chunk, bytes_max if response.is_success else MESSAGE_BYTES_MAX)
        check_status(response, body)
        return body

    async def _fail(self, error: Exception, pause: float, pause_max: float) -> float:
        """Pauses, with jitter so that readers spread out. Returns the next pause."""
        self._note_failure(error)
        await asyncio.sleep(pause * random.SystemRandom().uniform(0.5, 1))
        return min(pause * 2, pause_max)

    def _note_failure(self, error: Exception) -> None:
        why = f"{self._endpoint.url}: {describe(error)}"
        if why != self.trouble:
            _log.warning("%s", why)
        self.trouble = why
        self.failures += 1


async def _cancel(task: asyncio.Task[None]) -> None:
    # httpx shields its clean-up, and a cancellation that comes just then can be lost.
    while task.cancel():
        await asyncio.wait([task], timeout=0.1)
