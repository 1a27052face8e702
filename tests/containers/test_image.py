"""What `make image` builds loads into the usual tools, and serves with no privileges."""

import filecmp
import json
import os
import ssl
import subprocess
import sys
import tempfile
from pathlib import Path

from container import USER_ID, Container, eventually, get
from pages import ROOT
from servers import origin, running

ROOTS = "/etc/ssl/certs/ca-certificates.crt"


def output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def test_one_binary_always_gives_the_same_image(binary: Path, image: Path, tmp_path: Path) -> None:
    build: list[str | Path] = [sys.executable, ROOT / "packaging/image/build.py", binary, tmp_path]

    subprocess.run(build, check=True, umask=0o077, env=os.environ | {"TZ": "Asia/Tokyo"})

    assert filecmp.cmp(image, tmp_path / image.name, shallow=False)


def test_it_is_also_an_archive_for_docker(image: Path, tmp_path: Path) -> None:
    output("skopeo", "copy", f"docker-archive:{image}", f"dir:{tmp_path}/copy")

    config = json.loads(output("skopeo", "inspect", "--config", f"dir:{tmp_path}/copy"))
    assert config["config"]["User"] == f"{USER_ID}:{USER_ID}"


def test_podman_loads_it_under_the_name_in_the_manifests(image: Path) -> None:
    # Podman refuses paths as long as those of `tmp_path`.
    with tempfile.TemporaryDirectory() as scratch:
        folders = [f"--{name}={scratch}/{name}" for name in ("root", "runroot", "tmpdir")]
        podman = ["podman", *folders, "--storage-driver=vfs", "--events-backend=none"]
        output(*podman, "load", "--input", image)
        name = output(*podman, "images", "--format", "{{.Repository}}:{{.Tag}}").strip()

    assert f"image: {name}\n" in (ROOT / "packaging/kubernetes/statefulset.yaml").read_text()


def test_it_serves_as_it_is_with_no_privileges_and_without_io_uring(container: Container) -> None:
    container.start()

    assert "Forestall is running" in get("/").text
    process = Path(f"/proc/{container.pid()}")
    status = dict(line.split(":\t") for line in (process / "status").read_text().splitlines())
    assert status["Uid"].split() == [str(USER_ID)] * 4
    assert (int(status["CapBnd"], 16), status["NoNewPrivs"], status["Seccomp"]) == (0, "1", "2")
    assert os.statvfs(process / "root").f_flag & os.ST_RDONLY
    assert not any("io_uring" in os.readlink(file) for file in (process / "fd").iterdir())
    container.terminate()
    assert container.wait() == 0
    assert "WARN" not in container.log()


def test_it_serves_a_mounted_site(container: Container) -> None:
    container.mount(ROOT / "examples/site", "/srv/www")
    container.start()

    assert get("/style.css").text == (ROOT / "examples/site/style.css").read_text()
    assert get("/nothing").status == 404


def test_it_serves_a_site_from_a_config_map(container: Container) -> None:
    site = container.volume("/srv/www", {"index.html": "old", "gone.txt": "gone"})
    container.start()
    assert get("/").text == "old"

    site.update({"index.html": "new", "added.txt": "added"})

    eventually("the site has changed", lambda: get("/").text == "new")
    eventually("the file is there", lambda: get("/added.txt").text == "added")
    eventually("the file is gone", lambda: get("/gone.txt").status == 404)
    assert get("/..data/index.html").status == 404


def test_it_resolves_an_origin_caches_it_and_purges(container: Container) -> None:
    container.start("serve", "--origin", "http://app", "--listen", "0.0.0.0:8080")

    assert get("/a").text == "/a"
    assert "hit" in get("/a").cache_status
    container.run("purge", "--url", "http://127.0.0.1:8080/a")
    assert "uri-miss" in get("/a").cache_status
    assert "on disk in /var/cache/forestall/" in container.log()


def test_it_runs_as_any_user_of_group_0(container: Container) -> None:
    container.user = {"uid": 1000680000, "gid": 0}
    container.start("serve", "--origin", "http://app", "--listen", "0.0.0.0:8080")

    assert get("/a").text == "/a"
    assert "WARN" not in container.log()


def test_it_trusts_the_roots_in_its_bundle(container: Container, certificates: list[Path]) -> None:
    public = ssl.create_default_context(cafile=container.root / ROOTS.lstrip("/"))
    assert "ISRG Root X1" in str(public.get_ca_certs())
    serve = ["serve", "--origin", "https://127.0.0.1:443", "--listen", "0.0.0.0:8080"]
    serve += ["--origin-host", "127.0.0.1"]

    with running(origin(443, certificates[0])):
        container.start(*serve)
        assert get("/a").status == 502
        container.kill()

        container.mount(certificates[0] / "ca.pem", ROOTS)
        container.start(*serve)
        assert get("/a").status == 200
