"""One browser for all the tests that a worker runs, since starting one takes most of their time."""

import json

import pytest

from browser import Browser
from harness import nmtbpf


@pytest.fixture(scope="session")
def chromium(tmp_path_factory):
    with Browser(tmp_path_factory.mktemp("chromium")) as started:
        yield started


@pytest.fixture
def page(chromium):
    """The browser. No script may fail in it."""
    yield chromium
    failures = [error for error in chromium.errors() if "exceptionDetails" in error]
    chromium.leave()
    assert not failures


@pytest.fixture
def show(page, tmp_path):
    """Converts a report and opens its page, which must log no error and fetch nothing."""
    html = tmp_path / "page.html"

    def open_page(report, zone="UTC", **options):
        (tmp_path / "report.json").write_text(json.dumps(report))
        done = nmtbpf("report", tmp_path / "report.json", "-q", "--html", html, env={"TZ": zone})
        assert done.returncode == 0, done.stderr
        page.open(html, **options)
        return page

    yield open_page
    assert not page.errors()
    assert {url for url in page.requests() if not url.startswith(("data:", "blob:"))} \
        == {html.as_uri()}
