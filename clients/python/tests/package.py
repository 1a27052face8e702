"""Builds the package, installs it into an empty project, and runs the README's examples there."""

import re
import subprocess
import sys
import venv
from pathlib import Path

from conftest import TOKEN, Publish

PROJECT = Path(__file__).parents[1]


def test_the_installed_package_runs_the_readme(publish: Publish, tmp_path: Path) -> None:
    # The wheel is built from the source archive, so both are shown to be whole.
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", str(tmp_path)]
    subprocess.run([*build, PROJECT], check=True)
    venv.create(tmp_path / "venv", symlinks=True)
    python, [wheel] = tmp_path / "venv/bin/python", tmp_path.glob("*.whl")
    pip = [sys.executable, "-m", "pip", "--python", str(python)]
    subprocess.run([*pip, "install", "--no-compile", wheel], check=True)
    assert list(tmp_path.glob("venv/lib/*/site-packages/forestall/py.typed"))

    publisher = publish(lease="2s")
    examples = re.findall(r"```python\n(.*?)```", (PROJECT / "README.md").read_text(), re.DOTALL)
    assert len(examples) == 2
    # Its API is the publisher too, so that a request that does leave stays within this test.
    origin = publisher.url.removesuffix("/sets/products")
    for example in examples:
        printed = subprocess.check_output(
            [python, "-I", "-c", re.sub(r"http://127\.0\.0\.1:\d+", origin, example)],
            cwd=publisher.folder,
            env={"FORESTALL_TOKEN": TOKEN},
            text=True,
        )
        assert printed.splitlines() == re.findall(r"print\(.*  # (.*)", example)
    assert (publisher.folder / "ids.txt").read_text() == "1\n2\n3\n4\n"
