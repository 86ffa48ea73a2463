"""Every link in the Markdown files, and every page that the source names, leads somewhere."""

import re
import subprocess
from pathlib import Path

from support.docs import DOCS

ROOT = DOCS.parent
PAGES = sorted([*ROOT.glob("*.md"), *DOCS.rglob("*.md")])


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links(page):
    return re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page))


def leads_somewhere(link, source: Path, folder: Path):
    path, _, anchor = link.partition("#")
    target = folder / path if path else source
    return target.exists() and (not anchor or anchor in anchors(target))


def test_every_relative_link_and_anchor_leads_somewhere():
    found = [(page, link) for page in PAGES for link in links(page)]
    assert len(found) > 100
    broken = [
        f"{page.relative_to(ROOT)}: {link}"
        for page, link in found
        if not leads_somewhere(link, page, page.parent)
    ]
    assert broken == []


def test_every_docs_page_that_a_file_names_exists():
    search = ["git", "grep", "-I", "-o", "-E", r"docs/[a-z/-]+\.md(#[a-z0-9-]+)?"]
    lines = subprocess.check_output(search, cwd=ROOT, text=True).splitlines()
    assert len(lines) > 10
    assert [line for line in lines if not leads_somewhere(line.split(":")[1], ROOT, ROOT)] == []


def test_the_readme_links_to_every_page():
    linked = {ROOT / link.partition("#")[0] for link in links(ROOT / "README.md")}
    assert set(PAGES) - linked == {ROOT / "README.md"}
