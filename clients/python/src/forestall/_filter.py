"""The portable Bloom filter. One bit that differs from another language's is a wrong "absent"."""

import binascii
import re
from collections.abc import Iterable
from typing import Self

from xxhash import xxh64_intdigest

from ._header import Header, damaged
from ._keys import Key, KeyType, canonical

_U64 = (1 << 64) - 1
_MASKS = tuple(0x80 >> bit for bit in range(8))
_HEADER_BYTES_MAX = 64 << 10
# Other threads run between parts, and a large filter is not copied whole.
_DECODED_AT_ONCE = 1 << 20

_first_line = re.compile(rb"(?:\xef\xbb\xbf)?\s*+(\{[^\n]{0,%d}+)" % (_HEADER_BYTES_MAX - 2)).match
_second_line = re.compile(rb'\n\s*+"([^"]*+)"\s*+').fullmatch


class Filter:
    """A set of keys that may err towards "maybe", and never towards "absent".

    Make one with `build` or `from_bytes`. Threads may share it.
    """

    __slots__ = ("_bits", "_header", "_later_probes", "_second_seed")

    def __init__(self, header: Header, bits: bytearray) -> None:
        self._header = header
        self._bits = bits
        self._second_seed = (header.seed + 1) & _U64
        self._later_probes = range(1, header.probes)

    @classmethod
    def build(
        cls,
        keys: Iterable[Key],
        *,
        rate: float = 0.001,
        seed: int = 0,
        key_type: KeyType = "text",
    ) -> Self:
        """Makes a filter that lets about `rate` of all other keys pass.

        Neither order nor repeats change it. A key that is not of `key_type` is a ValueError.
        """
        if isinstance(keys, str | bytes):
            raise TypeError("give a list of keys, not one string")
        Header.plan(0, rate, seed, key_type)  # A bad setting must not use up an iterator.
        distinct = set()
        for number, key in enumerate(keys, 1):
            spelled = canonical(key, key_type)
            if spelled is None:
                raise ValueError(f"key {number}, {key!r:.80}, is not {_EXPECTED[key_type]}")
            distinct.add(spelled)
        header = Header.plan(len(distinct), rate, seed, key_type)
        built = cls(header, bytearray(-(-header.bits // 8)))
        for spelled in distinct:
            built._add(xxh64_intdigest(spelled, seed), xxh64_intdigest(spelled, seed + 1))
        return built

    @classmethod
    def from_bytes(cls, file: bytes | bytearray | memoryview) -> Self:
        """Opens a file that any client or `forestall filter build` made, or raises FilterError."""
        return cls._open(file)[0]

    def to_bytes(self) -> bytes:
        """The filter's file."""
        text = binascii.b2a_base64(self._bits, newline=False)
        return b'%b\n"%b"\n' % (self._header.to_line(self._header.checksum(text)), text)

    @property
    def key_type(self) -> KeyType:
        """What the keys spell."""
        return self._header.key_type

    def may_contain(self, key: Key) -> bool:
        """False only if the filter was not built with `key`. `key in filter` is the same."""
        spelled = canonical(key, self._header.key_type)
        return spelled is None or self._passes(spelled)

    __contains__ = may_contain

    def __repr__(self) -> str:
        header = self._header
        return f"<Filter for {header.keys} {header.key_type} keys at a rate of {header.rate}>"

    @classmethod
    def _open(cls, file: bytes | bytearray | memoryview) -> tuple[Self, str]:
        """Returns the filter and its checksum."""
        view = memoryview(file)
        if bytes(view[:2]) in (b"\xff\xfe", b"\xfe\xff"):
            raise damaged("it has been saved as UTF-16")
        first = _first_line(view)
        if first is None:
            raise damaged("it does not start with a JSON header" if view else "it is empty")
        line = bytes(first[1])
        if b'}\r"' in line:
            raise damaged("its line feeds have been turned into carriage returns")
        header, claimed = Header.parse(line)
        second = _second_line(view, first.end())
        if second is None:
            raise damaged("its second line is missing or cut short, or text follows it")
        text = view[second.start(1) : second.end(1)]
        if len(text) * 6 < header.bits:
            raise damaged(f"its second line is too short for {header.bits} bits")
        checksum = header.checksum(text)
        if checksum != claimed:
            raise damaged("its checksum does not match")
        return cls(header, _decode(text, header.bits)), checksum

    def _passes(self, key: bytes) -> bool:
        header, bits = self._header, self._bits
        size = header.bits
        # The first probe needs only the first hash, and turns away half of all absent keys.
        position = xxh64_intdigest(key, header.seed)
        bit = position % size
        if not bits[bit >> 3] & _MASKS[bit & 7]:
            return False
        stride = xxh64_intdigest(key, self._second_seed)
        for _ in self._later_probes:
            position += stride
            if position > _U64:
                position &= _U64
            bit = position % size
            if not bits[bit >> 3] & _MASKS[bit & 7]:
                return False
        return True

    def _add(self, position: int, stride: int) -> None:
        bits, size = self._bits, self._header.bits
        for _ in range(self._header.probes):
            bit = position % size
            bits[bit >> 3] |= _MASKS[bit & 7]
            position = (position + stride) & _U64


_EXPECTED: dict[KeyType, str] = {
    "text": "valid Unicode, bytes or an integer",
    "int": "an integer in plain decimal, such as 42 or -7",
    "uuid": "a UUID with dashes",
}


def _decode(text: memoryview, bits: int) -> bytearray:
    used, decoded = text[: -(-bits // 6)], bytearray()
    for start in range(0, len(used), _DECODED_AT_ONCE):
        part = bytes(used[start : start + _DECODED_AT_ONCE])
        part += b"A" * (-len(part) % 4)
        try:
            whole = binascii.a2b_base64(part)
        except binascii.Error:
            whole = b""
        # The decoder passes over what it does not know, which would shift every later bit.
        if len(whole) * 4 != len(part) * 3:
            raise damaged("its second line is not Base64")
        decoded += whole
    del decoded[-(-bits // 8) :]
    return decoded
