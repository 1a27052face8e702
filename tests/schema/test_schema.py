"""`forestall schema` accepts what `check` accepts, in an editor's validator and in a strict one."""

import json
import os
import re
import subprocess
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
import yaml
from jsonschema import Draft7Validator
from pages import ROOT, manual

BINARY = Path(os.environ.get("FORESTALL", ROOT / "target/debug/forestall")).resolve()
ROUTE = "[[site]]\n[[site.route]]\npath = '/*'\n"

OTHER_SPELLINGS = f"""
listen = 8080
admin = false
workers = '${{WORKERS:-2}}'
filters = 'OFF'
cache = {{ disk = 0, memory = '1.5 GiB', admit = '${{ADMIT}}', write_budget = '5GB/day' }}
origins.app = {{ servers = '${{SERVERS[@]}}', weights = '${{WEIGHTS[@]}}' }}
{ROUTE}
ttl = 0
stale_if_error = '1h 30m'
status_ttl = {{ 404 = '10s', 5xx = '${{TTL}}', any = '0' }}
when = [{{ header.A = true }}, {{ query.b = [1, {{ regex = 'c' }}] }}]
basic_auth = 'users'
rate = false
"""

WRONG = [
    "lisen = 80",
    "workers = 0",
    "workers = 'two'",
    "filters = 'maybe'",
    "client_timeout = 60",
    "client_timeout = '60'",
    "cache.memory = 'lots'",
    "cache.admit = 'never'",
    "origins.app.weights = [1]",
    "[site]",
    "[[site]]\npath = '/*'",
    "[[site]]\nttl = 'soon'",
    "[[tls.certificate]]\nkey = 'key.pem'",
    f"{ROUTE}orign = 'http://127.0.0.1:3000'",
    f"{ROUTE}status_ttl = {{ 99 = '1m' }}",
    f"{ROUTE}when.heder.A = true",
    f"{ROUTE}when.header.A = {{ regx = 'a' }}",
    f"{ROUTE}basic_auth = {{ realm = 'Shop' }}",
]


def forestall(*args: str | Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run([BINARY, *args], capture_output=True, text=True, check=False)


def valid_configurations() -> Iterator[tuple[str, str]]:
    """Each with its place. A publisher's file has other keys."""
    yield "other spellings", OTHER_SPELLINGS
    for path in [*ROOT.glob("examples/**/*.toml"), *ROOT.glob("packaging/**/forestall.toml")]:
        yield str(path.relative_to(ROOT)), path.read_text()
    config_map = yaml.safe_load((ROOT / "packaging/kubernetes/configmap.yaml").read_text())
    yield "the ConfigMap", config_map["data"]["forestall.toml"]
    for block in [block for page in manual() for block in page.blocks()]:
        if block.language == "toml" and "sets" not in tomllib.loads(block.text):
            yield block.place, block.text
    for path in ROOT.glob("tests/import/configurations/*.conf"):
        imported = forestall("import", "nginx", path).stdout
        assert "[[site]]" in imported, path
        yield f"the import of {path.name}", imported


@pytest.fixture(scope="module")
def schema_file(tmp_path_factory: pytest.TempPathFactory) -> Path:
    path = tmp_path_factory.mktemp("schema") / "forestall.schema.json"
    path.write_text(forestall("schema").stdout)
    return path


@pytest.fixture(scope="module")
def schema(schema_file: Path) -> dict[str, Any]:
    return dict(json.loads(schema_file.read_text()))


def taplo_errors(text: str, schema_file: Path) -> str:
    """Names the schema in the file's first line, as the manual says to."""
    path = schema_file.with_name("forestall.toml")
    path.write_text(f"#:schema ./{schema_file.name}\n{text}")
    taplo = Path(sys.executable).with_name("taplo")
    done = subprocess.run([taplo, "check", path], capture_output=True, text=True, check=False)
    return f"status {done.returncode}: {done.stderr}" if done.returncode else ""


@pytest.mark.parametrize("text", [pytest.param(text, id=at) for at, text in valid_configurations()])
def test_a_valid_configuration_passes(text: str, schema: dict[str, Any], schema_file: Path) -> None:
    Draft7Validator(schema).validate(tomllib.loads(text))
    assert not taplo_errors(text, schema_file)


@pytest.mark.parametrize("text", WRONG)
def test_a_wrong_one_fails(text: str, schema: dict[str, Any], schema_file: Path) -> None:
    assert not Draft7Validator(schema).is_valid(tomllib.loads(text))
    assert taplo_errors(text, schema_file)
    checked = forestall("check", "--config", schema_file.with_name("forestall.toml"))
    assert re.search(r"forestall\.toml:\d+:\d+: ", checked.stderr)


def test_it_is_draft_7_and_describes_every_key(schema: dict[str, Any]) -> None:
    Draft7Validator.check_schema(schema)
    for table in [schema, *schema["definitions"].values()]:
        for name, key in table.get("properties", {}).items():
            assert "$ref" in key or "](" not in key["description"], name
    assert schema["properties"]["client_timeout"]["description"].endswith("Default: `60s`.")
