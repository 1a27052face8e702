"""What the vectors cannot say: Python's own types, and its errors."""

from contextlib import suppress
from typing import Any
from uuid import UUID

import pytest

from forestall import Filter, FilterError, KeyType

ID = "123e4567-e89b-12d3-a456-426614174000"


def test_every_type_of_key_that_spells_the_same_builds_the_same() -> None:
    assert Filter.build([42, "42", b"42"]).to_bytes() == Filter.build(["42"]).to_bytes()
    uuids = Filter.build([UUID(ID), ID.upper()], key_type="uuid")
    assert uuids.to_bytes() == Filter.build([ID], key_type="uuid").to_bytes()


@pytest.mark.parametrize("key_type", ["text", "int", "uuid"])
def test_what_has_no_certain_spelling_is_maybe(key_type: KeyType) -> None:
    empty = Filter.build([], key_type=key_type)
    odd: list[Any] = [None, True, 42.0, [1], "\ud800", 10**5000]
    assert all(key in empty for key in odd)
    assert (UUID(ID) in empty) == (key_type != "uuid")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rate": 0}, "a rate is"),
        ({"rate": 1}, "a rate is"),
        ({"rate": float("nan")}, "a rate is"),
        ({"seed": -1}, "a seed is"),
        ({"seed": 2**53}, "a seed is"),
        ({"key_type": "integer"}, "a key type is"),
        ({"key_type": "int"}, "key 2, '042', is not an integer"),
    ],
)
def test_a_bad_setting_or_key_is_named(settings: dict[str, Any], message: str) -> None:
    with pytest.raises(ValueError, match=message):
        Filter.build(["1", "042"], **settings)


def test_one_string_is_not_taken_for_its_letters() -> None:
    with pytest.raises(TypeError):
        Filter.build("abc")


def test_a_file_with_any_byte_changed_is_refused_or_the_same_filter() -> None:
    file = Filter.build(["a"]).to_bytes()
    for at in [*range(200), *range(len(file) - 10, len(file))]:
        for byte in b'\x00\n "-.019Aez[{}\xff':
            with suppress(FilterError):
                opened = Filter.from_bytes(file[:at] + bytes([byte]) + file[at + 1 :])
                assert opened.to_bytes() == file


@pytest.mark.parametrize(
    ("file", "message"),
    [
        (Filter.build([]).to_bytes().decode().encode("utf-16"), "UTF-16"),
        (Filter.build([]).to_bytes().replace(b"\n", b"\r"), "carriage returns"),
        (b'{"a":' * 10_000, "not a filter's header"),
        (b'{"version":"forestall-2"}\n', "upgrade"),
        (b"{" + b" " * 70_000 + Filter.build([]).to_bytes()[1:], "not a filter's header"),
    ],
    ids=range(5),
)
def test_a_refusal_says_why(file: bytes, message: str) -> None:
    with pytest.raises(FilterError, match=message):
        Filter.from_bytes(file)
