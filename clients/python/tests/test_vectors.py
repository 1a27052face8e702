"""The vectors that every client passes."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pytest
from xxhash import xxh64_intdigest

from forestall import Filter, FilterError, IdReader, PublisherError, _clock
from forestall._follower import open_snapshot
from forestall._header import Header
from forestall._keys import canonical
from forestall._refresh import Refresh
from forestall._wire import Reply

Case = dict[str, Any]
VECTORS = Path(__file__).parents[3] / "spec" / "vectors"


def each(file: str, *lists: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    vectors = json.loads((VECTORS / f"{file}.json").read_bytes())
    cases = [case for name in lists for case in vectors[name]]
    assert cases
    return pytest.mark.parametrize("case", cases, ids=lambda c: c.get("name") or c.get("about"))


class SparseBits(dict[int, int]):
    """Stands in for gigabytes of zeros."""

    def __missing__(self, _: int) -> int:
        return 0


@each("portable", "sizes")
def test_sizes(case: Case) -> None:
    header = Header.plan(case["n"], case["p"], 0, "text")
    assert (header.bits, header.probes) == (case["m"], case["k"])


@each("portable", "hashes")
def test_a_key_sets_and_probes_its_bits(case: Case) -> None:
    bits: Any = SparseBits()
    sparse = Filter(Header(1, 0.1, case["m"], case["k"], case["s"], "text"), bits)
    sparse._add(int(case["h1"], 16), int(case["h2"], 16))
    found = {at * 8 + bit for at, byte in bits.items() for bit in range(8) if byte & 128 >> bit}
    assert found == set(case["bits"])
    assert sparse.may_contain(case["key"])
    for bit in found:
        bits[bit // 8] ^= 128 >> bit % 8
        assert not sparse.may_contain(case["key"])
        bits[bit // 8] ^= 128 >> bit % 8


@each("portable", "spellings")
def test_key_spellings(case: Case) -> None:
    spelled = canonical(case["key"], case["type"])
    assert (None if spelled is None else spelled.decode()) == case["canonical"]


@each("portable", "built")
def test_files_are_built_byte_for_byte(case: Case) -> None:
    built = Filter.build(case["members"], rate=case["p"], seed=case["s"], key_type=case["key"])
    assert built.to_bytes() == case["file"].encode()
    assert Filter.from_bytes(built.to_bytes()).to_bytes() == built.to_bytes()


@each("portable", "built", "readable")
def test_files_are_read(case: Case) -> None:
    opened = Filter.from_bytes(case["file"].encode())
    assert all(key in opened for key in case["members"])
    assert not any(key in opened for key in case["absent"])


@each("portable", "refused")
def test_files_are_refused(case: Case) -> None:
    with pytest.raises(FilterError):
        Filter.from_bytes(case["file"].encode())


@each("ids", "spellings")
def test_id_spellings(case: Case) -> None:
    spelled = canonical(case["id"], case["type"])
    assert (None if spelled is None else spelled.decode()) == case["looked_up"]


@each("ids", "additions")
def test_an_addition_makes_its_key_pass(case: Case) -> None:
    line = json.dumps(
        {"v": 1, "nonce": "n", "epoch": "e", "lease_ms": 1, "valid_ms": 0, "added": case["added"]}
    )
    reply = Reply.from_bytes(f'{line}\n"{xxh64_intdigest(line.encode()):016x}"\n'.encode())
    fed = Filter.build([], seed=case["s"])
    assert case["key"] not in fed
    fed._add(*reply.added[0])
    assert case["key"] in fed


@each("ids", "readable")
def test_replies_are_read_and_no_changed_bit_passes(case: Case) -> None:
    body = bytearray(case["body"].encode())
    assert Reply.from_bytes(body).nonce == "n"
    for bit in range(len(body) * 8):
        damaged = body.copy()
        damaged[bit // 8] ^= 1 << bit % 8
        with pytest.raises(PublisherError):
            Reply.from_bytes(damaged)


@each("ids", "refused")
def test_replies_are_refused(case: Case) -> None:
    with pytest.raises(PublisherError):
        Reply.from_bytes(case["body"].encode())


@each("ids", "stories")
def test_a_story_goes_as_it_is_told(case: Case, monkeypatch: pytest.MonkeyPatch) -> None:
    now = 0.0
    monkeypatch.setattr(_clock, "now", lambda: now)
    # The story takes the place of the thread.
    monkeypatch.setattr(Refresh, "start", lambda _: None)
    reader = IdReader("http://127.0.0.1/sets/story")
    follower = reader._refresh.follower
    for step in case["steps"]:
        now = step["at_ms"] / 1000
        if "poll" in step:
            poll = follower.poll("n", now)
            assert poll
            assert (asdict(poll.held) if poll.held else None) == step["poll"], step
        elif "reply" in step:
            with suppress(PublisherError):
                follower.receive(step["reply"].encode())
        elif "download" in step:
            offer, snapshot = follower.wanted, None
            assert offer
            assert offer.hash == step["download"]
            with suppress(FilterError):
                snapshot = open_snapshot(offer, step["file"].encode())
            follower.downloaded(offer, snapshot)
        else:
            assert not any(id in reader for id in step["absent"]), step
            assert all(id in reader for id in step["maybe"]), step
