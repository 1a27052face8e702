"""The reader's life. Its rules are in the vectors' stories, and in the conformance run."""

import gc
import json
import os
import ssl
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable

import pytest
import trustme
from conftest import PATIENCE, Publish, Stub, wait_until

from forestall import Answer, IdReader
from forestall._wire import Poll


def threads() -> list[threading.Thread]:
    return [thread for thread in threading.enumerate() if thread.name == "forestall-ids"]


def test_a_reader_refuses_absent_ids_until_it_is_closed(publish: Publish) -> None:
    with IdReader(publish().url) as reader:
        assert reader.wait_for_claim(PATIENCE)
        assert [reader.check(id) for id in (9, 1, "09")] == list(Answer)[:3]
        status = reader.status()
        assert (status.absent, status.downloads, status.key_type) == (1, 1, "int")
    assert reader.check(9) is Answer.NO_CLAIM
    assert not reader.wait_for_claim(PATIENCE)
    assert not threads()


def test_bytes_that_are_not_utf8_may_be_any_text(publish: Publish) -> None:
    with IdReader(publish("café", "text").url) as reader:
        wait_until(lambda: "thé".encode() not in reader)
        assert reader.check("café".encode("latin-1")) is Answer.ODD_SPELLING


def test_the_claim_lapses_when_the_publisher_dies(publish: Publish) -> None:
    publisher = publish(lease="1s")
    with IdReader(publisher.url) as reader:
        wait_until(lambda: 9 not in reader)
        publisher.process.kill()
        wait_until(lambda: 9 in reader and "cannot connect" in str(reader.status().trouble))


def test_a_wrong_token_is_the_readers_trouble(publish: Publish) -> None:
    token = "reader-token-for-the-tests"
    url = publish(FORESTALL_READ_TOKEN=token).url
    with IdReader(url, token="wrong") as wrong, IdReader(url, token=f"{token}\n") as right:
        assert right.wait_for_claim(PATIENCE)
        wait_until(lambda: "refused with 401" in str(wrong.status().trouble))
        assert 9 in wrong


def test_an_endless_answer_is_cut_off(stub: Stub) -> None:
    stub.body = bytes(2 << 20)
    with IdReader(stub.url) as reader:
        wait_until(lambda: "too long" in str(reader.status().trouble))


def test_a_registered_reader_leaves_under_the_name_that_it_polled_with(stub: Stub) -> None:
    stub.may_answer.clear()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("forestall._refresh._LEAVE_PATIENCE", PATIENCE)
        with IdReader(stub.url, register="shop"):
            wait_until(lambda: stub.requests)
            stub.may_answer.set()
    [left] = [json.loads(body)["reader"] for path, body in stub.requests if path.endswith("leave")]
    assert left.startswith("shop-")
    assert stub.requests[0][0].endswith(f"&reader={left}")


def test_closing_cuts_a_poll_short(stub: Stub) -> None:
    stub.may_answer.clear()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("forestall._refresh._POLL_PATIENCE", PATIENCE)
        with IdReader(stub.url) as reader:
            wait_until(lambda: stub.requests)
    assert reader.status().failures == 0


def test_a_reader_that_is_dropped_ends_its_thread(stub: Stub) -> None:
    IdReader(stub.url)
    gc.collect()
    wait_until(lambda: not threads())


def in_a_forked_child(work: Callable[[], None]) -> None:
    if not (child := os.fork()):
        try:
            work()
            os._exit(0)
        except BaseException:  # noqa: BLE001 - the child must not return into pytest
            os.write(2, traceback.format_exc().encode())
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_drops_its_parents_claim_and_gets_its_own(publish: Publish) -> None:
    with IdReader(publish().url, register="shop") as reader:
        assert reader.wait_for_claim(PATIENCE)
        parents_name = reader._refresh.follower.name

        def child() -> None:
            assert reader.status().claim == 0
            wait_until(lambda: 9 not in reader)
            assert reader._refresh.follower.name != parents_name
            reader.close()

        in_a_forked_child(child)
        wait_until(lambda: 9 not in reader)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_inherits_no_lock_that_the_readers_thread_held(
    publish: Publish, monkeypatch: pytest.MonkeyPatch
) -> None:
    # It stands for the import locks that httpx takes during each request.
    lock = threading.Lock()
    is_forking = threading.Event()
    to_query = Poll.to_query

    def to_query_under_the_lock(poll: Poll) -> str:
        if not is_forking.is_set():
            with lock:
                is_forking.wait(PATIENCE)
        return to_query(poll)

    url = publish().url
    monkeypatch.setattr(Poll, "to_query", to_query_under_the_lock)
    monkeypatch.setattr("forestall._fork._FORK_WAIT_MAX", PATIENCE)
    os.register_at_fork(before=is_forking.set)
    with IdReader(url) as reader:
        wait_until(lock.locked)

        def child() -> None:
            assert not lock.locked()
            wait_until(lambda: 9 not in reader)

        in_a_forked_child(child)
        wait_until(lambda: 9 not in reader)


@pytest.mark.parametrize(
    "url",
    [
        "",
        "127.0.0.1:7070/sets/a",
        "ftp://127.0.0.1/sets/a",
        "http://127.0.0.1",
        "http://127.0.0.1/sets/a/feed",
        "http://127.0.0.1/sets/a?v=1",
        "http://127.0.0.1:99999/sets/a",
        "http://me:secret@127.0.0.1/sets/a",
    ],
)
def test_a_bad_url_is_refused(url: str) -> None:
    with pytest.raises(ValueError, match="looks like") as refusal:
        IdReader(url)
    assert "secret" not in str(refusal.value)


def test_a_bad_name_or_token_is_refused(stub: Stub) -> None:
    with pytest.raises(ValueError, match="name"):
        IdReader(stub.url, register="a&b")
    with pytest.raises(ValueError, match="token"):
        IdReader(stub.url, token="a\r\nb")


def test_https_needs_an_authority_that_is_trusted(stub: Stub) -> None:
    authority, trust = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(trust)
    stub.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(stub.tls)
    url = stub.url.replace("http", "https")
    with IdReader(url) as reader:
        wait_until(lambda: "CERTIFICATE_VERIFY_FAILED" in str(reader.status().trouble))
    assert not stub.requests
    with IdReader(url, ssl_context=trust):
        wait_until(lambda: stub.requests)


def test_a_program_that_never_closes_its_reader_ends_quietly(publish: Publish) -> None:
    program = (
        f"import forestall; reader = forestall.IdReader({publish().url!r}, register='shop');"
        f"assert reader.wait_for_claim({PATIENCE})"
    )
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    assert ended.stderr == b""
