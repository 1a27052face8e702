"""The id protocol's messages."""

import json
import re
import struct
from dataclasses import dataclass
from typing import Any, Self

from xxhash import xxh64_hexdigest

from ._errors import PublisherError, printable

VERSION = 1
MESSAGE_BYTES_MAX = 1 << 20

is_word = re.compile(r"[A-Za-z0-9_-][A-Za-z0-9._-]{0,63}").fullmatch
_is_hash = re.compile(r"[0-9a-f]{16}").fullmatch
_is_hex = re.compile(r"[0-9a-f]*").fullmatch
_TRAILER_BYTES = 20


@dataclass(frozen=True, slots=True)
class Position:
    """How far a reader has come."""

    epoch: str
    snapshot: int
    seq: int


@dataclass(frozen=True, slots=True)
class Poll:
    nonce: str
    wait_ms: int
    reader: str | None
    held: Position | None

    def to_query(self) -> str:
        query = f"v={VERSION}&nonce={self.nonce}&wait_ms={self.wait_ms}"
        if self.reader:
            query += f"&reader={self.reader}"
        if self.held:
            query += f"&epoch={self.held.epoch}&snapshot={self.held.snapshot}&seq={self.held.seq}"
        return query


@dataclass(frozen=True, slots=True, eq=False)
class Offer:
    """A snapshot to download. No two are equal, so a late download is not taken for a new one."""

    hash: str
    at: Position


@dataclass(frozen=True, slots=True)
class Reply:
    nonce: str
    epoch: str
    start: int | None
    added: list[tuple[int, int]]
    valid_ms: int
    lease_ms: int
    staleness_ms: int | None
    offer: Offer | None
    why: str | None

    @classmethod
    def from_bytes(cls, body: bytes | bytearray) -> Self:
        """Reads a reply that is whole and of our version, or raises PublisherError."""
        line = bytes(body[:-_TRAILER_BYTES])
        if body[-_TRAILER_BYTES:] != f'\n"{xxh64_hexdigest(line)}"\n'.encode():
            raise PublisherError("the reply is damaged, or not a publisher's")
        fields = read_message(line)
        epoch, added = _text(fields, "epoch"), _text(fields, "added")
        _require(is_word(epoch), "epoch")
        _require(_is_hex(added) and len(added) % 32 == 0, "added")
        offer = None
        if (snapshot := fields.get("snapshot")) is not None:
            _require(isinstance(snapshot, dict) and _is_hash(_text(snapshot, "hash")), "snapshot")
            at = Position(epoch, _number(snapshot, "number"), _number(snapshot, "seq"))
            offer = Offer(snapshot["hash"], at)
        return cls(
            nonce=_text(fields, "nonce"),
            epoch=epoch,
            start=_optional_number(fields, "from"),
            added=list(struct.iter_unpack(">QQ", bytes.fromhex(added))),
            valid_ms=_number(fields, "valid_ms"),
            lease_ms=_number(fields, "lease_ms"),
            staleness_ms=_optional_number(fields, "staleness_ms"),
            offer=offer,
            why=None if fields.get("why") is None else printable(_text(fields, "why")),
        )


def write_message(**fields: object) -> bytes:
    return json.dumps({"v": VERSION, **fields}, ensure_ascii=False).encode()


def read_message(line: bytes | bytearray) -> dict[str, Any]:
    try:
        fields = json.loads(line.decode())
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        raise PublisherError("what answers is not a publisher")
    if (version := _number(fields, "v")) != VERSION:
        raise PublisherError(f"version {version} of the protocol is unknown; upgrade forestall")
    return fields


def _number(fields: dict[str, Any], name: str) -> int:
    value = fields.get(name)
    if type(value) is not int or not 0 <= value < 1 << 53:
        raise _malformed(name)
    return value


def _optional_number(fields: dict[str, Any], name: str) -> int | None:
    return None if fields.get(name) is None else _number(fields, name)


def _text(fields: dict[str, Any], name: str) -> str:
    value = fields.get(name)
    if not isinstance(value, str):
        raise _malformed(name)
    return value


def _require(holds: object, name: str) -> None:
    if not holds:
        raise _malformed(name)


def _malformed(name: str) -> PublisherError:
    return PublisherError(f"the reply's `{name}` is missing or malformed")
