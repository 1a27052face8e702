"""Bloom filters and live id sets that keep useless requests from being sent."""

from ._errors import FilterError, PublisherError
from ._filter import Filter
from ._keys import Key, KeyType
from ._reader import Answer, IdReader, Status
from ._transports import AsyncIdFilterTransport, IdFilterTransport
from ._writer import IdWriter, new_ticket

__all__ = [
    "Answer",
    "AsyncIdFilterTransport",
    "Filter",
    "FilterError",
    "IdFilterTransport",
    "IdReader",
    "IdWriter",
    "Key",
    "KeyType",
    "PublisherError",
    "Status",
    "new_ticket",
]
