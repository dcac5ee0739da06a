"""Compressed reports, and the folding that keeps them small."""

import gzip
import json
import os
import random
import stat
from collections import Counter

import pytest

import made_reports as made
from harness import MIB, Process, Tracker, build, functions, load, nmtbpf, output, wait_for
from made_reports import frame, save, site
from report_schema import validate

APP = made.report(site("app", 3 * MIB, "load_index", "main"), site("libz", MIB, "inflate", "main"))
PACKED = gzip.compress(json.dumps(APP).encode())


@pytest.mark.parametrize("command, files", [("report", 1), ("diff", 2)])
def test_a_name_that_ends_in_gz_is_compressed(tmp_path, command, files):
    given = [save(tmp_path, "app.json", APP)] * files
    output(command, *given, "--json", tmp_path / "out.json.gz")
    assert gzip.decompress((tmp_path / "out.json.gz").read_bytes()).decode() == output(
        command, *given, "--json", "-")


def test_every_command_reads_gzip_whatever_the_name(tmp_path):
    plain, packed = save(tmp_path, "plain.gz", APP), tmp_path / "packed.json"
    packed.write_bytes(PACKED)
    config = tmp_path / "limits.ini"
    config.write_text("[total]\nmalloc_live = +1%\n")
    with packed.open("rb") as stdin:
        assert output("report", "-", "--detail", stdin=stdin) == output("report", plain, "--detail")
    assert output("diff", packed, packed) == output("diff", plain, plain)
    assert output("limits", packed) == output("limits", plain)
    assert output("check", packed, "--baseline", packed, "--config", config) == output(
        "check", plain, "--baseline", plain, "--config", config)


@pytest.mark.parametrize("data, word", [
    (PACKED[:5], "truncated"), (PACKED[:len(PACKED) // 2], "truncated"), (PACKED[:-1], "truncated"),
    (PACKED[:-8] + bytes(4) + PACKED[-4:], "damaged"), (PACKED[:40] + PACKED[50:] * 9, "damaged"),
], ids=["head", "middle", "tail", "checksum", "bytes"])
def test_bad_gzip_gets_a_clear_error(tmp_path, data, word):
    (tmp_path / "bad.gz").write_bytes(data)
    done = nmtbpf("report", tmp_path / "bad.gz")
    assert (done.returncode, done.stdout) == (1, "")
    assert f"bad.gz: its compressed data are {word}; copy or save it again" in done.stderr


def test_a_full_disk_is_noticed(tmp_path):
    packed = tmp_path / "full.gz"
    os.mknod(packed, stat.S_IFCHR | 0o600, os.stat("/dev/full").st_rdev)
    done = nmtbpf("report", save(tmp_path, "app.json", APP), "--json", packed)
    assert done.returncode == 1 and "full.gz: No space left" in done.stderr


FIGURES = ["live_bytes", "live_count", "allocated_bytes", "allocated_count", "resident_bytes",
           "at_peak_bytes"]
CROWD, DEPTH = 3000, 48


def crowd(seed, *more, **fields):
    """More sites than a compressed report has room for. The seed decides only their sizes."""
    choose = random.Random(seed)
    callers = [{"function": f"f{depth}"} for depth in range(DEPTH)]
    sites = [site(f"lib{i % 3}", int(choose.paretovariate(2) * 100), f"small_{i}", *callers,
                  allocated=choose.randrange(5000, 6000), at_peak_bytes=choose.randrange(200),
                  stack="truncated" if i % 5 else "complete") for i in range(CROWD)]
    sites += [{"at_peak_bytes": 0, "stack": "complete", **entry} for entry in more]
    report = made.report(*sites, **fields)
    report["total"]["malloc"].update(peak_at_ms=700,
                                     peak_bytes=sum(entry["at_peak_bytes"] for entry in sites))
    return report


def both(folder, name, report):
    """Saves it whole, and compressed."""
    plain, packed = save(folder, f"{name}.json", report), folder / f"{name}.json.gz"
    output("report", plain, "-q", "--json", packed)
    return plain, packed


def totals(report):
    sums = Counter()
    for entry in report["sites"]:
        for key in FIGURES:
            sums[entry["category"], entry["stack"], key] += entry[key]
        sums["sites"] += entry.get("folded", {"count": 1})["count"]
    return sums


def leads(report):
    return {functions(entry)[0] for entry in report["sites"] if entry["frames"]}


def test_folding_keeps_the_totals_and_what_matters_and_says_so(tmp_path):
    whole = crowd(1, site("lib0", 1, "named", "main"), site("lib0", 1, "maker", "main"),
                  site("lib1", 1, "spike", "main", at_peak_bytes=MIB),
                  findings=[{"kind": "leak", "site": CROWD, "text": "named keeps growing"}],
                  objects=made.objects(made.holder("all", made.typed("T", 1, 1, maker=CROWD + 1))))
    plain, packed = both(tmp_path, "app", whole)
    small = load(packed)
    validate(small)
    assert totals(small) == totals(whole) and len(small["sites"]) < CROWD * 0.7
    finding, held = small["findings"][0], small["objects"]["holders"][0]["types"][0]
    assert [functions(small["sites"][index])[0]
            for index in (finding["site"], *finding["sites"], held["maker"])] == [
                "named", "named", "maker"]
    count = sum(entry["folded"]["count"] for entry in small["sites"] if "folded" in entry)
    assert f"Warning: {count} small sites are folded into 6 rows" in output("report", packed)
    at_peak = output("report", packed, "--at", "peak")
    assert "    spike [app]\n        (malloc=1024KB" in at_peak
    assert "(small sites, folded)" in at_peak and "no stack" not in at_peak
    assert totals(json.loads(output("report", packed, "--json", "-"))) == totals(whole)
    assert len(json.loads(output("report", plain, "--json", "-"))["sites"]) == CROWD + 3
    for options in (), ("--at", "peak"):
        assert "No site changed." in output("diff", plain, packed, *options)


def test_stacks_that_differ_only_in_lines_become_one_that_suppressions_still_match(tmp_path):
    whole = made.report(*(site("app", 10, frame("leaf", line=7), *(
        frame("walk", line=20 + (i >> bit & 1)) for bit in range(DEPTH))) for i in range(CROWD)))
    plain, packed = both(tmp_path, "app", whole)
    row, = load(packed)["sites"]
    assert (row["live_bytes"], row["folded"]["count"]) == (10 * CROWD, CROWD)
    assert [entry["line"] for entry in row["frames"]] == [7] + [None] * 12 + [20] * (DEPTH - 12)
    config = save(tmp_path, "limits.ini", "[total]\nmalloc_live = 0\n[suppress]\nfunction = leaf\n")
    assert "PASS" in output("check", packed, "--config", config)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Between them a site grows from what is folded, and all others vary a little."""
    folder = tmp_path_factory.mktemp("runs")
    kept = site("lib0", 64, frame("_IO_file_doallocate", "libc"), frame("puts", "libc"), "main")
    return (both(folder, "old", crowd(2, kept, site("lib0", 50, "grows", "main"))),
            both(folder, "new", crowd(3, kept, site("lib0", MIB, "grows", "main"))))


@pytest.mark.parametrize("old, new", [(1, 1), (0, 1), (1, 0)])
def test_a_diff_shows_no_change_that_folding_made(runs, old, new):
    def changes(before, after):
        return json.loads(output("diff", runs[0][before], runs[1][after], "--json", "-"))["sites"]

    truth = {functions(entry)[0]: entry for entry in changes(0, 0)}
    shown = changes(old, new)
    assert functions(shown[0])[0] == "grows" and ("margin" in shown[0]) == bool(old)
    assert sum(bool(entry.get("folded")) for entry in shown) >= 3
    for entry in shown:
        for key in FIGURES[:5] if entry["frames"] else ():
            change, right = entry[key]["change"], truth[functions(entry)[0]][key]["change"]
            margin = entry["margin"][key] if "margin" in entry else 0
            assert change is None or abs(change - right) <= margin, (key, entry)
    text = output("diff", runs[0][old], runs[1][new], "--top", "9999")
    assert ", new)" not in text and ", gone)" not in text


def test_a_diff_allows_for_folded_sites_of_a_stripped_program_that_was_rebuilt(tmp_path):
    def build_of(build_id, size):
        report = crowd(1, site("lib0", size, frame(None, offset=1), "main"),
                       modules=[{"name": "app", "build_id": build_id}])
        for index, entry in enumerate(report["sites"][:CROWD]):
            entry["frames"][0] = frame(None, offset=16 * index)
        return report

    plain, _ = both(tmp_path, "old", build_of("aa", 1))
    _, packed = both(tmp_path, "new", build_of("bb", 8 * MIB))
    text = output("diff", plain, packed, "--top", "9999")
    assert "(malloc=8192KB +8192KB" in text and "from f0" not in text


@pytest.mark.parametrize("limits, old, new, status, words", [
    ("malloc_live = 400KB", 1, 1, 3, "grows"),
    ("malloc_live = +100KB", 1, 1, 3, "grows"),
    ("malloc_live = 2MB\n[suppress]\nfunction = small_*", 1, 1, 0, "run has its small sites"),
    ("malloc_live = 1MB\n[suppress]\nfunction = small_*", 0, 0, 0, "PASS"),
    ("malloc_live = 1MB\n[suppress]\nfunction = small_*", 0, 1, 4, "save the run as plain JSON"),
    ("malloc_live = 1KB\n[suppress]\nfunction = small_*", 0, 1, 3, "grows"),
    ("malloc_live = +1000KB\n[suppress]\nfunction = small_*", 0, 0, 3, "grows"),
    ("malloc_live = +1000KB\n[suppress]\nfunction = small_*", 1, 0, 4, "save the baseline as"),
])
def test_a_verdict_on_folded_reports_is_right_or_unsure(tmp_path, runs, limits, old, new, status,
                                                        words):
    done = nmtbpf("check", runs[1][new], "--baseline", runs[0][old], "--config",
                  save(tmp_path, "limits.ini", f"[total]\n{limits}\n"))
    assert done.returncode == status and words in done.stdout, done.stdout
    assert "unused" not in done.stdout


def test_what_the_runtime_keeps_is_still_left_out_once_it_is_folded(tmp_path, runs):
    config = save(tmp_path, "limits.ini", "[total]\nmalloc_live = 1GB\n")
    assert "_IO_file_doallocate" not in leads(load(runs[1][1]))
    for path in runs[1]:
        item, = json.loads(output("check", path, "-q", "--config", config, "--json", "-"))[
            "check"]["limits"]
        assert item["ignored"] == 64


def test_periodic_saves_are_folded_and_the_last_is_whole(tmp_path):
    def is_folded():
        return tracker.path.exists() and '"folded":' in tracker.path.read_text()

    with Process(build("branches.c")) as target:
        with Tracker(tmp_path, "--mode", "exact", "--save-every", "200ms", "-p",
                     target.pid) as tracker:
            assert target.ask("") == "done"
            wait_for(is_folded, "a folded report")
            assert tracker.path.stat().st_size < 6 * MIB
            report = tracker.stop()
    assert sum(functions(entry)[:1] == ["leaf"] for entry in report["sites"]) == 4096
    assert not any("folded" in entry for entry in report["sites"])
