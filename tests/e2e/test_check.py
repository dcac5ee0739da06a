"""`nmtbpf check`: every rule on passing, failing and not being able to tell."""

import json

import pytest

import made_reports as made
from harness import KIB, MIB, nmtbpf
from made_reports import frame, save, site
from report_schema import validate

PARSER = "[category Parser]\nfunction = parse_*\n"
RULES = [{"category": "Parser", "kind": "function", "pattern": "parse_*", "matched": True}]


def app(size=MIB, **more):
    return made.report(site("app", size, frame("load", line=7), "run", "main", allocated=4 * size),
                       site("libz", KIB, frame("inflateInit", "libz"), "main"), **more)


@pytest.fixture
def check(tmp_path):
    def run(report, config, status, baseline=None):
        options = ["--baseline", save(tmp_path, "old.json", baseline)] if baseline else []
        done = nmtbpf("check", save(tmp_path, "new.json", report), *options,
                      "--config", save(tmp_path, "limits.ini", config))
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr
    return run


@pytest.mark.parametrize("key, path", [
    ("malloc_peak", "malloc.peak_bytes"), ("malloc_live", "malloc.live_bytes"),
    ("malloc_live_count", "malloc.live_count"), ("malloc_allocated", "malloc.allocated_bytes"),
    ("malloc_allocated_count", "malloc.allocated_count"),
    ("committed_peak", "peak_committed_bytes"), ("resident_peak", "peak_resident_bytes")])
@pytest.mark.parametrize("section", ["total", "category app"])
def test_each_key_limits_its_own_figure(check, section, key, path):
    report = app()
    usage = report["total"] if section == "total" else report["categories"][0]
    usage = usage["malloc"] if "." in path else usage
    usage[path.split(".")[-1]] = 77777
    check(report, f"[{section}]\n{key} = 77777\n", 0)
    assert "77777 against 77776" in check(report, f"[{section}]\n{key} = 77776\n", 3)
    usage[path.split(".")[-1]] = None
    assert "not known" in check(report, f"[{section}]\n{key} = 77777\n", 4)


def test_a_failure_says_what_grew_by_how_much_and_where(check):
    assert check(app(2 * MIB), "[total]\nmalloc_peak = +10%\n", 3, app()).splitlines() == [
        "FAIL    app (pid 1): [total] malloc_peak = +10% (line 2): "
        "2.0 MB, was 1.0 MB (+1.0 MB, +99.9%)",
        "        over by 921.5 KB: 2098176 against 1154560 bytes",
        "        most grown categories:",
        "              2.0 MB (+1.0 MB, +100.0%)  app",
        "        most grown sites, by all that they allocated:",
        "              8.0 MB (+4.0 MB, +100.0%)  load (app.c:7) < run < main [app]",
        "Limits: FAIL (1 exceeded, 0 not judged, 0 met)"]


@pytest.mark.parametrize("limit, old, allowed", [
    ("+5%", 1000, 1050), ("+0%", 1000, 1000), ("+100", 1000, 1100), ("+0.1%", 1000, 1001),
    ("+5%, 64 KiB", 1000, 1000 + 64 * KIB), ("+5%, 64 KiB", 100 * MIB, 105 * MIB)])
def test_growth_allows_the_larger_amount(check, limit, old, allowed):
    config = f"[category app]\nmalloc_live = {limit}\n"
    check(app(allowed), config, 0, app(old))
    check(app(allowed + 1), config, 3, app(old))


def test_a_category_that_the_baseline_lacks_grew_from_nothing(check):
    old = made.report(site("app", MIB, "load"))
    check(app(), "[category libz]\nmalloc_live = +50%\n", 3, old)
    check(app(), "[category libz]\nmalloc_live = +50%, 1 KB\n", 0, old)


BLIND = [({"complete": False, "losses": {"table_full": 3}}, "table_full: 3"),
         ({"losses": {"table_full": 3}}, "events were lost"),
         ({"estimated": True}, "estimates"),
         ({"mode": "maps"}, "--mode maps"),
         ({"target": {"allocator": None}}, "no known allocator"),
         ({"target": {"allocator_traced": False}}, "not traced"),
         ({"target": {"from_start": True, "exit_code": None}}, "still running")]


@pytest.mark.parametrize("flaw, reason", BLIND)
def test_blind_or_incomplete_data_never_passes(check, flaw, reason):
    assert reason in check(app(**flaw), "[total]\nmalloc_peak = 1 GB\n", 4)
    text = check(app(), "[total]\nmalloc_peak = +500%\n", 4, app(**flaw))
    assert "in the baseline" in text and reason in text


def test_what_was_seen_can_fail_but_an_estimate_cannot(check):
    config = "[total]\nmalloc_peak = 1 KB\nmalloc_live = 1 GB\n"
    assert "1 exceeded, 1 not judged" in check(app(complete=False), config, 3)
    check(app(estimated=True), config, 4)


def test_mode_maps_can_judge_what_it_measures(check):
    check(app(mode="maps", target={"allocator_traced": False}), "[total]\nresident_peak = 1 GB", 0)


def test_a_baseline_of_another_program_judges_nothing(check):
    assert "no program named app" in check(app(), "[total]\nmalloc_peak = +5%", 4, app(program="b"))


@pytest.mark.parametrize("stack, cure", [("broken", "unwind tables"), ("dropped", "unwind tables"),
                                         ("truncated", "--depth")])
def test_a_rule_that_met_missing_stacks_judges_nothing(check, stack, cure):
    claimed = site("Parser", KIB, "parse_a", stack=stack)
    report = made.report(claimed, site("app", KIB, "other", stack=stack), rules=RULES)
    assert cure in check(report, PARSER + "malloc_peak = 1 MB\n", 4)
    check(report, PARSER + "[total]\nmalloc_peak = 1 MB\n", 0)
    check(made.report(claimed, rules=RULES), PARSER + "malloc_peak = 1 MB\n", 0)


def test_ignored_blocks_are_left_out_of_live_limits_alone(check):
    stdio = site("app", 4096, frame("_IO_file_doallocate", "libc"), frame("puts", "libc"), "main")
    report = made.report(stdio, site("libcrypto", MIB, "init"))
    ignore = "[category libcrypto]\nignore = true\n"
    live = "[total]\nmalloc_live = 0\nmalloc_live_count = 0\n"
    assert "_IO_file" not in check(report, live, 3)
    check(report, ignore + live + "[category app]\nmalloc_live = 0\n", 0)
    check(report, ignore + "malloc_live = 0\n", 3)
    check(report, ignore + "[total]\nmalloc_peak = 1 MB\n", 3)


@pytest.mark.parametrize("rules, config, message", [
    ([], "[total]\nmaloc_peak = 1 GB\n", "limits.ini:2: unknown key"),
    ([], "\n[category LibZ]\nmalloc_peak = 1 GB\n", "limits.ini:3: a limit on the category 'LibZ'"),
    ([], "[total]\nprocess = app, tset_*\nmalloc_peak = 1 GB\n", "ini:2: 'process = tset_*'"),
    ([], "[total]\nmalloc_peak = +5%\n", "limits.ini:2: 'malloc_peak = +5%' limits growth"),
    ([], PARSER + "malloc_peak = 1 GB\n", "new.json was tracked without the rule"),
    (RULES, "[total]\nmalloc_peak = 1 GB\n", "lacks the rule 'function = parse_*'"),
    (RULES, PARSER, "sets no limit"),
    ([{**RULES[0], "matched": False}], PARSER + "malloc_peak = 1 GB\n",
     "limits.ini:2: 'function = parse_*' matches no function")])
def test_a_slip_never_passes(check, rules, config, message):
    assert message in check(app(rules=rules), config, 2)


def test_a_baseline_with_other_rules_is_refused(check):
    assert "old.json was tracked without" in check(app(rules=RULES), PARSER + "malloc_peak = +5%\n",
                                                   2, app())


def test_limits_apply_to_each_selected_process(check):
    def run(*sizes, **more):
        return app(100 * MIB, program="make", children=[
            app(size, program=f"test_{index}", pid=index + 2) for index, size in enumerate(sizes)],
            **more)

    selected = "[total]\nprocess = test_*\n"
    assert "2 met" in check(run(6 * MIB, 6 * MIB), selected + "malloc_peak = 10 MB\n", 0)
    assert "FAIL    test_1 (pid 3)" in check(run(MIB, 11 * MIB), selected + "malloc_peak = 10M", 3)
    assert "FAIL    make" in check(run(MIB), "[total]\nmalloc_peak = 10 MB\n", 3)
    check(run(MIB, complete=False), selected + "malloc_peak = 10 MB\n", 4)
    check(run(MIB, 9 * MIB), selected + "malloc_peak = +1%\n", 0, run(MIB, 9 * MIB))
    check(run(9 * MIB, MIB), selected + "malloc_peak = +1%\n", 3, run(MIB, 9 * MIB))


def test_the_verdict_is_saved_and_shown_again(tmp_path):
    config = save(tmp_path, "limits.ini", "[total]\nmalloc_live = 0\n")
    done = nmtbpf("check", save(tmp_path, "a.json", app()), "--config", config, "--json", "-")
    report = json.loads(done.stdout)
    validate(report)
    assert (done.returncode, report["check"]["status"]) == (3, "fail")
    assert nmtbpf("report", "-", input=done.stdout).stdout.endswith(done.stderr)
