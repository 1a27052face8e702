"""The manifests are valid, and the pod that they describe works."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest
import yaml
from container import Container, Volume, eventually, get
from pages import ROOT

MANIFESTS = ROOT / "packaging/kubernetes"
[CONFIG_MAP] = yaml.safe_load_all((MANIFESTS / "configmap.yaml").read_text())
[STATEFUL_SET] = yaml.safe_load_all((MANIFESTS / "statefulset.yaml").read_text())
POD: dict[str, Any] = STATEFUL_SET["spec"]["template"]["spec"]
[EDGE] = POD["containers"]
SETTINGS: str = CONFIG_MAP["data"]["forestall.toml"]


def validate(version: str, *files: Path) -> int:
    validator = Path(sys.executable).with_name("kubernetes-validate")
    return subprocess.call([validator, "--strict", "--kubernetes-version", version, *files])


@pytest.mark.parametrize("version", ["1.27", "1.37"])
def test_the_manifests_pass_the_schemas(version: str) -> None:
    assert validate(version, *MANIFESTS.iterdir()) == 0


def test_a_misspelt_field_does_not(tmp_path: Path) -> None:
    wrong = tmp_path / "wrong.yaml"
    wrong.write_text((MANIFESTS / "statefulset.yaml").read_text().replace("readOnlyRoot", "roRoot"))

    assert validate("1.37", wrong) != 0


@dataclass(frozen=True)
class Pod:
    container: Container
    config_map: Volume

    def start(self) -> None:
        self.container.start(*EDGE["args"])

    def set_up_with(self, keys: str) -> None:
        self.config_map.update({"forestall.toml": SETTINGS + keys})


@pytest.fixture
def pod(container: Container) -> Pod:
    """Running, with the manifests' user, environment, volumes and arguments."""
    security = POD["securityContext"]
    container.user = {"uid": security["runAsUser"], "gid": security["runAsGroup"]}
    container.env |= {it["name"]: it["value"] for it in EDGE["env"]}
    volumes = {}
    for mount in EDGE["volumeMounts"]:
        if mount["name"] == "data":
            folder = container.scratch / mount["subPath"]
            folder.mkdir()
            os.chown(folder, 0, security["fsGroup"])
            folder.chmod(0o2775)
            container.mount(folder, mount["mountPath"], is_read_only=False)
        else:
            files = CONFIG_MAP["data"] if mount["name"] == "config" else {}
            volumes[mount["name"]] = container.volume(mount["mountPath"], files)
    made = Pod(container, volumes["config"])
    made.start()
    return made


def probe(name: str) -> int:
    request = EDGE[name]["httpGet"]
    [port] = [it["containerPort"] for it in EDGE["ports"] if it["name"] == request["port"]]
    return get(request["path"], {"Host": f"10.0.0.7:{port}"}, port).status


def test_the_probes_pass_and_the_cache_outlasts_the_pod(pod: Pod) -> None:
    assert [probe(it) for it in ("startupProbe", "readinessProbe", "livenessProbe")] == [200] * 3
    assert [get("/a").text for _ in range(3)] == ["/a"] * 3

    pod.container.terminate()
    assert pod.container.wait() == 0
    pod.start()

    assert "hit; detail=disk" in get("/a").cache_status
    assert "WARN" not in pod.container.log()


def test_a_stopping_pod_is_not_ready_and_still_serves(pod: Pod) -> None:
    pod.container.terminate()

    eventually("the probe fails", lambda: probe("readinessProbe") != 200)
    assert probe("readinessProbe") == 503
    assert get("/a").status == 200
    assert pod.container.wait() == 0


def test_a_changed_config_map_is_taken_up_and_a_wrong_one_is_not(pod: Pod) -> None:
    route = "[[site.route]]\npath = '/version'\nrespond = '{}'\n"
    pod.set_up_with(route.format("first"))
    eventually("it is taken up", lambda: get("/version").text == "first")

    pod.set_up_with("wrong = 1")
    eventually("it is refused", lambda: "not reloaded" in pod.container.log())
    assert get("/version").text == "first"

    pod.set_up_with(route.format("second"))
    eventually("it is taken up", lambda: get("/version").text == "second")
    assert pod.container.log().count("not reloaded") == 1


def test_check_works_in_the_pod(pod: Pod) -> None:
    printed = pod.container.run("check", "--config", "/etc/forestall/forestall.toml", "--print")

    assert 'origin = "http://app:80"' in printed


def test_reload_works_in_the_pod(pod: Pod) -> None:
    assert "reloaded" in pod.container.run("reload")
