"""The page says what the terminal does, and when."""

import re

import made_reports as made
from harness import MIB, build, launch, nmtbpf
from made_reports import frame, site


def words(text):
    """The page sets labels in capitals, and wraps lines where it must."""
    return text.replace(":", " ").lower().split()


def order(page, *selectors):
    return sorted(selectors, key=lambda each: page.value(
        f"document.querySelector('{each}').getBoundingClientRect().top"))


def test_the_verdict_comes_first_in_the_terminals_words(show, tmp_path):
    drips = [site("app", (5 - i) * MIB, frame("drip", line=12), f"caller_{i}", "main")
             for i in range(5)]
    leak = {"kind": "leak", "bytes": 15 * MIB, "bytes_per_second": 2048, "site": 1,
            "sites": [1, 2, 3, 4, 5], "owner": frame("drip", line=12), "text": "drip holds 15 MB",
            "advice": "Free: what drip makes, " * 8}
    page = show(made.report(site("app", 9 * MIB, "load", "main"), *drips, findings=[leak],
                            target={"exit_code": None}, taken_at="2026-01-01T00:00:02Z"))
    summary = nmtbpf("report", tmp_path / "report.json", env={"TZ": "UTC"}).stdout
    assert words(page.text("#verdict")) == words(summary[summary.index("Verdict:"):])
    assert "src/app.c:12" in page.text("#verdict .code")
    assert page.value("[...document.querySelectorAll('main > *')].find(e => e.offsetHeight).id") \
        == "verdict"
    assert "2026-01-01 00:00:02 UTC" in page.text("header")

    assert [row.count("LEAK drip app.c:12") for row in page.texts("#sites tbody tr")] \
        == [0, 1, 1, 1, 1, 1]
    page.click("#findings summary")
    assert re.findall(r"caller_(\d)", page.text("#findings")) == list("01234")


def test_findings_that_have_ended_stay_and_all_times_have_one_zone(show):
    at = "2026-01-01T{}Z".format
    past = {"kind": "leak", "text": "<b>upload</b> held 26 MB", "bytes": 26 * MIB, "held_bytes": 0,
            "first_seen_at": at("01:00:00"), "last_seen_at": at("01:05:00")}
    now = {"kind": "growth", "bytes": MIB, "text": "app grows", "first_seen_at": at("02:00:00")}
    page = show(made.report(site("app", MIB, "load", "main"), findings=[now], past_findings=[past],
                            taken_at=at("03:00:00"), trigger="resident>1MiB"), zone="JST-9")
    assert page.texts("#findings .finding") == [
        "GROWTH\napp grows (first seen at 11:00:00)",
        "PAST LEAK\n10:00:00 to 10:05:00, since freed\n<b>upload</b> held 26 MB"]
    for said in "as of 2026-01-01 12:00:00 JST", "since 2026-01-01 09:00:00 JST", "resident>1MiB":
        assert said in page.text("header")


def test_lost_events_come_first_and_mark_what_they_spoil(page, tmp_path):
    html = tmp_path / "page.html"
    report = launch(tmp_path, "sh", "-c", 'echo small 20000 | "$0"', build("watched.c"),
                    options=["--follow", "--max-blocks", 1024, "--html", html])
    child, = [each for each in report["children"] if each["target"]["program"] == "watched"]
    loss = f"block_table_full: {child['losses']['block_table_full']}"
    page.open(html)
    assert order(page, "#verdict", "#tiles", "#alarms") == ["#alarms", "#verdict", "#tiles"]
    assert re.search(rf"watched, pid {child['target']['pid']}: events .*{loss}",
                     page.text("#alarms"))
    assert re.search(r"KB\?.*INCOMPLETE", page.text("#processes"), re.S)

    page.click("#alarms button", "watched")
    page.wait_until_drawn()
    assert loss in page.texts("#alarms .finding")[0] and "INCOMPLETE" in page.text("header")
    tiles = dict(tile.split("\n")[:2] for tile in page.texts("#tiles .tile"))
    assert {name for name, figure in tiles.items() if figure.endswith("?")} \
        == {"Live malloc", "Peak malloc", "Allocated"}
    rows = {row.split("\t")[0]: row for row in page.texts("#categories tbody tr")}
    assert "?" in rows["watched"] and "?" not in rows["Program Images"]
    assert all("B?" in row for row in page.texts("#sites tbody tr"))
    page.choose("#flame-measure", "live")
    page.hover(".frame", "keep_small")
    assert "KB?" in page.text("#tip")


def test_a_loss_that_spoils_no_figure_marks_none(show):
    page = show(made.report(site("app", MIB, "load", "main"), complete=False,
                            losses={"jit_event_dropped": 3}))
    assert "jit_event_dropped: 3" in page.text("#alarms")
    assert "?" not in page.text("#tiles, #categories, #sites")


def test_limits_are_told_as_in_the_terminal_with_the_worst_first(page, tmp_path):
    def run(size):
        child = made.report(site("app", size, frame("parse", line=7), "main"), pid=77)
        return made.report(site("app", 64, "start", "main"), program="make", children=[child])

    done = nmtbpf("check", made.save(tmp_path, "new.json", run(3 * MIB)),
                  "--baseline", made.save(tmp_path, "old.json", run(MIB)), "--config",
                  made.save(tmp_path, "limits.ini", "[total]\nmalloc_live = +10%\n"
                            "malloc_peak = 1 GiB\n"), "--html", tmp_path / "page.html")
    assert done.returncode == 3, done.stderr
    page.open(tmp_path / "page.html", width=360)
    assert sorted(words(page.text("#limits h2, #limits .finding"))) == sorted(words(done.stdout))
    for said in "(pid 77)", "was 1.0 MB", "over by 1.9 MB", "parse (app.c:7)":
        assert said in page.text("#limits")
    badges = page.texts("#limits .badge")
    assert (badges[0], badges[-3:]) == ("FAIL", ["OK"] * 3)
    assert order(page, "#verdict", "#limits") == ["#limits", "#verdict"]
    page.click("#limits summary")
    assert page.texts("#limits tbody tr")[0].split("\t") == [
        "fail", "77", "app", "[total] malloc_live = +10%", "3.0 MB", "1.1 MB", "1.9 MB", "1.0 MB"]
    assert page.value("document.documentElement.scrollWidth <= innerWidth")
    page.click("#limits td", "77")
    assert page.text("#program") == "app, pid 77"


def test_an_oom_kill_has_its_time_and_no_forecast(show, tmp_path):
    series = {"resident_bytes": [10 * MIB, 50 * MIB, 90 * MIB], "malloc_live_bytes": [None] * 3}
    running = {**made.sampled_report(), **made.LIMITS, "duration_ms": 65000, "history": {
        "time_ms": [0, 30000, 60000], **series, "categories": [{"name": "app", **series}],
        **dict.fromkeys(["malloc_live_count", "allocated_bytes", "allocated_count"], [None] * 3)}}
    page = show(running)
    assert "at the limit in 40.0s" in page.text("#cgroup") and "Time left" in page.text("#headroom")

    running["target"].update(exited=True, signal=9, oom_killed=True)
    page = show(running)
    assert "(OOM) at 2026-01-01 00:01:05 UTC" in page.text("#alarms")
    assert page.value("[...document.querySelectorAll('#chart g text')].map(e => e.textContent)") \
        == ["cgroup limit, 100.0 MB", "OOM kill, 2026-01-01 00:01:05 UTC"]
    limit, kill, area = (page.value(f"document.querySelector('#chart {shape}')"
                                    ".getBoundingClientRect().toJSON()")
                         for shape in (".limit line", ".event line", "polygon"))
    assert round(area["height"] / (area["bottom"] - limit["top"]), 2) == 0.9
    assert round(area["width"] / (kill["left"] - area["left"]), 2) == round(60 / 65, 2)
    page.click("#text summary")
    assert "Native Memory Tracking" in page.text("main")
    assert not re.search("at the limit in|Time left|growing by", page.text("main"))
