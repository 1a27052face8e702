"""Makes a fork wait until the readers' threads are idle.

A child inherits every lock as it stood, but no thread that could release it. httpx imports modules
during its requests, and so holds their import locks. A child forked just then would hang in its own
first request, and never get a claim.
"""

import asyncio

# Its fork hook takes a lock that a reader may need, so ours must run first. The newest hook does.
import concurrent.futures.thread  # noqa: F401
import os
import selectors
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

# A reader that is stuck, say in a log handler, must not hold up a fork for good.
_FORK_WAIT_MAX = 5.0

# Held by a reader's thread except while it waits for I/O, and by a thread that forks.
_working = threading.RLock()


@contextmanager
def fork_safe_loop() -> Iterator[asyncio.AbstractEventLoop]:
    """An event loop for this thread. The process forks only while the loop waits for I/O."""
    with _working:
        loop = asyncio.SelectorEventLoop(_Selector())
        try:
            yield loop
        finally:
            loop.close()


class _Selector(selectors.DefaultSelector):
    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        _working.release()
        try:
            return super().select(timeout)
        finally:
            _working.acquire()


def _before_fork() -> None:
    _working.acquire(timeout=_FORK_WAIT_MAX)


def _after_fork_in_parent() -> None:
    # It is not ours if the wait ran out.
    with suppress(RuntimeError):
        _working.release()


def _after_fork_in_child() -> None:
    global _working
    _working = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=_after_fork_in_parent,
        after_in_child=_after_fork_in_child,
    )
