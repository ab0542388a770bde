"""Links in the Markdown files, and pages that the source names, lead somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
MANUAL = sorted((ROOT / "docs").rglob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *MANUAL]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())


def prose(page):
    """The page without its fenced code."""
    return re.sub(r"(?ms)^```.*?^```$", "", page.read_text("utf-8"))


def anchors(page):
    """The anchors that GitHub gives to the page's headings."""
    headings = re.findall(r"(?m)^#+ (.+)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """Each link within the repository, as a path and an anchor."""
    for target in re.findall(r"\]\(([^)\s]+)\)", prose(page)):
        if "://" not in target:
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


@every_page
def test_links_lead_to_files_and_headings(page):
    broken = [
        f"{path.name}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


@every_page
def test_source_files_that_a_page_names_exist(page):
    """A page may shorten a path, as in `kvcache/paged.py`."""
    sources = [
        path for folder in ("src", "native", "tests", "benchmarks", "examples") for path in (ROOT / folder).rglob("*.*")
    ]
    named = re.findall(r"`([\w/]+/\w+\.(?:py|cpp|h|inc))`", prose(page))
    assert [name for name in named if not any(source.match(name) for source in sources)] == []


def test_the_readme_links_to_every_page():
    assert set(MANUAL) - {path for path, _ in links(ROOT / "README.md")} == set()


def test_pages_that_the_source_names_exist():
    sources = [path for folder in ("src", "benchmarks", "examples") for path in (ROOT / folder).rglob("*.py")]
    named = {name for source in sources for name in re.findall(r"docs/[\w/-]+\.md", source.read_text("utf-8"))}
    assert named and [name for name in named if not (ROOT / name).exists()] == []
