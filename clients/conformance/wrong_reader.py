"""The Python driver with one rule broken. A run that cannot catch these would prove nothing."""

import json
import math
import runpy
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

from xxhash import xxh64_hexdigest

from forestall import _clock
from forestall._follower import Follower
from forestall._wire import Reply

sound_receive = Follower.receive


def sealed(line: bytes) -> bytes:
    return line + f'\n"{xxh64_hexdigest(line)}"\n'.encode()


def never_ends_a_claim(follower: Follower, body: bytes) -> Reply:
    reply = sound_receive(follower, body)
    if follower.held and reply.valid_ms:
        follower.held.deadline = math.inf
    return reply


def claims_from_the_reply(follower: Follower, body: bytes) -> Reply:
    assert follower._sent
    follower._sent = (follower._sent[0], _clock.now())
    return sound_receive(follower, body)


def ignores_the_checksum(follower: Follower, body: bytes) -> Reply:
    return sound_receive(follower, sealed(bytes(body[:-20])))


def ignores_the_nonce(follower: Follower, body: bytes) -> Reply:
    assert follower._sent
    with suppress(ValueError):
        if body == sealed(bytes(body[:-20])):
            fields = json.loads(body[:-20]) | {"nonce": follower._sent[0].nonce}
            body = sealed(json.dumps(fields).encode())
    return sound_receive(follower, body)


def starves_the_old_filter(follower: Follower, body: bytes) -> Reply:
    if follower.held and follower.wanted:
        with patch.object(type(follower.held.filter), "_add"):
            return sound_receive(follower, body)
    return sound_receive(follower, body)


MISTAKES: dict[str, Callable[[Follower, bytes], Reply]] = {
    receive.__name__.replace("_", "-"): receive
    for receive in (
        never_ends_a_claim,
        claims_from_the_reply,
        ignores_the_checksum,
        ignores_the_nonce,
        starves_the_old_filter,
    )
}

if __name__ == "__main__":
    with patch.object(Follower, "receive", MISTAKES[sys.argv.pop(1)]):
        runpy.run_path(str(Path(__file__).parents[1] / "python" / "driver.py"), run_name="__main__")
