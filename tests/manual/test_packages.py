"""What `make dist` builds works outside the checkout, and so does `cargo install --git`."""

import gzip
import os
import subprocess
from pathlib import Path

import pytest
from namespaces import follow
from pages import ROOT

INSTALLED = Path(__file__).with_name("installed.md")


def output(*command: str | Path, **env: str) -> str:
    done = subprocess.run(command, env=os.environ | env, stdout=subprocess.PIPE, check=True)
    return done.stdout.decode()


def assert_works(programs: Path) -> None:
    assert (programs / "forestall").is_file()
    problem = follow(INSTALLED, programs)
    assert not problem, problem


@pytest.fixture(scope="module")
def dist(binary: Path, tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("dist")
    quickly = {"DPKG_DEB_COMPRESSOR_TYPE": "gzip", "DPKG_DEB_COMPRESSOR_LEVEL": "1"}
    output(ROOT / "packaging/build", binary, folder, **quickly)
    return folder


def dpkg(root: Path, *action: str | Path) -> None:
    """Installs or removes under `root`. The package's scripts see no running systemd."""
    database = root / "var/lib/dpkg"
    for folder in ("info", "updates"):
        (database / folder).mkdir(parents=True, exist_ok=True)
    (database / "status").touch()
    without_systemd = ["sh", "-c", 'mount -t tmpfs none /run && exec "$@"', "sh"]
    as_root = ["unshare", "--map-root-user", "--mount", *without_systemd]
    flags = [f"--root={root}", f"--log={os.devnull}", "--force-script-chrootless,depends,unsafe-io"]
    output(*as_root, "dpkg", *flags, *action, PATH=f"{os.environ['PATH']}:/usr/sbin:/sbin")


@pytest.fixture(scope="module")
def package(dist: Path, tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The root of an empty system, into which the Debian package has been installed."""
    root = tmp_path_factory.mktemp("root")
    dpkg(root, "--install", *dist.glob("*.deb"))
    return root


def test_the_debian_package_serves_a_folder_and_proxies_an_origin(package: Path) -> None:
    assert_works(package / "usr/bin")


def test_the_tarball_serves_a_folder_and_proxies_an_origin(dist: Path, tmp_path: Path) -> None:
    [tarball] = dist.glob("*.tar.gz")
    output("tar", "-xf", tarball, "-C", tmp_path, "--strip-components=1")
    assert_works(tmp_path / "bin")


def test_the_service_has_valid_settings_that_an_upgrade_keeps(package: Path) -> None:
    settings = "/etc/forestall/forestall.toml"

    assert f"--config {settings}" in (package / "lib/systemd/system/forestall.service").read_text()
    assert settings in (package / "var/lib/dpkg/info/forestall.conffiles").read_text().split()
    output(package / "usr/bin/forestall", "check", "--config", f"{package}{settings}")


def test_the_service_is_enabled_and_its_sockets_are_not(package: Path) -> None:
    enabled = (package / "etc/systemd/system").glob("*.wants/*")

    assert [link.name for link in enabled] == ["forestall.service"]


def test_a_removal_keeps_settings_and_state_and_a_purge_does_not(
    dist: Path, tmp_path: Path
) -> None:
    dpkg(tmp_path, "--install", *dist.glob("*.deb"))
    kept = [tmp_path / "etc/forestall/forestall.toml", tmp_path / "var/lib/private/forestall"]
    kept[1].mkdir(parents=True)

    dpkg(tmp_path, "--remove", "forestall")
    assert not (tmp_path / "usr/bin/forestall").exists()
    assert all(path.exists() for path in kept)

    dpkg(tmp_path, "--purge", "forestall")
    assert not any(path.exists() for path in kept)


def test_the_package_names_its_libraries_and_their_licences(package: Path) -> None:
    notices = package / "usr/share/doc/forestall/THIRD-PARTY-NOTICES.gz"
    text = gzip.decompress(notices.read_bytes()).decode()

    assert "libc6 (>= " in (package / "var/lib/dpkg/status").read_text()
    assert "\n  hyper 1." in text
    assert "Sean McArthur" in text, "hyper's own notice"
    assert "Daan Leijen" in text, "that of mimalloc, a C library"
    assert "\n  proptest " not in text, "only tests use it"


def test_every_man_page_renders_without_a_warning_and_has_examples(package: Path) -> None:
    pages = sorted((package / "usr/share/man/man1").iterdir())
    assert {"forestall.1.gz", "forestall-ids-publish.1.gz"} <= {page.name for page in pages}

    for page in pages:
        command = ["groff", "-man", "-t", "-Tutf8", "-ww", "-P-cbou"]
        roff = gzip.decompress(page.read_bytes())
        shown = subprocess.run(command, input=roff, capture_output=True, check=True)
        assert shown.stderr == b"", page.name
        assert b"\nEXAMPLES\n" in shown.stdout, page.name


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("ids pu", "publish"),
        ("serve --origin-h", "--origin-host"),
        ("serve --admit s", "second-hit"),
    ],
)
def test_shells_complete(package: Path, shell: str, typed: str, offered: str) -> None:
    share = package / "usr/share"
    press_tab = Path(__file__).with_name("complete") / f"tab.{shell}"

    assert offered in output(
        shell, press_tab, share, f"forestall {typed}", HOME=str(package.parent)
    )


@pytest.mark.cargo_install
def test_cargo_installs_it_from_git(tmp_path: Path) -> None:
    output("cargo", "install", "--locked", "--git", ROOT.as_uri(), "forestall", "--root", tmp_path)
    assert_works(tmp_path / "bin")
