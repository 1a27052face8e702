"""Every relative link leads somewhere, and every page of the manual can be reached."""

from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from pages import ROOT, Page, every_page, manual


def relative_links(page: Page) -> Iterator[tuple[str, Path, str]]:
    """Each link as it is written, with its file and its anchor."""
    for link in page.links():
        url = urlsplit(link)
        if not url.scheme:
            path = page.path.parent / unquote(url.path) if url.path else page.path
            yield link, path.resolve(), unquote(url.fragment)


def broken_links(page: Page) -> list[str]:
    return [
        link
        for link, path, anchor in relative_links(page)
        if not path.exists() or (anchor and anchor not in Page(path).anchors())
    ]


@pytest.mark.parametrize("page", every_page(), ids=str)
def test_links_and_anchors_resolve(page: Page) -> None:
    assert broken_links(page) == []


def test_a_missing_file_or_anchor_is_noticed(tmp_path: Path) -> None:
    path = tmp_path / "a.md"
    path.write_text("# The `x.y` key\n\n[1](#the-xy-key) [2](#other) [3](b.md) ![4](a.png)\n")

    assert broken_links(Page(path)) == ["#other", "b.md", "a.png"]


def test_the_readme_leads_to_every_page_of_the_manual() -> None:
    reached, waiting = set(), [ROOT / "README.md"]
    while waiting:
        if (path := waiting.pop()) not in reached and path.suffix == ".md" and path.exists():
            reached.add(path)
            waiting += [target for _, target, _ in relative_links(Page(path))]

    assert [page for page in manual() if page.path not in reached] == []
