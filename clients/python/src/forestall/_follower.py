"""The reader's rules: what to ask, and what a reply allows it to believe.

There is no I/O here, and time is an argument, in seconds. One thread drives a follower, with one
poll at a time and downloads beside the polls. A mistake is a 404 for a row that exists.
"""

import math
from dataclasses import dataclass, replace

from ._errors import FilterError, PublisherError
from ._filter import Filter
from ._wire import Offer, Poll, Position, Reply

NO_CLAIM = -math.inf

_IDLE_WAIT = 0.25
_WAIT_MAX = 10.0
_DRIFT_MARGIN = 0.98
_LAG_MARGIN = 1.02


@dataclass(slots=True)
class Replica:
    """A filter, and the time until which it may say "absent". Lookups read it from any thread."""

    filter: Filter
    at: Position
    deadline: float = NO_CLAIM
    lag: float = math.inf
    """For how long after its commit a row may be called absent. It is the same all epoch."""

    def feed(self, start: int, added: list[tuple[int, int]]) -> None:
        # A download that ended during the poll may begin before this reply does.
        if self.at.seq < start:
            return
        # Earlier additions may be of rows that its snapshot knows to be gone.
        for first, second in added[self.at.seq - start :]:
            self.filter._add(first, second)
        self.at = replace(self.at, seq=max(self.at.seq, start + len(added)))


class Follower:
    def __init__(self, name: str | None) -> None:
        self.name = name
        self.held: Replica | None = None
        self.wanted: Offer | None = None
        """The snapshot that should be downloading."""
        self._next: Replica | None = None
        self._sent: tuple[Poll, float] | None = None
        self._is_idle = False

    def poll(self, nonce: str, now: float) -> Poll | None:
        """The poll to send now. None while there is nothing to feed until a download ends."""
        self._swap_if_ready()
        if self.held is None and self.wanted:
            return None
        at = self.held.at if self.held else None
        if at and self._next:
            at = replace(at, seq=self._next.at.seq)
        wait = min(self.claim_left(now) / 3, _WAIT_MAX) or (_IDLE_WAIT if self._is_idle else 0)
        poll = Poll(nonce, int(wait * 1000), self.name, at)
        self._sent = (poll, now)
        return poll

    def receive(self, body: bytes | bytearray) -> Reply:
        """Takes the body that answered the last poll. A PublisherError has ended the claim."""
        sent, self._sent = self._sent, None
        try:
            reply = Reply.from_bytes(body)
            if sent is None or sent[0].nonce != reply.nonce:
                raise PublisherError("the reply is to another poll; no cache may keep the feed")
        except PublisherError:
            self.end_claim()
            raise
        asked, held = sent[0].held, self.held
        self._is_idle = not reply.valid_ms and not reply.added
        if not asked or not held or asked.epoch != reply.epoch:
            self._forget()
        elif reply.start == asked.seq:
            if self._next:
                self._next.feed(asked.seq, reply.added)
            held.feed(asked.seq, reply.added)
            # After the additions, for which it vouches.
            if reply.valid_ms:
                held.lag = max(reply.lease_ms, reply.staleness_ms or 0) * _LAG_MARGIN / 1000
                held.deadline = sent[1] + reply.valid_ms * _DRIFT_MARGIN / 1000
        elif asked.seq < held.at.seq:
            # A gap in the replay leaves the held filter as good as it was.
            self._next = None
        else:
            self._forget()
        if not self._swap_if_ready() and not self._next and not self.wanted:
            self.wanted = reply.offer
        return reply

    def downloaded(self, offer: Offer, snapshot: Filter | None) -> None:
        """Ends a download, with what `open_snapshot` made of it, or with nothing."""
        if offer is self.wanted:
            self._next = None if snapshot is None else Replica(snapshot, offer.at)
            self.wanted = None

    def claim_left(self, now: float) -> float:
        held = self.held
        return max(held.deadline - now, 0.0) if held else 0.0

    def end_claim(self) -> None:
        if held := self.held:
            held.deadline = NO_CLAIM

    def _swap_if_ready(self) -> bool:
        """Never during a poll, whose reply is worked out for the snapshot that it named."""
        held, ready = self.held, self._next
        if not ready or (held and ready.at.seq < held.at.seq):
            return False
        if held:
            ready.lag = held.lag
            ready.deadline = held.deadline
        self.held, self._next, self._is_idle = ready, None, False
        return True

    def _forget(self) -> None:
        self.end_claim()
        self.held = self._next = self.wanted = None


def open_snapshot(offer: Offer, file: bytes | bytearray) -> Filter:
    """Verifies that `file` is whole, and the snapshot that was offered."""
    snapshot, checksum = Filter._open(file)
    if checksum != offer.hash:
        raise FilterError(f"the download is not the snapshot {offer.hash}")
    return snapshot
