"""What released versions saved, and the configs that they read, keep their meaning."""

import json
import shutil

import pytest

from harness import MIB, ROOT, ask, launch, load, nmtbpf
from report_schema import validate

SAMPLES = ROOT / "tests" / "samples"
RECORDING = SAMPLES / "version-1-recording"


def assert_contains(whole, part, where="report"):
    if isinstance(part, dict):
        for key, value in part.items():
            assert_contains(whole[key], value, f"{where}.{key}")
    elif isinstance(part, list):
        assert len(whole) == len(part), where
        for index, value in enumerate(part):
            assert_contains(whole[index], value, f"{where}[{index}]")
    else:
        assert whole == part, where


def test_reports_of_every_version_open_whole():
    reports = [*SAMPLES.glob("version-*.json*"), *SAMPLES.glob("version-*/*")]
    assert len(reports) >= 17
    for path in reports:
        saved = load(path)
        validate(saved)
        saved.pop("moment", None)
        again = ask("report", path)
        assert_contains(again, saved, path.name)
        validate(again)


@pytest.mark.parametrize("name, texts", [
    ("children.json", ["Child process", "compress_reply at leaky.c", "Limits: FAIL"]),
    ("burst.json", ["mode burst", "malloc: ~", "Leak: "]),
    ("jvm.json", ["hotspot", "Java Heap (", "Server.unpack", "JIT: "]),
    ("gate.json", ["Fragmentation: ", "most grown sites", "was 264.1 KB"]),
    ("killed.json", ["OOM", "block_table_full", "cannot be judged"]),
    ("family.json.gz", ["a likely leak in leak_request (3 processes)", "recycled.c:42"]),
    ("python.json.gz", ["shop.py:11", "Holder: shop.SESSIONS"]),
    ("inspect.json", ["sessions holds the most", "Session, 7.9 MB in 20000 blocks"]),
    ("heap.json", ["Heap: glibc"]), ("sparse.json", ["Fragmentation: "])])
def test_version_1_reports_make_every_output(tmp_path, name, texts):
    formats = {"heap.json": ["html", "png"], "sparse.json": ["html", "png"],
               "inspect.json": ["html"]}.get(name, ["html", "pprof", "folded", "metrics"])
    done = nmtbpf("report", SAMPLES / f"version-1-{name}", "--detail",
                  *(word for each in formats for word in (f"--{each}", tmp_path / each)))
    assert done.returncode == 0 and [text for text in texts if text not in done.stdout] == []
    assert all((tmp_path / each).stat().st_size for each in formats)


def test_a_version_1_recording_tells_its_story():
    timeline = ask("report", RECORDING)
    assert [point["file"] for point in timeline["points"]] == sorted(
        path.name for path in RECORDING.iterdir())
    assert [(event["kind"], [cause["owner"]["function"] for cause in event["causes"]])
            for event in timeline["events"]] == [
        ("start", []), ("growth", ["open_sessions"]), ("growth", ["map_tiles"]),
        ("growth", ["queue_uploads"]), ("trigger", []),
        ("oom", ["queue_uploads", "map_tiles", "open_sessions"])]
    diff = ask("diff", RECORDING, "--from", "2026-12-31T08:59:15Z", "--to", "2026-12-31T08:59:17Z")
    assert diff["sites"][0]["live_bytes"]["change"] == 36 * MIB


def test_a_later_run_carries_on_in_a_version_1_recording(tmp_path):
    folder = shutil.copytree(RECORDING, tmp_path / "recording")
    launch(tmp_path, "true", options=["--record", folder])
    old, both = (ask("report", each)["points"] for each in (RECORDING, folder))
    assert len(both) > len(old) and both[:len(old)] == old


@pytest.mark.parametrize("name, config", [
    ("gate", "version-1.ini"), ("killed", "version-1.ini"), ("children", "limits.ini")])
def test_version_1_configs_give_the_verdicts_that_they_gave(name, config):
    def verdicts(report):
        keys = "pid category key limit line status actual allowed baseline ignored".split()
        return [[item[key] for key in keys] for item in report["check"]["limits"]]

    sample = SAMPLES / f"version-1-{name}.json"
    baseline = ["--baseline", SAMPLES / "version-1-baseline.json"] * (name != "children")
    done = nmtbpf("check", sample, "--config", SAMPLES / config, *baseline, "--json", "-")
    assert done.returncode == 3
    assert verdicts(json.loads(done.stdout)) == verdicts(json.loads(sample.read_text()))
