"""Each kind of file in a mounted Secret is taken up when the kubelet replaces it."""

import base64
import hashlib
import ssl
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest
from container import Container, Volume, eventually, get
from servers import Origin, origin, running

SITE = "[[site]]\nrespond = 'ok'\n"


def start(container: Container, settings: str, secrets: dict[str, str]) -> Volume:
    """The settings name the Secret's files as `../secrets/NAME`."""
    container.volume("/etc/forestall", {"forestall.toml": settings})
    secret = container.volume("/etc/secrets", secrets)
    container.start()
    return secret


def server_files(folder: Path) -> dict[str, str]:
    return {name: (folder / name).read_text() for name in ("server.pem", "server.key", "ca.pem")}


def trusting(folder: Path) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=folder / "ca.pem")


TLS = """
tls.listen = 8443
tls.certificate = [{ chain = '../secrets/server.pem', key = '../secrets/server.key' }]
"""


def test_a_certificate_and_its_key(container: Container, certificates: list[Path]) -> None:
    old, new = certificates
    secret = start(container, TLS + SITE, server_files(old))
    assert get("/", port=8443, tls=trusting(new)).status == 0

    secret.update(server_files(new))

    eventually("it is served", lambda: get("/", port=8443, tls=trusting(new)).status == 200)


def test_the_authority_for_clients(container: Container, certificates: list[Path]) -> None:
    old, new = certificates
    secret = start(
        container, f"{TLS}{SITE}client_certificate = '../secrets/ca.pem'", server_files(old)
    )
    client = trusting(old)
    client.load_cert_chain(new / "server.pem", new / "server.key")
    assert get("/", port=8443, tls=client).status != 200

    secret.update(server_files(old) | {"ca.pem": (new / "ca.pem").read_text()})

    eventually("the client is let in", lambda: get("/", port=8443, tls=client).status == 200)


def test_the_authority_for_an_origin(container: Container, certificates: list[Path]) -> None:
    old, new = certificates
    site = "[[site]]\norigin = 'https://127.0.0.1:443'\norigin_ca = '../secrets/ca.pem'"
    with running(origin(443, new)):
        secret = start(container, site, server_files(old))
        assert get("/").status == 502

        secret.update(server_files(new))

        eventually("the origin is trusted", lambda: get("/").status == 200)


def test_passwords(container: Container) -> None:
    def users(password: str) -> dict[str, str]:
        hashed = subprocess.check_output(["openssl", "passwd", "-apr1", password], text=True)
        return {"users": f"ann:{hashed}"}

    def status(password: str) -> int:
        credentials = base64.b64encode(f"ann:{password}".encode()).decode()
        return get("/", {"Authorization": f"Basic {credentials}"}).status

    secret = start(container, f"{SITE}basic_auth = '../secrets/users'", users("old"))
    assert status("old") == 200

    secret.update(users("new"))

    eventually("the old password fails", lambda: status("old") == 401)
    assert status("new") == 200


def test_signing_secrets(container: Container) -> None:
    def secrets(seed: bytes) -> dict[str, str]:
        return {"urls": hashlib.sha256(seed).hexdigest()}

    def signed() -> str:
        sign = ["sign", "--secrets", "/etc/secrets/urls", "--expires-in", "1h"]
        return container.run(*sign, "http://127.0.0.1:8080/a").strip()

    secret = start(container, f"{SITE}signed_urls = '../secrets/urls'", secrets(b"old"))
    old = signed()
    assert get(old).status == 200

    secret.update(secrets(b"new"))

    eventually("the old link fails", lambda: get(old).status == 403)
    assert get(signed()).status == 200


@pytest.mark.parametrize(("key", "status"), [("allow_file", 200), ("deny_file", 403)])
def test_a_list_of_networks(container: Container, key: str, status: int) -> None:
    secret = start(container, f"{SITE}{key} = '../secrets/list'", {"list": "192.0.2.1"})
    assert get("/").status != status

    secret.update({"list": "127.0.0.1"})

    eventually("the list holds", lambda: get("/").status == status)


def test_the_token_for_an_id_publisher(container: Container) -> None:
    ids = "ids.a = { url = 'http://127.0.0.1/sets/a', read_token_file = '../secrets/token' }\n"
    site = "[[site]]\n[[site.route]]\npath = '/{id}'\norigin = 'http://app'\nids = 'a'"
    secret = start(container, ids + site, {"token": "old"})
    eventually("it is sent", lambda: "Bearer old" in Origin.authorizations)

    secret.update({"token": "new"})

    eventually("it is sent", lambda: "Bearer new" in Origin.authorizations)


@contextmanager
def nats(token: str, folder: Path) -> Iterator[None]:
    command = ["nats-server", "--addr=127.0.0.1", "--jetstream", f"--store_dir={folder}"]
    with subprocess.Popen([*command, f"--auth={token}"]) as server:
        try:
            yield
        finally:
            server.terminate()


def test_credentials_for_nats_at_the_next_connection(container: Container, tmp_path: Path) -> None:
    def is_connected() -> bool:
        return "forestall_fleet_connected 1" in get("/metrics", port=8790).text.splitlines()

    fleet = "fleet = { nats = 'nats://127.0.0.1:4222', token_file = '../secrets/token' }\n"
    with nats("old", tmp_path):
        secret = start(container, fleet + SITE, {"token": "old"})
        eventually("it connects", is_connected)
        secret.update({"token": "new"})
    eventually("it is cut off", lambda: not is_connected())

    with nats("new", tmp_path):
        eventually("it connects", is_connected)


def test_the_admin_token(container: Container) -> None:
    secret = start(container, f"token_file = '../secrets/token'\n{SITE}", {"token": "old"})

    secret.update({"token": "new"})

    eventually("it reloads", lambda: "reloaded" in container.log())
    purge = ["purge", "--all", "--token-file", "/etc/secrets/token"]
    assert container.run(*purge) == "purged\n"
