"""FORESTALL names the binary under test."""

import os
from pathlib import Path

import pytest
from pages import ROOT


@pytest.fixture(scope="session")
def binary() -> Path:
    return Path(os.environ.get("FORESTALL", ROOT / "target/debug/forestall")).resolve(strict=True)
