"""Which spellings of a key may be called absent.

A database may take `042` for the id 42, so a key in any other spelling than its type's is "maybe".
"""

import re
from typing import Literal, TypeAlias, get_args
from uuid import UUID

Key: TypeAlias = str | bytes | int | UUID
KeyType: TypeAlias = Literal["text", "int", "uuid"]
KEY_TYPES: tuple[KeyType, ...] = get_args(KeyType)

_is_integer = re.compile(rb"0|-?[1-9][0-9]*").fullmatch
_is_uuid = re.compile(rb"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}").fullmatch


def to_bytes(key: object) -> bytes | None:
    """A key's UTF-8, or None if it has none."""
    try:
        if isinstance(key, str):
            return key.encode()
        if isinstance(key, bytes):
            return key
        if isinstance(key, int) and not isinstance(key, bool):
            return b"%d" % key
    except ValueError:  # A lone surrogate, or more digits than Python will print.
        return None
    return str(key).encode() if isinstance(key, UUID) else None


def canonical(key: object, key_type: KeyType) -> bytes | None:
    """The one spelling that a filter of this type holds, or None if the key has none."""
    spelled = to_bytes(key)
    if spelled is None:
        return None
    if key_type == "text":
        # A text column may hold a UUID in any of its spellings.
        return None if isinstance(key, UUID) else spelled
    if key_type == "int":
        return spelled if _is_integer(spelled) else None
    spelled = spelled.lower()
    return spelled if _is_uuid(spelled) else None


def is_utf8(key: bytes) -> bool:
    return key.isascii() or key.decode(errors="replace").encode() == key
