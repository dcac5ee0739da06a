"""The heat map of `nmtbpf heap`, as text, as a picture and as a page, on real heaps."""

import json
import re
from collections import Counter

import pytest
from PIL import Image

from harness import GIB, MIB, Process, build, nmtbpf
from heaps import occupancy, only_heap, segment
from terminal import Terminal

# From free to full.
COLOURS = [(0xf7, 0xf5, 0x6a), (0xfb, 0xa2, 0x38), (0xdd, 0x5f, 0x72), (0x9a, 0x3a, 0xa5),
           (0x35, 0x39, 0x9b)]
ROW = re.compile(r"^ +(?:0x[0-9a-f]+|main arena|segment) (\S+)$", re.M)


@pytest.fixture
def scattered():
    """Three quarters of 2 MB, full; then 2 MB with one small block on about every 16th page."""
    with Process(build("watched.c")) as target:
        target.ask("big 48")
        target.ask("scatter 2048")
        yield target


def marks(target, locale):
    done = nmtbpf("heap", "-p", target.pid, env={"LC_ALL": locale})
    assert done.returncode == 0, done.stderr
    assert "One cell is one 4 KB page" in done.stdout and "\x1b" not in done.stdout
    return Counter("".join(ROW.findall(done.stdout))), done.stdout


def test_the_text_map_tells_free_from_not_resident(scattered):
    before, text = marks(scattered, "C")
    assert text.isascii() and max(map(len, ROW.findall(text))) == 64
    assert before["#"] == pytest.approx(48 * 8, abs=4)
    assert 32 <= before[":"] <= 48 and before["o"] > 400
    assert f"o resident, free: {before['o'] * 4096 / MIB:.1f} MB" in text

    scattered.ask("trim")
    after, _ = marks(scattered, "C.UTF-8")
    assert (after["█"], after["░"]) == (before["#"], before[":"])
    assert after["○"] < 40 and after["·"] > 400


@pytest.mark.parametrize("env, coloured", [([], True), (["NO_COLOR=1"], False)])
def test_a_terminal_gets_colour_at_its_own_width(scattered, tmp_path, env, coloured):
    with Terminal(tmp_path, 120, 80) as terminal:
        terminal.start("heap", "-p", scattered.pid, env=env)
        assert max(map(len, ROW.findall(terminal.wait_for("not resident")))) == 104
        assert ("\x1b[38;5;" in terminal.screen("-e")) == coloured


def test_the_picture_gives_each_page_its_share(scattered, tmp_path):
    done = nmtbpf("heap", "-p", scattered.pid, "--png", tmp_path / "map.png", "--json", "-")
    regions = only_heap(json.loads(done.stdout), "glibc")["regions"]
    quarters = Counter(-(-percent // 25) for each in regions
                       for percent in occupancy(each).values())
    pixels = Counter(Image.open(tmp_path / "map.png").convert("RGB").getdata())
    # A cell is 15 pixels square, and the legend has one of each colour.
    for quarter in 1, 2, 3, 4:
        assert pixels[COLOURS[quarter]] == 15 * 15 * (quarters[quarter] + 1)
    assert 400 < pixels[COLOURS[0]] / (15 * 15) <= quarters[0] + 1


def test_the_colours_keep_their_order_in_grey(scattered, tmp_path):
    nmtbpf("heap", "-p", scattered.pid, "--png", tmp_path / "map.png")
    picture = Image.open(tmp_path / "map.png").convert("RGB")
    grey_of = dict(zip(picture.getdata(), picture.convert("L").getdata()))
    greys = [grey_of[colour] for colour in COLOURS]
    assert all(lighter - darker >= 25 for lighter, darker in zip(greys, greys[1:]))


def test_a_sparse_64_gb_segment_in_every_form(tmp_path, page):
    path, html = tmp_path / "segment", tmp_path / "heap.html"
    with segment("file", path, 64 * GIB) as target:
        target.do("mix", 2000)
        done = nmtbpf("heap", path, "--png", tmp_path / "map.png", "--html", html,
                      env={"LC_ALL": "C"})
    assert done.returncode == 0, done.stderr
    assert "~ not resident, skipped: 64.0 GB" in done.stdout
    assert len("".join(ROW.findall(done.stdout))) > 100
    assert Counter(Image.open(tmp_path / "map.png").convert("RGB").getdata())[COLOURS[4]] > 10_000
    assert html.stat().st_size < MIB
    page.open(html)
    assert "64.0 GB in view; one cell is 1 page" in page.text("#heaps")
