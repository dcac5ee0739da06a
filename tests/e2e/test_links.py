"""Every relative link of the manual leads to a file, and to a heading if it names one."""

import re

from harness import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.M | re.S)


def anchors(page):
    """As GitHub makes them from the headings."""
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")
            for heading in re.findall(r"^#+ (.*)", prose(page), re.M)}


def links(page):
    """Each as its text, its file and its anchor."""
    for link in re.findall(r"\]\((?![a-z]+:)([^)]*)\)", prose(page)):
        path, _, anchor = link.partition("#")
        yield link, (page.parent / path).resolve() if path else page, anchor


def broken_links(page):
    return [link for link, file, anchor in links(page)
            if not file.exists() or anchor and anchor not in anchors(file)]


def test_a_missing_file_or_heading_is_noticed(tmp_path):
    page = tmp_path / "a.md"
    page.write_text("# The cgroup's `charge`\n```\n# comment\n[](code.md)\n```\n"
                    "[a\nb](#the-cgroups-charge) [c](a.md#comment) ![d](b.png) [e](https://e)\n")
    assert broken_links(page) == ["a.md#comment", "b.png"]


def test_every_link_resolves():
    assert [(page.name, link) for page in PAGES for link in broken_links(page)] == []


def test_every_page_is_linked_from_another():
    linked = {file for page in PAGES for _, file, _ in links(page) if file != page}
    assert len(PAGES) > 10 and [page.name for page in PAGES[1:] if page not in linked] == []
