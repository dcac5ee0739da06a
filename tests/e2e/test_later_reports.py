"""Saved reports with more in them than this release knows, or has the memory for."""

import json
import resource
import subprocess

import jsonschema
import pytest

import made_reports as made
from harness import MIB, Process, nmtbpf
from report_schema import SCHEMA

LIMIT = {"status": "waived", "program": "app", "key": "pss_peak", "limit": "1 GB", "unit": "bytes"}
LATER = made.report(
    made.site("app", 3 * MIB, "load_index", "main"),
    made.site("app", MIB, "upload", "main", kind="gpu", stack="guessed"),
    findings=[{"kind": "growth", "bytes": MIB, "site": 1, "text": "V8 Heap rises", "holder": "x"}],
    rules=[{"category": "app", "kind": "type", "pattern": "Session", "matched": True}],
    heaps=[{"kind": "slab", "used_bytes": MIB, "free_bytes": 0, "reclaimable_bytes": 0,
            "page_bytes": 4096}],
    check={"status": "waived", "limits": [LIMIT]})


def test_unknown_kinds_are_shown_and_kept(tmp_path):
    path = made.save(tmp_path, "later.json", LATER)
    outputs = [word for name in ("json", "html", "pprof", "folded")
               for word in (f"--{name}", tmp_path / name)]
    done = nmtbpf("report", path, "--detail", *outputs)
    assert (done.returncode, done.stderr) == (0, "")
    for words in "Growth: V8 Heap rises", "(gpu=1024KB", "Heap: slab", "Limits: INCONCLUSIVE":
        assert words in done.stdout
    again = json.loads((tmp_path / "json").read_text())
    jsonschema.validate(again, SCHEMA)
    assert [again[part][-1]["kind"] for part in ("sites", "findings", "rules", "heaps")] == [
        "gpu", "growth", "type", "slab"]
    assert again["sites"][1]["stack"] == "broken"
    assert (tmp_path / "folded").read_text() == f"main;load_index {3 * MIB}\n"
    assert nmtbpf("diff", path, path).returncode == 0


def test_a_rule_of_an_unknown_kind_never_passes_a_check(tmp_path):
    config = made.save(tmp_path, "limits.ini", "[total]\nmalloc_peak = 1 GB\n")
    done = nmtbpf("check", made.save(tmp_path, "later.json", LATER), "--config", config)
    assert done.returncode == 2 and "lacks the rule 'type = Session'" in done.stderr


def capped(limit):
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_AS, (limit, limit))}


@pytest.mark.parametrize("start, repeated, cap, cause", [
    ('{"warnings": ["', "a" * 999, 500 * MIB, "a string longer than 256 MiB"),
    ('{"', "a" * 999, 500 * MIB, "a string longer than 256 MiB"),
    ('{"warnings": ["', "a" * 999, 100 * MIB, "out of memory"),
    ('{"warnings": [', '"",' * 333, 100 * MIB, "out of memory"),
], ids=["string", "key", "string-in-less", "list"])
def test_endless_input_ends_with_its_cause(start, repeated, cap, cause):
    with Process("sh", "-c", 'printf %s "$0"; yes "$1" | tr -d "\\n"', start, repeated,
                 stderr=subprocess.DEVNULL) as source:
        done = nmtbpf("report", "-", stdin=source.popen.stdout, **capped(cap))
    assert done.returncode == 1 and cause in done.stderr


@pytest.mark.parametrize("output", ["--json", "--html", "--pprof", "--folded"])
def test_with_any_amount_of_memory_an_output_is_whole_or_fails(tmp_path, output):
    sites = [made.site("app", 1 + n, f"function_{n}" * 9, "main") for n in range(4000)]
    report = made.report(*sites, warnings=[f"{n} " * 200 for n in range(2000)])
    command = "report", made.save(tmp_path, "run.json", report), "-q", output, tmp_path / "out"

    def attempt(cap):
        (tmp_path / "out").unlink(missing_ok=True)
        return nmtbpf(*command, **capped(cap))

    assert attempt(1000 * MIB).returncode == 0
    whole = (tmp_path / "out").read_bytes()
    cap = next(cap for cap in range(8 * MIB, 100 * MIB, MIB)
               if nmtbpf("--version", **capped(cap)).returncode == 0)
    failures = 0
    while (done := attempt(cap := cap + MIB // 4)).returncode:
        assert done.returncode == 1 and "memory" in done.stderr
        assert not (tmp_path / "out").exists()
        failures += 1
    assert failures > 0 and (tmp_path / "out").read_bytes() == whole
