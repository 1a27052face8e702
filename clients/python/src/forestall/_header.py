"""A filter's first line: its parameters, and the checksum that guards them."""

import json
import math
import struct
from dataclasses import dataclass
from decimal import Decimal
from typing import Self

from xxhash import xxh64_hexdigest, xxh64_intdigest

from ._errors import FilterError
from ._keys import KEY_TYPES, KeyType

_VERSION = "forestall-1"
_BITS_MIN = 1 << 15
_BITS_MAX = 1 << 36
_RATE_MIN = 1e-30
_LN_2 = math.log(2)


@dataclass(frozen=True, slots=True)
class Header:
    keys: int
    rate: float
    bits: int
    probes: int
    seed: int
    key_type: KeyType

    @classmethod
    def plan(cls, keys: int, rate: float, seed: int, key_type: KeyType) -> Self:
        if not _RATE_MIN <= rate < 1:
            raise ValueError(f"a rate is from 1e-30 to below 1, such as 0.01 for 1%, not {rate!r}")
        if type(seed) is not int or not 0 <= seed < 1 << 53:
            raise ValueError(f"a seed is a whole number from 0 to 2**53 - 1, not {seed!r}")
        if key_type not in KEY_TYPES:
            raise ValueError(f"a key type is 'text', 'int' or 'uuid', not {key_type!r}")
        ideal = math.ceil(-keys * math.log(rate) / (_LN_2 * _LN_2))
        if ideal > _BITS_MAX:
            raise ValueError("the filter would have more than 2**36 bits; raise the rate")
        probes = max(1, math.floor(-math.log(rate) / _LN_2 + 0.5))
        return cls(keys, float(rate), _next_prime(max(ideal, _BITS_MIN)), probes, seed, key_type)

    @classmethod
    def parse(cls, line: bytes) -> tuple[Self, object]:
        """Returns the header, and the checksum that it claims."""
        try:
            fields = json.loads(line.decode())
            version = fields["version"]
            if version == _VERSION:
                n, p, m, k, s = (fields["bloom"][name] for name in "npmks")
                key_type, checksum = fields["forestall"]["key"], fields["forestall"]["xxh64"]
        except KeyError as error:
            raise damaged(f"its header lacks {error}") from None
        except (ValueError, TypeError, RecursionError):
            raise damaged("its first line is not a filter's header") from None
        if version != _VERSION:
            raise FilterError(f"the filter's version {version!r:.60} is unknown; upgrade forestall")
        if key_type not in KEY_TYPES:
            raise FilterError(f"the key type {key_type!r:.60} is unknown; upgrade forestall")
        for name, value, least, bits in (
            ("n", n, 0, 64),
            ("m", m, 1, 64),
            ("k", k, 1, 8),
            ("s", s, 0, 64),
        ):
            if type(value) is not int or not least <= value < 1 << bits:
                raise damaged(f"its header's `{name}` is out of range")
        if type(p) not in (int, float) or not 0 <= p <= 1:
            raise damaged("its header's `p` is out of range")
        return cls(n, float(p), m, k, s, key_type), checksum

    def checksum(self, text: bytes | memoryview) -> str:
        numbers = struct.pack("<QdQQQ", self.keys, self.rate, self.bits, self.probes, self.seed)
        return xxh64_hexdigest(text, xxh64_intdigest(numbers + self.key_type.encode()))

    def to_line(self, checksum: str) -> bytes:
        rate = format(Decimal(repr(self.rate)), "e" if self.rate < 1e-5 else "f")
        bloom = f'"n":{self.keys},"p":{rate},"m":{self.bits},"k":{self.probes},"s":{self.seed}'
        ours = f'"key":"{self.key_type}","xxh64":"{checksum}"'
        return f'{{"version":"{_VERSION}","bloom":{{{bloom}}},"forestall":{{{ours}}}}}'.encode()


def damaged(why: str) -> FilterError:
    return FilterError(f"the filter is damaged: {why}; build or download it again")


def _next_prime(floor: int) -> int:
    candidate = floor | 1
    while any(candidate % odd == 0 for odd in range(3, math.isqrt(candidate) + 1, 2)):
        candidate += 2
    return candidate
