"""No output lets an estimate pass for a count."""

import json
import re
import subprocess

import pytest

import made_reports as made
from harness import MIB, nmtbpf
from made_reports import save, site
from report_schema import validate
from busy import service
from terminal import Terminal


@pytest.fixture
def sampled(tmp_path):
    return save(tmp_path, "sampled.json", made.sampled_report())


@pytest.fixture
def counted(tmp_path):
    return save(tmp_path, "counted.json", made.report(site("app", 30 * MIB, "drip", "main")))


def test_the_summary(sampled):
    text = nmtbpf("report", sampled, "--detail", "--scale", "MB").stdout
    for part in ["(mode burst, glibc, 1.5s, overhead 2.5%, ESTIMATED)",
                 "Total: reserved=52MB, committed=52MB, resident=52MB\n",
                 "malloc: ~40MB +/-2MB #~1000 (allocated=~90MB #~3000)\n",
                 "app (reserved=~40MB, committed=~40MB, resident=~40MB)",
                 "(malloc=~40MB +/-2MB #~1000, resident=~40MB)",
                 "libmap (reserved=8MB,", "(mmap=8MB #1, resident=8MB)",
                 "Estimated: figures marked ~ come from sampling in 12 bursts"]:
        assert part in text


def test_resident_bytes_that_are_apportioned(tmp_path, page):
    margin = {"resident_margin_bytes": 3 * MIB}
    report = made.report(site("app", 30 * MIB, "drip", "main", **margin),
                         site("libz", 8 * MIB, "inflate", "main", resident_margin_bytes=0))
    report["categories"][0].update(margin)
    path = save(tmp_path, "apportioned.json", report)
    text = nmtbpf("report", path, "--detail", "--scale", "MB", "--html", tmp_path / "page.html",
                  "--json", tmp_path / "again.json").stdout
    assert "app (reserved=30MB, committed=30MB, resident=~30MB +/-3MB)" in text
    assert "(malloc=30MB #1, resident=~30MB +/-3MB)" in text and text.count("~") == 2
    again = json.loads((tmp_path / "again.json").read_text())
    validate(again)
    for entries in again["categories"], again["sites"]:
        assert entries[0]["resident_margin_bytes"] == 3 * MIB
    page.open(tmp_path / "page.html")
    for table in "#categories", "#sites":
        rows = page.texts(f"{table} tbody tr")
        assert "~30.0 MB ± 3.0 MB" in rows[0] and "".join(rows).count("~") == 1
    page.hover(".frame", "drip")
    assert "~30.0 MB" in page.text("#tip")


def test_a_diff_with_either_side_estimated(sampled, counted):
    assert "malloc: ~40MB +10MB" in nmtbpf("diff", counted, sampled, "--scale", "MB").stdout
    text = nmtbpf("diff", sampled, counted, "--scale", "MB").stdout
    assert "malloc: ~30MB -10MB" in text and "Old: Estimated:" in text


def test_a_verdict(tmp_path, sampled, counted):
    config = save(tmp_path, "limits.ini", "[total]\nmalloc_live = +50%\n")
    done = nmtbpf("check", sampled, "--config", config, "--baseline", counted, "--json", "-")
    assert done.returncode == 4 and ": ~40.0 MB, was 30.0 MB" in done.stderr
    [limit] = json.loads(done.stdout)["check"]["limits"]
    assert (limit["estimated"], limit["baseline_estimated"]) == (True, False)
    done = nmtbpf("check", counted, "--config", config, "--baseline", sampled)
    assert done.returncode == 4 and ": 30.0 MB, was ~40.0 MB" in done.stdout


def test_profiles(tmp_path, sampled):
    done = nmtbpf("report", sampled, "--folded", "-", "--pprof", tmp_path / "heap.pb.gz")
    assert done.stdout == f"[estimated];main;drip {40 * MIB}\n" and "estimates" in done.stderr
    top = subprocess.check_output(["go", "tool", "pprof", "-top", "-tagfocus=estimated=true",
                                   tmp_path / "heap.pb.gz"], text=True)
    assert "estimates from sampling" in top and "mode burst, overhead 2.5%" in top
    assert "40MB, 100% of 40MB total" in top


def test_the_page(tmp_path, page):
    def series(resident, live):
        return {"resident_bytes": [resident * MIB] * 3, "malloc_live_bytes": [live * MIB] * 3}

    history = {
        "time_ms": [0, 750, 1500], **series(52, 40),
        **dict.fromkeys(["malloc_live_count", "allocated_bytes", "allocated_count"], [0] * 3),
        "categories": [{"name": "app", **series(40, 40)}, {"name": "libmap", **series(8, 0)}]}
    sampled = save(tmp_path, "sampled.json", {**made.sampled_report(), "history": history})
    assert nmtbpf("report", sampled, "--html", tmp_path / "page.html").returncode == 0
    page.open(tmp_path / "page.html")
    assert "overhead 2.5%" in page.text("header")
    assert "figures marked ~ come from sampling in 12 bursts" in page.text("#findings")
    assert re.search(r"Live malloc\s+~40.0 MB\s+± 2.0 MB", page.text("#tiles"), re.I)
    for table in "#categories", "#sites":
        rows = page.texts(f"{table} tbody tr")
        assert "~40.0 MB ± 2.0 MB" in rows[0] and "8.0 MB" in rows[1] and "~" not in rows[1]
    page.hover("#chart")
    assert re.search(r"750ms\n52.0 MB\n.*app\n~40.0 MB", page.text("#tip"), re.S)
    assert "libmap\n8.0 MB" in page.text("#tip")
    assert page.text("#flame-status").startswith("52.0 MB in view")
    page.hover(".frame", "drip")
    assert "~40.0 MB" in page.text("#tip")
    assert re.search(r"0x7f0000000000\s+4.0 MB\s+8.0 MB.*anon:cache", page.text("#regions"))
    assert "80.0% of the 100.0 MB limit, growing by 1.0 MB/s" in page.text("#cgroup")
    assert re.search(r"tmpfs and shared memory\s+12.0 MB", page.text("#cgroup"))


def test_the_live_view_of_real_bursts(tmp_path):
    with service(1000, pace=50_000, leak_every=20) as target, Terminal(tmp_path) as terminal:
        terminal.start("--mode", "burst", "-i", "200ms", "--json", "run.json", "-p", target.pid)
        screen = terminal.wait_until(lambda text: re.search(r"^.service +~\d", text, re.M),
                                     "an estimate")
        assert re.search(r"burst  overhead <?[\d.]+%", screen)
        assert re.search(r"^ malloc +~\d", screen, re.M) and re.search(r"^ RSS +\d", screen, re.M)
        terminal.press("2")
        terminal.wait_until(lambda text: "SITE" in text and re.search(r"^> +~\d", text, re.M),
                            "an estimated site")
        terminal.press("3")
        terminal.wait_for("ESTIMATED", "come from sampling")
        terminal.press("q")
        terminal.wait_for_prompt()
    validate(json.loads((tmp_path / "run.json").read_text()))
