"""Which requests are answered locally, and which are sent."""

import asyncio
import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx
import pytest
from conftest import PATIENCE, Publish, Publisher, Stub, wait_until

from forestall import AsyncIdFilterTransport, IdFilterTransport, IdReader

TEMPLATE = "https://shop.example/products/{id}"
API = httpx.MockTransport(lambda _: httpx.Response(200))
SHARED = json.loads((Path(__file__).parents[2] / "conformance" / "routes.json").read_bytes())


@pytest.fixture
def reader(publish: Publish) -> Iterator[IdReader]:
    with IdReader(publish().url) as reader:
        assert reader.wait_for_claim(PATIENCE)
        yield reader


def client(reader: IdReader, template: str = TEMPLATE, **settings: Any) -> httpx.Client:
    settings.setdefault("transport", API)
    transport = IdFilterTransport(reader, template, **settings)
    return httpx.Client(transport=transport, base_url="https://shop.example")


def test_an_absent_id_gets_a_404_that_says_why(reader: IdReader, stub: Stub) -> None:
    with httpx.Client(transport=IdFilterTransport(reader, stub.origin + "/p/{id}")) as api:
        response = api.get(f"{stub.origin}/p/9?fields=name")
        assert api.get(f"{stub.origin}/p/1").status_code == 200
        head = api.head(f"{stub.origin}/p/9")
    assert (response.status_code, head.status_code, head.content) == (404, 404, b"")
    assert "id filter" in response.json()["why"]
    assert response.headers["Cache-Status"] == "forestall-client; detail=id-filter"
    assert response.elapsed.total_seconds() >= 0
    assert stub.requests == [("/p/1", b"")]
    assert reader.status().absent == 2


def test_the_async_transport_does_the_same(reader: IdReader, stub: Stub) -> None:
    async def statuses() -> list[int]:
        transport = AsyncIdFilterTransport(reader, stub.origin + "/p/{id}")
        async with httpx.AsyncClient(transport=transport, base_url=stub.origin) as api:
            calls = [api.get("/p/9"), api.get("/p/1"), api.post("/p")]
            return [(await call).status_code for call in calls]

    assert asyncio.run(statuses()) == [404, 200, 200]
    assert [path for path, _ in stub.requests] == ["/p/1", "/p"]


def test_whatever_the_api_might_read_otherwise_is_sent(reader: IdReader) -> None:
    api = client(reader)
    paths = ["09", "%39", "9;v=1", "9/", "9/reviews", "9.json", "search", ""]
    urls = [f"/products/{path}" for path in paths] + ["/v2/products/9", "/Products/9"]
    urls += [f"{origin}/products/9" for origin in ("http://shop.example", "https://shop.example:8")]
    assert [url for url in urls if api.get(url).status_code != 200] == []
    assert api.request("GET", "/products/9", content=b"x").status_code == 200
    assert api.get("/products/9", headers={"Host": "other.example"}).status_code == 200
    assert api.options("/products/9").status_code == 200
    assert api.get("https://SHOP.example:443/products/9").status_code == 404


def test_text_ids_are_skipped_only_if_they_match_a_pattern(publish: Publish) -> None:
    with IdReader(publish("sku-1", "text").url) as reader:
        assert reader.wait_for_claim(PATIENCE)
        assert client(reader).get("/products/sku-9").status_code == 200
        api = client(reader, TEMPLATE + ".json", id_pattern="sku-[0-9]+")
        ids = ["sku-9", "sku-1", "search", "sku-9x"]
        assert [api.get(f"/products/{id}.json").status_code for id in ids] == [404, 200, 200, 200]
        assert reader.status().absent == 1


def test_nothing_is_skipped_during_a_write_or_for_a_lease_after(reader: IdReader) -> None:
    other, during = client(reader), []

    def create(_: httpx.Request) -> httpx.Response:
        during.append(other.get("/products/9").status_code)
        raise httpx.ReadTimeout("the outcome is unknown")

    other.post("https://elsewhere.example/products")
    assert other.get("/products/9").status_code == 404
    with pytest.raises(httpx.ReadTimeout):
        client(reader, transport=httpx.MockTransport(create)).post("/products")
    assert during == [200]
    assert other.get("/products/9").status_code == 200
    reader._last_write -= 31
    wait_until(lambda: other.get("/products/9").status_code == 404)


def shop(publisher: Publisher, outcome: int | None = 200) -> httpx.MockTransport:
    """An API that makes row 4 at any POST, and announces nothing. Without a status, it times out."""

    def answer(request: httpx.Request) -> httpx.Response:
        if request.method == "GET":
            return httpx.Response(200)
        publisher.insert(4)
        if outcome is None:
            raise httpx.ReadTimeout("the outcome is unknown")
        return httpx.Response(outcome)

    return httpx.MockTransport(answer)


def test_a_post_is_read_back_once_a_second_on_default_settings(publish: Publish) -> None:
    publisher = publish(lease=None)
    with IdReader(publisher.url) as reader:
        api = client(reader, transport=shop(publisher))
        wait_until(lambda: api.get("/products/4").status_code == 404)
        api.post("/products")
        for _ in range(5):
            assert api.get("/products/4").status_code == 200
            time.sleep(1)
        wait_until(lambda: api.get("/products/9").status_code == 404)
        assert api.get("/products/4").status_code == 200


@pytest.mark.parametrize(
    ("flags", "register", "outcome"),
    [("", None, None), ("", "shop", 500), ("--every 1s --staleness 3s", None, 204)],
)
def test_a_write_is_read_back_though_the_lease_is_short(
    publish: Publish, flags: str, register: str | None, outcome: int | None
) -> None:
    publisher = publish(lease="100ms", flags=flags)
    with IdReader(publisher.url, register=register) as reader:
        api = client(reader, transport=shop(publisher, outcome))
        wait_until(lambda: api.get("/products/4").status_code == 404)
        with suppress(httpx.ReadTimeout):
            api.post("/graphql")

        def skips_again() -> bool:
            is_skipped = api.get("/products/9").status_code == 404
            assert api.get("/products/4").status_code == 200
            return is_skipped

        wait_until(skips_again)


@pytest.mark.parametrize(
    ("flags", "seconds"), [("--mode strict", 600), ("--every 1h --staleness 3h", 3 * 3600)]
)
def test_the_pause_after_a_write_is_the_lease_or_a_longer_staleness_bound(
    publish: Publish, flags: str, seconds: int
) -> None:
    with IdReader(publish(lease="10m", flags=flags).url) as reader:
        assert reader.wait_for_claim(PATIENCE)
        api = client(reader)
        api.delete("/cart")
        reader._last_write -= seconds
        assert api.get("/products/9").status_code == 200
        reader._last_write -= seconds * 0.03
        assert api.get("/products/9").status_code == 404


def test_a_forked_child_heeds_its_parents_write(publish: Publish) -> None:
    with IdReader(publish(lease="10m").url) as reader:
        api = client(reader)
        api.post("/products")
        if (child := os.fork()) == 0:
            try:
                has_claim = reader.wait_for_claim(PATIENCE)
                os._exit(0 if has_claim and api.get("/products/9").status_code == 200 else 1)
            finally:
                os._exit(2)
        assert os.waitpid(child, 0)[1] == 0


def test_the_routes_that_all_clients_share(publish: Publish) -> None:
    publisher = publish(" ".join(SHARED["ids"]), "text", flags="--rate 1e-9")
    with IdReader(publisher.url) as reader:
        assert reader.wait_for_claim(PATIENCE)
        for route in SHARED["routes"]:
            api = client(reader, "https://shop.example" + route["template"], id_pattern=".*")
            paths = route["skipped"] + route["sent"]
            assert [path for path in paths if api.get(path).status_code == 404] == route["skipped"]
        assert reader.status().absent == sum(len(route["skipped"]) for route in SHARED["routes"])
        api = client(reader, "https://shop.example/{shop}/{id}", id_pattern=".*")
        assert [api.get(path).status_code for path in ("/a/b", "/a\\b/c")] == [404, 200]


@pytest.mark.parametrize(
    "template",
    [
        "/p/{id}",
        "https://a.example/p",
        "https://{shop}.example/{id}",
        *(f"https://a.example{path}" for path in SHARED["refused_templates"]),
    ],
)
def test_a_bad_template_is_refused(stub: Stub, template: str) -> None:
    with IdReader(stub.url) as reader, pytest.raises(ValueError, match="a template looks like"):
        IdFilterTransport(reader, template)
