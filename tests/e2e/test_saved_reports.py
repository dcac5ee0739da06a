"""`nmtbpf report` and `nmtbpf diff`."""

import json
import re

import pytest

import made_reports as made
from harness import KIB, MIB, nmtbpf, output
from made_reports import frame, save, site
from profiles import pprof_top
from report_schema import SCHEMA

APP = made.report(site("app", 3 * MIB, "xmalloc", frame("load_index", line=12), "main", count=3),
                  site("libz", 5 * MIB, frame("inflateInit", "libz"), "unpack", "main",
                       allocated=9 * MIB),
                  site("app", 2 * KIB, frame(None, offset=0x1234), stack="broken"))


def show(folder, report, *options):
    return output("report", save(folder, "report.json", report), *options)


def diff(folder, old, new, *options):
    return output("diff", save(folder, "old.json", old), save(folder, "new.json", new), *options)


def test_the_summary_is_laid_out_like_jcmd(tmp_path):
    assert show(tmp_path, APP).splitlines()[:15] == [
        "1: ./app --test",
        "",
        "Native Memory Tracking: (mode exact, glibc, 1.5s, exited with 0)",
        "",
        "Total: reserved=8194KB, committed=8194KB, resident=8194KB",
        "       malloc: 8194KB #5 (at peak) (allocated=12290KB #5)",
        "       mmap:   reserved=0KB, committed=0KB, resident=0KB",
        "       peak:   committed=8194KB, resident=8194KB",
        "",
        "-                      libz (reserved=5120KB, committed=5120KB, resident=5120KB)",
        "                            (malloc=5120KB #1) (at peak) (allocated=9216KB #1)",
        "",
        "-                       app (reserved=3074KB, committed=3074KB, resident=3074KB)",
        "                            (malloc=3074KB #4) (at peak) (allocated=3074KB #4)",
        ""]


@pytest.mark.parametrize("scale, total", [("B", "8390656B"), ("mb", "8MB"), ("GB", "0GB")])
def test_scales(tmp_path, scale, total):
    assert f"Total: reserved={total}," in show(tmp_path, APP, "--scale", scale)


def test_unknown_figures_never_show_as_zero(tmp_path):
    blind = made.report(site("app", MIB, "main"))
    for usage in (blind["total"], blind["categories"][0]):
        usage["malloc"] = dict.fromkeys(usage["malloc"])
        usage["resident_bytes"] = None
    text = show(tmp_path, blind)
    assert "       malloc: unknown\n" in text
    assert "app (reserved=1024KB, committed=1024KB, resident=unknown)" in text
    assert "malloc=" not in text
    assert "malloc: unknown (was 8194KB)" in diff(tmp_path, APP, blind)


def test_losses_warnings_and_findings_come_last(tmp_path):
    text = show(tmp_path, {
        **APP, "complete": False, "losses": {"table_full": 7}, "warnings": ["odd \x1b[2J name"],
        "findings": [{"kind": "leak", "bytes": 1, "site": 0, "text": "load_index grows"}]})
    assert "INCOMPLETE" in text.splitlines()[2]
    notes, verdict = text.split("\n\nVerdict: ")
    assert verdict.endswith("load_index grows\n")
    assert notes.splitlines()[-3:] == [
        "Leak: load_index grows",
        "Incomplete: events were lost, so figures may be wrong (table_full: 7)",
        "Warning: odd ?[2J name"]


def test_detail_leads_with_the_responsible_frame(tmp_path):
    text = show(tmp_path, APP, "--detail")
    assert ("    load_index at app.c:12 [app]\n"
            "        (malloc=3072KB #3, resident=3072KB) (allocated=3072KB #3)\n"
            "        through xmalloc\n"
            "        from main [app]\n") in text
    assert "    app+0x1234\n" in text and "the rest of the stack is not known" in text
    assert "Stacks: under 0.1% of live malloc bytes lack a full stack" in text
    assert "(1 more site, resident=2KB;" in show(tmp_path, APP, "--detail", "--top", "1")


@pytest.mark.parametrize("text, message", [
    ("", "it is empty"),
    (json.dumps(APP)[:700], "truncated after 700 bytes"),
    (json.dumps(APP, sort_keys=True)[:700], "truncated after 700 bytes"),
    (json.dumps(APP) * 2, "more text after the end"),
    ("Native Memory Tracking:\n", "not an nmtbpf report"),
    ("[1, 2]", "not an nmtbpf report"),
    ('{"version": 3, "sites": 5}', "not an nmtbpf report"),
    ('{"a": ' + "[" * 100000, "not an nmtbpf report"),
    ({**APP, "version": 2}, "version 2 report"),
    (json.dumps({**APP, "version": 2, "sites": {"a": [1]}}, sort_keys=True), "version 2 report"),
    ({**APP, "version": None}, "expected a whole number"),
    ({"format": "nmtbpf", "version": 1}, '"target" is missing'),
    ({**APP, "complete": None}, "complete: null is not allowed"),
    ({**APP, "sites": [{**APP["sites"][0], "live_bytes": "3"}]}, "sites: live_bytes: expected"),
    ({**APP, "duration_ms": 1.5}, "1.5 is not a whole number"),
    ({**APP, "duration_ms": 1 << 64}, "at most 63 bits"),
    ({**APP, "findings": [{"kind": "leak", "site": 3, "text": ""}]}, "site 3 of 3"),
], ids=lambda value: value[:24] if isinstance(value, str) else "")
def test_bad_files_get_a_clear_error(tmp_path, text, message):
    path, good = save(tmp_path, "bad.json", text), save(tmp_path, "good.json", APP)
    config = save(tmp_path, "limits.ini", "[total]\nmalloc_peak = 1 GB\n")
    for args in (["report", path], ["diff", good, path], ["check", path, "--config", config]):
        done = nmtbpf(*args)
        assert (done.returncode, done.stdout) == (1, "")
        assert "bad.json" in done.stderr and message in done.stderr


def test_text_around_a_report_is_named_as_the_cause(tmp_path):
    done = nmtbpf("report", save(tmp_path, "pasted.json", f"\n```json\n{json.dumps(APP)}\n```"))
    assert done.returncode == 1 and "line 2 is not JSON" in done.stderr


def test_names_are_aligned_by_their_columns(tmp_path):
    text = show(tmp_path, made.report(site("漢字", MIB, "f"), site("Cafe\u0301", MIB, "f")))
    assert f"-{' ' * 22}漢字 (" in text and f"-{' ' * 22}Cafe\u0301 (" in text


def test_endless_and_huge_files_are_refused(tmp_path):
    with open(tmp_path / "huge.json", "w") as huge:
        huge.truncate(5 << 30)
    assert "larger than 4 GiB" in nmtbpf("report", tmp_path / "huge.json").stderr
    assert "not an nmtbpf report" in nmtbpf("report", "/dev/zero").stderr
    assert "Is a directory" in nmtbpf("report", tmp_path).stderr


def test_a_reformatted_report_with_unknown_fields_reads_the_same(tmp_path):
    text = json.dumps({**APP, "later": {"a": [1.5e3, None, "x"]}}, indent="\t", sort_keys=True)
    assert output("report", "-", input="\ufeff" + text.replace("\n", "\r\n")) == show(tmp_path, APP)


def test_whole_numbers_may_be_written_as_doubles(tmp_path):
    doubles = json.loads(json.dumps(APP), parse_int=float)
    assert show(tmp_path, json.dumps(doubles).replace("1500.0", "1.5e+3")) == show(tmp_path, APP)


def fields_of(shape, path):
    for name, field in shape.get("properties", {}).items():
        yield f"{path}.{name}", field
        yield from fields_of(field.get("items", field), f"{path}.{name}")


def test_the_schema_describes_every_field():
    fields = dict(each for name, shape in SCHEMA["$defs"].items()
                  for each in fields_of(shape, name))
    assert len(fields) > 400 and "set.untracked.reason" in fields
    assert [path for path, field in fields.items() if not field.get("description")] == []


def test_a_failed_output_does_not_stop_the_summary(tmp_path):
    done = nmtbpf("report", save(tmp_path, "a.json", APP), "--json", tmp_path / "no" / "b.json")
    assert done.returncode == 1 and "cannot write" in done.stderr and "Total:" in done.stdout


def test_folded_stacks(tmp_path):
    odd = made.report(*APP["sites"], site("app", 7, "La/B;::c", "main"), site("app", 0, "freed"),
                      site("app", 9), site("app", MIB, "map", kind="mmap"))
    assert show(tmp_path, odd, "--folded", "-").splitlines() == [
        f"main;load_index;xmalloc {3 * MIB}", f"main;unpack;inflateInit {5 * MIB}",
        "[unknown];app+0x1234 2048", "main;La/B:::c 7", "[no stack] 9"]


def test_pprof_has_the_summarys_totals(tmp_path):
    report = made.report(*APP["sites"], site("app", 9), site("app", 100, "unlisted"),
                         site("app", 50, {**frame("inner"), "inlined": True}, "outer", "main"))
    del report["sites"][4]
    report["sites"].append(site("app", MIB, "map", kind="mmap"))
    show(tmp_path, report, "--pprof", tmp_path / "heap.pb.gz")
    for sample_type, figure in [("alloc_objects", "allocated_count"),
                                ("inuse_objects", "live_count"),
                                ("alloc_space", "allocated_bytes"), ("inuse_space", "live_bytes")]:
        total, own = pprof_top(tmp_path / "heap.pb.gz", sample_type)
        assert total == report["total"]["malloc"][figure]
    assert own["inflateInit"] == 5 * MIB and own["[no stack]"] == 109
    assert own["inner"] == 50 and own["outer"] == 0


def test_diff_shows_what_grew_and_shrank(tmp_path):
    old = made.report(site("app", MIB, "grows", "main"), site("app", MIB, "steady", "main"),
                      site("libold", 2 * MIB, "leaves", "main"))
    new = made.report(site("app", 4 * MIB, "grows", "main", count=4),
                      site("app", MIB, "steady", "main"), site("libnew", 100, "arrives", "main"))
    text = diff(tmp_path, old, new)
    assert "       malloc: 5120KB +1024KB #6 +3 " in text
    assert "app (reserved=5120KB +3072KB, committed=5120KB +3072KB, resident=5120KB +3072" in text
    assert "libold (reserved=0KB -2048KB," in text
    assert re.findall(r"^    (\w+) \[app\]\n +\((malloc=[^)]*)\).*\((.*)\)$", text, re.M) == [
        ("grows", "malloc=4096KB +3072KB #4 +3", "app"),
        ("leaves", "malloc=0KB -2048KB #0 -1", "libold, gone"),
        ("arrives", "malloc=100B +100B #1 +1", "libnew, new")]


def test_diff_matches_sites_across_rebuilds(tmp_path):
    def built(program, offset, build_id, *names):
        sites = [site(program, (index + 1) * MIB, frame(name, program, offset + index, offset),
                      frame("main", program), frame(None, "libc", offset))
                 for index, name in enumerate(names)]
        return made.report(*sites, program=program,
                           modules=[{"name": program, "path": None, "build_id": build_id}])

    old = built("app-1", 16, "aa", "parse.constprop.0", "f(int)", "a::b::h0123456789abcdef", None)
    new = built("app-2", 48, "bb", "parse", "f(int) [clone .cold]", "a::b::hfedcba9876543210", None)
    assert "No site changed." in diff(tmp_path, old, new)
    moved = diff(tmp_path, built("app", 16, "aa", None), built("app", 48, "aa", None))
    assert "(app, new)" in moved and "(app, gone)" in moved


def test_a_family_keeps_its_baseline(tmp_path):
    def family(size, *more):
        report = made.report(site("app", MIB, "main"), children=[
            made.report(site("app", size, "grows", "main"), pid=pid) for pid in (2, *more)])
        joined = made.report(site("app", size, "grows", "main"))
        for entry in joined["total"], *joined["categories"]:
            entry["pss_bytes"] = size
        for process in report, *report["children"]:
            process["target"]["exit_code"] = None
        return {**report, "family": {"process_count": 2, **{
            key: joined[key] for key in ("total", "categories", "sites", "duration_ms")}}}

    text = show(tmp_path, {**family(5 * MIB, 3), "baseline": family(2 * MIB)})
    since = text[text.index("Since the baseline, which was set after 1.5s (all processes"):]
    assert "resident=5120KB +3072KB" in since and "grows [app]" in since
    assert "2: app (Rss=5120KB +3072KB)" in since and "3: app (Rss=5120KB, new)" in since


def test_diff_pairs_children_by_program(tmp_path):
    def run(*children):
        return made.report(program="make", children=[
            made.report(site(name, size, "work"), program=name) for name, size in children])

    text = diff(tmp_path, run(("a", MIB), ("b", MIB)), run(("c", MIB), ("b", 3 * MIB)))
    assert "malloc: 3072KB +2048KB" in text
    assert "Only in the old report: a " in text and "Only in the new report: c " in text
