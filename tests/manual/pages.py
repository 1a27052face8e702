"""The project's Markdown pages: their code blocks, links and anchors."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from markdown_it import MarkdownIt
from markdown_it.token import Token

ROOT = Path(__file__).resolve().parents[2]
NOT_RUN = re.compile(r"<!-- not run: \S.* -->\s*")
LONG_RUNS = re.compile(r"docs/(performance|testing)")
"""These pages' commands are benchmarks and long tests."""


@dataclass(frozen=True)
class Block:
    """A code block."""

    place: str
    """The page and the line."""
    language: str
    text: str
    excused: bool
    """Whether `<!-- not run: REASON -->` stands just above it, or its page is of long runs."""

    @property
    def is_run(self) -> bool:
        return self.language in ("sh", "console") and not self.excused

    def replacing(self, old: str, new: str) -> "Block":
        return replace(self, text=self.text.replace(old, new))


class Page:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = os.path.relpath(path, ROOT)
        self.tokens = MarkdownIt().enable("table").parse(path.read_text(encoding="utf-8"))

    def __repr__(self) -> str:
        return self.name

    def blocks(self) -> Iterator[Block]:
        for before, token in zip([None, *self.tokens], self.tokens, strict=False):
            if token.type in ("fence", "code_block") and token.map:
                excused = bool(before and NOT_RUN.fullmatch(before.content))
                excused |= bool(LONG_RUNS.match(self.name))
                place = f"{self.name}:{token.map[0] + 1}"
                yield Block(place, token.info, token.content, excused)

    def commands(self) -> str:
        """The text of the blocks that are run."""
        return "".join(block.text for block in self.blocks() if block.is_run)

    def links(self) -> Iterator[str]:
        """The targets of links and images."""
        for token in self.tokens:
            for child in token.children or []:
                if target := child.attrGet("href") or child.attrGet("src"):
                    yield str(target)

    def anchors(self) -> Iterator[str]:
        """The headings' anchors, as GitHub makes them."""
        seen: Counter[str] = Counter()
        for opening, heading in zip(self.tokens, self.tokens[1:], strict=False):
            if opening.type == "heading_open":
                slug = re.sub(r"[^\w\- ]", "", _plain(heading).lower()).replace(" ", "-")
                yield f"{slug}-{seen[slug]}" if seen[slug] else slug
                seen[slug] += 1


def _plain(inline: Token) -> str:
    return "".join(child.content for child in inline.children or [])


def every_page() -> list[Page]:
    found = []
    for folder, folders, files in os.walk(ROOT):
        made = ("target", "node_modules", "dist", "build")
        folders[:] = sorted(name for name in folders if name[0] != "." and name not in made)
        found += [Page(Path(folder, name)) for name in sorted(files) if name.endswith(".md")]
    return found


def manual() -> list[Page]:
    return [page for page in every_page() if re.match(r"README|docs/", page.name)]
