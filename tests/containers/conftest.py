"""FORESTALL names the binary to pack. `make test-image` gives the tests a network of their own."""

import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest
from container import Container
from namespaces import bring_up_loopback
from pages import ROOT
from servers import name_server, origin, running


@pytest.fixture(scope="session")
def binary() -> Path:
    return Path(os.environ.get("FORESTALL", ROOT / "target/debug/forestall")).resolve(strict=True)


@pytest.fixture(scope="session")
def image(binary: Path, tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, ROOT / "packaging/image/build.py", binary, folder], check=True)
    [built] = folder.iterdir()
    return built


@pytest.fixture(scope="session")
def bundle(image: Path, tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("unpacked")
    layout = f"{folder}/layout:test"
    subprocess.run(["skopeo", "copy", f"oci-archive:{image}", f"oci:{layout}"], check=True)
    subprocess.run(["umoci", "unpack", "--image", layout, folder / "bundle"], check=True)
    return folder / "bundle"


@pytest.fixture(scope="session")
def network() -> Iterator[None]:
    """An origin on port 80, which DNS calls `app`."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run `make test-image`"
    bring_up_loopback()
    with running(origin(80)), running(name_server()):
        yield


@pytest.fixture
def container(bundle: Path, network: None, tmp_path: Path) -> Iterator[Container]:
    made = Container(bundle, tmp_path)
    yield made
    made.kill()
    print(made.log())


@pytest.fixture(scope="session")
def certificates(tmp_path_factory: pytest.TempPathFactory) -> list[Path]:
    """Two folders, each with an authority and its certificate for 127.0.0.1."""
    folders = [tmp_path_factory.mktemp("certificates") for _ in range(2)]
    for folder in folders:
        subprocess.run([ROOT / "scripts/make-certificate", folder], check=True)
    return folders
