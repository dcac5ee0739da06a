"""Types, holders and lost blocks in the outputs, from made reports."""

import json

import made_reports as made
from harness import nmtbpf
from made_reports import holder, save, typed
from report_schema import validate


def contains(whole, part):
    if isinstance(part, dict):
        return all(contains(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(contains, whole, part))
    return whole == part


def saved_again(folder, report):
    done = nmtbpf("report", save(folder, "in.json", report), "-q", "--json", folder / "out.json")
    assert (done.returncode, done.stderr) == (0, "")
    again = json.loads((folder / "out.json").read_text())
    validate(again)
    return again


def test_objects_and_holders_are_kept(tmp_path):
    report = made.inspected_report()
    report["findings"] = [{"kind": "unreachable", "bytes": 1, "text": "x", "holder": "sessions"}]
    again = saved_again(tmp_path, report)
    assert contains(again["objects"], report["objects"])
    assert contains(again["findings"], report["findings"])
    assert saved_again(tmp_path, made.report())["objects"] is None


def test_an_inspection_keeps_its_own_fields(tmp_path):
    report = made.inspection(made.objects(holder("cache", typed("Entry", 2, 96))))
    again = saved_again(tmp_path, report)
    assert again.keys() == report.keys() and contains(again, report)


def test_a_maker_must_be_one_of_the_sites(tmp_path):
    report = made.inspection(made.objects(holder("cache", typed("Entry", 2, 96, maker=0))))
    done = nmtbpf("report", save(tmp_path, "bad.json", report))
    assert done.returncode == 1 and "site 0 of 0" in done.stderr
