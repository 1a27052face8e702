"""The id reader that programs hold."""

import enum
import math
import os
import ssl
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Self

from . import _clock
from ._endpoint import Endpoint
from ._follower import Replica
from ._keys import Key, KeyType, canonical, is_utf8
from ._refresh import Refresh
from ._wire import is_word

_NAME_LENGTH_MAX = 40
_DOTS_MAX = 8


class Answer(enum.Enum):
    """What a reader knows of an id. Every answer but ABSENT means "maybe"."""

    ABSENT = "absent"
    """The set does not hold the id."""
    PASSES = "passes"
    """The id is in the set, or a false positive."""
    ODD_SPELLING = "odd_spelling"
    """The id is not spelled as its type's ids are, as with `042`."""
    NO_CLAIM = "no_claim"
    """The reader has no filter yet, or its claim has ended."""


# Reading a member from its class takes as long as a probe.
_ABSENT, _PASSES, _ODD_SPELLING, _NO_CLAIM = Answer


@dataclass(frozen=True, slots=True, kw_only=True)
class Status:
    """How a reader stands."""

    claim: float
    """For how many more seconds it may say "absent"."""
    trouble: str | None
    """Why the last poll or download brought no claim or no filter."""
    key_type: KeyType | None
    """That of the filter which it holds."""
    absent: int
    """Lookups that it answered with "absent": the requests that it saved."""
    downloads: int
    """Snapshots that were downloaded."""
    failures: int
    """Polls and downloads that failed."""


class IdReader:
    """A copy of one set's filter, which a thread of its own keeps current.

    Threads and tasks may share it. After a fork, the child starts anew at its first lookup.
    """

    def __init__(
        self,
        url: str,
        *,
        token: str | None = None,
        register: str | None = None,
        ssl_context: ssl.SSLContext | None = None,
    ) -> None:
        """Starts to follow the set at `url`. Until that succeeds, every answer is "maybe".

        `token` is the publisher's read token. With a name in `register`, writers wait for this
        reader, so that it never calls an announced id absent.
        """
        if register is not None and not (is_word(register) and len(register) <= _NAME_LENGTH_MAX):
            raise ValueError(
                f"a reader's name is 1 to {_NAME_LENGTH_MAX} ASCII letters, digits, "
                "'.', '_' and '-', with no '.' first"
            )
        endpoint = Endpoint(url, token)
        self._new_refresh = partial(Refresh, endpoint, register, endpoint.trust(ssl_context))
        self._last_write = -math.inf
        self._reset()
        _open_readers.add(self)
        self._refresh.start()

    def may_contain(self, id: Key) -> bool:
        """False only if the set does not hold `id`. It never waits or raises."""
        return self.check(id) is not _ABSENT

    __contains__ = may_contain

    def check(self, id: Key) -> Answer:
        """Like `may_contain`, with the reason for a "maybe"."""
        answer = self._check_in(self._refresh.follower.held, id)
        if answer is _ABSENT:
            self._absent += 1
        return answer

    def wait_for_claim(self, timeout: float) -> bool:
        """Blocks until the reader has a claim, for up to `timeout` seconds. True if it has one."""
        refresh = self._refresh
        refresh.start()
        with refresh.changed:
            refresh.changed.wait_for(lambda: refresh.is_stopped or self.status().claim, timeout)
        return self.status().claim > 0

    def status(self) -> Status:
        """How the reader stands now."""
        refresh = self._refresh
        held = refresh.follower.held
        return Status(
            claim=refresh.follower.claim_left(_clock.now()),
            trouble=refresh.trouble,
            key_type=held.filter.key_type if held else None,
            absent=self._absent,
            downloads=refresh.downloads,
            failures=refresh.failures,
        )

    def close(self) -> None:
        """Ends the claim and the thread. Lookups then say "maybe"."""
        self._refresh.stop(wait=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _reset(self) -> None:
        self._refresh = self._new_refresh()
        self._absent = 0
        self._writes_lock = threading.Lock()
        self._writes = 0
        self._on_collection = weakref.finalize(self, self._refresh.stop, wait=False)

    def _check_in(self, held: Replica | None, id: Key) -> Answer:
        if held is None:
            self._refresh.start()
            return _NO_CLAIM
        # Before the bits: a deadline vouches for the additions that were applied before it.
        deadline = held.deadline
        key_type = held.filter.key_type
        key = canonical(id, key_type)
        if key is None or (key_type == "text" and not is_utf8(key)):
            return _ODD_SPELLING
        if held.filter._passes(key):
            return _PASSES
        if _clock.now() >= deadline:
            return _NO_CLAIM
        return _ABSENT

    def _skips(self, id: str, *, may_be_text: bool) -> bool:
        """Whether a transport may answer for `id` by itself. That counts as one "absent"."""
        held = self._refresh.follower.held
        if held is None:
            self._refresh.start()
            return False
        if self._writes > 0 or _clock.now() - self._last_write <= held.lag:
            return False
        if held.filter.key_type == "text" and not may_be_text:
            return False
        # The API may read `post-6.json` as the id `post-6` and a format.
        dots = [at for at in range(1, len(id)) if id[at] == "."]
        if len(dots) > _DOTS_MAX:
            return False
        stems = [id[:at] for at in dots]
        if any(self._check_in(held, key) is not _ABSENT for key in (id, *stems)):
            return False
        self._absent += 1
        return True

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """Brackets a request that may create an id. It is kept here so that transports share it."""
        with self._writes_lock:
            self._writes += 1
        try:
            yield
        finally:
            with self._writes_lock:
                self._last_write = _clock.now()
                self._writes -= 1


_open_readers: weakref.WeakSet[IdReader] = weakref.WeakSet()
# Cleaning these up would disturb the sockets that they share with the parent.
_inherited: list[Refresh] = []


def _start_anew_after_fork() -> None:
    """The child has no thread, and the parent would acknowledge additions on its behalf."""
    for reader in _open_readers:
        was_closed = reader._refresh.is_stopped
        _inherited.append(reader._refresh)
        reader._on_collection.detach()
        # The child reads its parent's writes too, but never sees the end of one under way.
        if reader._writes > 0:
            reader._last_write = _clock.now()
        reader._reset()
        if was_closed:
            reader.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_anew_after_fork)
