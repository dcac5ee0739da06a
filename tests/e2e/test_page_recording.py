"""The page of a recording tells which code grew in the span that the reader chooses."""

import json
import re
import signal

import pytest

from cgroups import limited_cgroup, move_to
from harness import MIB, Process, attach, build, nmtbpf
from puppets import attached


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    """Two incidents and an OOM kill, and then a new process. Gives the page and the timeline."""
    work = tmp_path_factory.mktemp("story")
    folder = work / "<img src=x>"

    def grow(*commands):
        for command in "map_tiles 0", *commands:
            target.ask(command)
            tracker.snapshot()

    with limited_cgroup(160 * MIB) as cgroup, Process(build("incidents.c")) as target:
        target.read_line()
        move_to(cgroup, target.pid)
        with attach(work, target, "--record", folder) as tracker:
            grow("open_sessions 12", "open_sessions 12", "map_tiles 20", "map_tiles 20")
            target.popen.stdin.write(b"queue_uploads 999\n")
            assert target.wait() == -signal.SIGKILL
            tracker.final()
    with Process(build("incidents.c")) as target:
        target.read_line()
        with attach(work, target, "--record", folder) as tracker:
            grow("map_tiles 7")
            tracker.stop()
    done = nmtbpf("report", folder, "--html", work / "page.html", "--json", "-")
    assert done.returncode == 0, done.stderr
    return work / "page.html", json.loads(done.stdout)


def steps(timeline):
    """The points before the first incident, between the two, and after the second."""
    sizes = [point["resident_bytes"] for point in timeline["points"]]
    start, middle, end = (next(i for i, size in enumerate(sizes) if size > least * MIB)
                          for least in (10, 22, 60))
    return start - 1, middle, end


def leaders(page):
    return [(name, pytest.approx(float(size), rel=0.05)) for name, size in re.findall(
        r"Grew most: (\w+) \S*incidents.c:\d+, by ~?\+([\d.]+) MB", page.text("#span"))]


def test_a_span_is_chosen_with_the_mouse(page, story):
    html, timeline = story
    start, middle, _ = steps(timeline)
    page.open(html)
    assert "OOM kill" in page.value("byId('timeline').textContent")
    assert "cgroup limit, 160.0 MB" in page.value("byId('timeline').innerHTML")
    assert "<img src=x>" in page.text("#recording") and not page.value("document.images.length")

    page.click("#events td", [event["text"] for event in timeline["events"]
                              if event["kind"] == "growth"][-1])
    assert leaders(page) == [("map_tiles", 7)] and "open_sessions" not in page.text("#span")

    dots = page.value("[...document.querySelectorAll('#timeline circle')]"
                      ".map(dot => dot.cx.baseVal.value)")
    assert len(dots) == len(timeline["points"])
    page.drag("#timeline svg", (dots[middle], 100), (dots[start], 100))
    assert leaders(page) == [("open_sessions", 24)] and "map_tiles" not in page.text("#span")
    page.click("#span-zoom")
    page.reload()
    assert leaders(page) == [("open_sessions", 24)]
    assert page.box("#timeline .span")["width"] > 0.8 * page.box("#timeline")["width"]
    page.back()
    page.back()
    assert leaders(page) == [("map_tiles", 7)] and not page.errors()


def test_a_span_is_chosen_with_keys_and_each_run_stands_alone(page, story):
    html, timeline = story
    _, middle, end = steps(timeline)
    page.open(html, width=360, dark=True)
    page.tab_to("#timeline svg")
    page.press("Home", *["ArrowRight"] * middle)
    page.press(*["ArrowRight"] * (end - middle), shift=True)
    assert leaders(page) == [("map_tiles", 40)]
    page.press("End", shift=True)
    assert len(leaders(page)) == 2 and leaders(page)[1] == ("map_tiles", 7)
    assert leaders(page)[0][0] in ("map_tiles", "queue_uploads")
    assert "lack of memory (OOM)" in page.texts("#span .part")[0]
    assert "each run is compared with itself" in page.text("#span")
    assert page.value("document.documentElement.scrollWidth <= innerWidth") and not page.errors()


def test_a_span_that_rose_and_fell_leads_to_its_highest_point(page, tmp_path):
    folder = tmp_path / "recording"
    with attached(tmp_path, build("mappings.c"), "--record", folder) as (target, tracker):
        address = target.ask(f"map 0 {20 * MIB} 3 0")
        tracker.snapshot()
        for command in "touch", "unmap":
            target.ask(f"{command} {address} {20 * MIB}")
            tracker.snapshot()
        tracker.stop()
    assert nmtbpf("report", folder, "--html", tmp_path / "a.html").returncode == 0
    page.open((tmp_path / "a.html").as_uri() + "#span=2001-01-01&span=2999-01-01")
    assert "Nothing grew notably" in page.text("#span")
    page.click("#span button", "What grew until then")
    assert re.search(r"Grew most: map \S*mappings.c:\d+, by \+20.0 MB", page.text("#span"))
