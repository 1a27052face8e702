"""The manual's commands do what it shows, and its configurations are valid.

A block that cannot be run has `<!-- not run: REASON -->` above it.
"""

import re
from pathlib import Path

import pytest
from namespaces import follow
from pages import Page, manual

TESTED = {"sh", "console", "toml"}
QUOTED = {"text", "json", "nginx", "python", "rust"}
"""Output, and other programs' languages."""


@pytest.mark.parametrize("page", manual(), ids=str)
def test_no_block_escapes_under_another_language(page: Page) -> None:
    for block in page.blocks():
        assert block.language in TESTED | QUOTED, block.place
        if block.language in QUOTED:
            assert not re.search(r"^(\$ |forestall |\[\[site)", block.text, re.M), block.place


def has_work(page: Page) -> bool:
    return any(block.is_run or block.language == "toml" for block in page.blocks())


@pytest.mark.parametrize("page", [page for page in manual() if has_work(page)], ids=str)
def test_a_reader_can_follow(page: Page, binary: Path) -> None:
    problem = follow(page.path, binary.parent)
    assert not problem, problem


@pytest.mark.parametrize(
    ("block", "complaint"),
    [
        ("sh\nforestall serve nowhere", "nowhere"),
        ("sh\nforestall filter inspect nothing | cat", "status 1"),
        ("console\n$ forestall --version\nvarnish …", "printed\nforestall"),
        ("toml\nlisen = 80", "lisen"),
    ],
)
def test_a_wrong_page_fails(block: str, complaint: str, binary: Path, tmp_path: Path) -> None:
    page = tmp_path / "wrong.md"
    page.write_text(f"# Wrong\n\n```{block}\n```\n", encoding="utf-8")

    problem = follow(page, binary.parent)

    assert "wrong.md:3: " in problem
    assert complaint in problem
