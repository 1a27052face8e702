"""Announcing, to real publishers and to servers that are none."""

import httpx
import pytest
from conftest import PATIENCE, TOKEN, Publish, Stub, wait_until

from forestall import IdReader, IdWriter, PublisherError, new_ticket


def open_tickets(url: str) -> object:
    headers = {"Authorization": f"Bearer {TOKEN}"}
    return httpx.get(f"{url}/tickets", headers=headers, trust_env=False).json()["tickets"]


def test_an_announce_reaches_every_publisher_and_its_registered_readers(publish: Publish) -> None:
    urls, ticket = [publish(lease="500ms").url for _ in range(2)], new_ticket()
    with (
        IdWriter(urls, token=TOKEN, timeout=PATIENCE) as writer,
        IdReader(urls[1], register="shop") as reader,
    ):
        wait_until(lambda: 9 not in reader)
        writer.announce(ticket, [9])
        assert 9 in reader
        assert [open_tickets(url) for url in urls] == [[ticket], [ticket]]
        writer.done(ticket)
        writer.announce_committed(["10"])
        assert 10 in reader
        assert [open_tickets(url) for url in urls] == [[], []]
        with pytest.raises(PublisherError, match="search") as refusal:
            writer.announce_committed(["search"])
        assert refusal.value.status == 422


def test_a_sync_brings_a_committed_row_to_registered_readers(publish: Publish) -> None:
    publisher = publish(lease=None)
    with (
        IdWriter(publisher.url, token=TOKEN, timeout=PATIENCE) as writer,
        IdReader(publisher.url, register="shop") as reader,
    ):
        writer.sync()
        wait_until(lambda: 9 not in reader)
        publisher.insert(9)
        writer.sync()
        assert 9 in reader
    with IdWriter(publisher.url) as stranger, pytest.raises(PublisherError, match="401"):
        stranger.sync()


def test_a_list_longer_than_a_message_is_sent_in_parts(publish: Publish) -> None:
    url, ids = publish(key="text", lease="500ms").url, [f"{n}" + "\1" * 4000 for n in range(100)]
    with IdWriter(url, token=TOKEN, timeout=PATIENCE) as writer, IdReader(url) as reader:
        writer.announce(new_ticket(), ids)
        wait_until(lambda: "other" not in reader)
        wait_until(lambda: all(id in reader for id in ids) and reader.status().claim)


@pytest.mark.parametrize("body", [b"<h1>Welcome</h1>", b'{"v":1,"accepted":2}', b"[]"])
def test_only_a_receipt_is_a_success(stub: Stub, body: bytes) -> None:
    stub.body = body
    with IdWriter(stub.url) as writer, pytest.raises(PublisherError, match="not a publisher"):
        writer.announce_committed([1])


def test_one_failure_does_not_keep_the_message_from_the_others(stub: Stub) -> None:
    stub.status, stub.body = 503, b"away\x1b[2J\n"
    with (
        IdWriter([stub.url] * 3) as writer,
        pytest.raises(PublisherError, match=r"503: away \[2J$"),
    ):
        writer.done(new_ticket())
    assert len(stub.requests) == 3


def test_a_silent_publisher_is_given_up(stub: Stub) -> None:
    stub.may_answer.clear()
    with IdWriter(stub.url, timeout=0.05) as writer, pytest.raises(PublisherError, match="in time"):
        writer.announce_committed([1])


def test_nothing_is_sent_if_any_argument_is_bad(stub: Stub) -> None:
    with IdWriter(stub.url) as writer:
        with pytest.raises(TypeError):
            writer.announce_committed("42")
        with pytest.raises(ValueError, match="4096"):
            writer.announce_committed(["a" * 4096] * 100 + ["a" * 4097])
        with pytest.raises(ValueError, match="not a ticket"):
            writer.announce("a b", [1])
    assert not stub.requests
