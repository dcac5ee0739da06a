"""The metrics of saved reports, and the alert rules on them."""

import json
import math
import random
import re

import pytest

import made_reports as made
from exposition import Metrics, promtool
from harness import MIB, ROOT, output
from made_families import HOUR_MS, family_report, worker
from made_reports import save, site

RULES = ROOT / "packaging" / "prometheus" / "alerts.yml"


def text_of(folder, report):
    return output("report", save(folder, "report.json", report), "--metrics", "-")


@pytest.fixture
def metrics_of(tmp_path):
    return lambda report: Metrics(text_of(tmp_path, report))


def report_of_everything():
    report = made.sampled_report()
    report["total"]["huge_page_bytes"] = report["total"]["malloc"]["peak_bytes"] = 2 * MIB
    made.add_row_parts(report)
    report["cgroup"].update(reclaimable_bytes=20 * MIB, room_bytes=40 * MIB)
    report.update(made.LIMITS)
    return {**report, "hugetlb_bytes": 0, "complete": False, "losses": {"free_missed": 3},
            "jit": {"runtime": "v8", "kinds": [{"name": "regexp", "code_bytes": 9, "entries": 1}]},
            "heaps": [{"kind": "glibc", "used_bytes": 1, "free_bytes": 2, "reclaimable_bytes": 3,
                       "pinned_bytes": 4}]}


def family_of_everything():
    report = {**report_of_everything(), **family_report(3), "complete": True, "losses": {}}
    family = report["family"]
    family.update(estimated=True, cgroup=report["cgroup"])
    family["total"]["malloc"]["live_margin_bytes"] = 1
    family["findings"][0].update(margin_bytes=1, margin_bytes_per_second=1)
    return report


def test_a_family_has_series_without_a_pid(metrics_of):
    metrics = metrics_of(family_report(3))
    assert metrics.select("family_pss_bytes") == [({"program": "app"}, 19 * MIB)]
    assert [metrics.value(f"family_{name}") for name in
            ("processes", "untracked_processes", "ended_processes_total")] == [4, 1, 7]
    assert metrics.value("family_malloc_allocated_bytes_total") == (1 << 40) + 3 * MIB
    assert metrics.by("family_leak_bytes", "function") == {"drip": 10 * MIB}
    assert metrics.by("family_category_private_bytes", "category") == {"app": 3 * MIB}


def test_only_workers_that_stay_have_series_once_many_have_ended(metrics_of):
    def pids(report):
        metrics = metrics_of(report)
        return sorted(metrics.by("resident_bytes", "pid")), metrics.value("processes_omitted")

    for ended, expected in (15, (["1", "2", "7", "8", "9"], 0)), (16, (["1", "2", "8", "9"], 1)):
        report = family_report(1, ended)
        report["children"] += [worker(7, age_ms=HOUR_MS - 1), worker(8, age_ms=HOUR_MS),
                               worker(9, age_ms=1)]
        report["children"][-1]["target"]["program"] = "other"
        assert pids(report) == expected
    report["target"]["exit_code"] = 0
    assert pids(report) == (["2", "8", "9"], 1)


def test_metrics_are_the_reports_figures(metrics_of):
    metrics = metrics_of(made.report(site("app", 3 * MIB, "a", count=3, allocated=(1 << 53) - 1),
                                     site("libz", MIB, "b", allocated=1), pid=77))
    assert metrics.select("malloc_live_bytes") \
        == [({"program": "app", "pid": "77", "estimated": "false"}, 4 * MIB)]
    assert metrics.value("malloc_allocated_bytes_total") == 1 << 53
    assert metrics.value("duration_seconds") == 1.5
    assert metrics.by("category_resident_bytes", "category") == {"app": 3 * MIB, "libz": MIB}
    assert metrics.by("category_malloc_live_blocks", "category") == {"app": 3, "libz": 1}
    assert metrics.by("findings", "kind") == {"leak": 0, "retention": 0, "fragmentation": 0,
                                              "growth": 0, "bloat": 0, "unreachable": 0,
                                              "unshared": 0}


def test_an_unknown_figure_has_no_series(metrics_of):
    blind = made.report(site("app", MIB, "main"), target={"allocator": None})
    for usage in blind["total"], blind["categories"][0]:
        usage["malloc"] = dict.fromkeys(usage["malloc"])
    metrics = metrics_of(blind)
    assert [name for name, _, _ in metrics.samples if "malloc" in name] == []
    assert (metrics.value("allocator_traced"), metrics.value("resident_bytes")) == (0, MIB)


def test_estimates_are_labelled_and_have_margins(metrics_of):
    metrics = metrics_of(made.sampled_report())
    assert (metrics.value("estimated"), metrics.value("overhead_ratio")) == (1, 0.025)
    assert metrics.value("malloc_live_bytes", estimated="true") == 40 * MIB
    assert metrics.value("malloc_live_margin_bytes") == 2 * MIB
    assert metrics.value("malloc_peak_bytes") is None
    assert metrics.by("category_resident_bytes", "category", estimated="true") == {"app": 40 * MIB}
    assert metrics.by("leak_bytes_per_second", "function", estimated="true") == {"drip": 5000}
    assert metrics.value("leak_margin_bytes_per_second") == 400
    assert sum(metrics.by("cgroup_part_bytes", "part").values()) \
        == metrics.value("cgroup_charged_bytes") == 80 * MIB


def test_labels_are_bounded_and_still_add_up(metrics_of):
    def process(pid, **more):
        sites = [site(f"lib{i}", 1000 + i + pid, f"leak_{i}") for i in range(300)]
        leaks = [{"kind": "leak", "bytes": entry["live_bytes"], "site": i, "text": ""}
                 for i, entry in enumerate(sites)]
        return made.report(*sites, pid=pid, findings=leaks, **more)

    running = [process(pid, target={"exit_code": None}) for pid in range(2, 42)]
    metrics = metrics_of(process(1, children=[*running, process(9999)]))
    resident = metrics.by("resident_bytes", "pid")
    assert sorted(map(int, resident)) == [1, *range(27, 42)]
    assert metrics.value("processes_omitted") == 25
    for name, label, most in ("category_resident_bytes", "category", 48), \
            ("leak_bytes", "function", 5):
        parts = metrics.by(name, label, pid="1")
        assert len(parts) == most + 1 and "(other)" in parts
        assert sum(parts.values()) == resident["1"]


def test_names_stay_label_values(metrics_of):
    names = ['a"} 1 # b', "back\\slash\\", "line\nfeed", "é" * 400 + "1", "é" * 400 + "2"]
    metrics = metrics_of(made.report(*(site(name, 10, name) for name in names), program='x"y'))
    assert metrics.by("category_resident_bytes", "category", program='x"y') == {
        'a"} 1 # b': 10, "back\\slash\\": 10, "line?feed": 10, "é" * 100 + "...": 20}


def test_the_manual_lists_every_metric_and_no_other(metrics_of):
    manual = (ROOT / "docs" / "prometheus.md").read_text()
    table = manual.partition("\n## Metrics")[2].partition("\n## ")[0]
    listed = {name for row in re.findall(r"^\| (`.*?) \|", table, re.M)
              for name in re.findall(r"`(\w+)`", row)}
    served = {name for report in (report_of_everything(), family_of_everything())
              for name, _, _ in metrics_of(report).samples}
    assert listed == served
    recorded = set(re.findall(r"record: (\S+)", RULES.read_text()))
    used = set(re.findall(r"[\w:]*nmtbpf_[\w:]+", RULES.read_text()))
    assert used - recorded - {f"nmtbpf_{name}" for name in served} == set()
    assert all(f"`{alert}`" in manual for alert in re.findall(r"alert: (\w+)", RULES.read_text()))


def rule_test(text, changes, firing):
    """Two hours of a report's own series, which stay as they are but for `changes`."""
    series = {'up{job="nmtbpf"}': "1+0x120"}
    used = tuple(set(re.findall(r"nmtbpf_\w+", RULES.read_text())))
    for line in text.splitlines():
        if line.startswith(used):
            name, _, value = line.rpartition(" ")
            series[name] = f"{value}+{60 if 'duration' in name else 0}x120"
    for pattern, values in changes.items():
        names = [name for name in series if re.search(pattern, name)]
        assert len(names) == 1 or names and "nmtbpf_family" in text, pattern
        series.update(dict.fromkeys(names, values))
    samples = [{"labels": f'{{alertname="{alert}"}}', "value": 1} for alert in firing]
    return {"interval": "1m",
            "input_series": [{"series": name, "values": each} for name, each in series.items()],
            "promql_expr_test": [{"expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                                  "eval_time": "2h", "exp_samples": samples}]}


def test_each_alert_fires_on_its_own_trouble_alone(tmp_path):
    healthy = {**report_of_everything(), "complete": True, "losses": {}}
    text = text_of(tmp_path, healthy)
    older = text_of(tmp_path, made.sampled_report())
    troubles = {
        "NativeMemoryLeak": {"_leak_bytes{": f"{MIB}+{MIB}x120"},
        "NativeMemoryNearLimit": {'used_ratio.*"/"': "0.1+0.006x120"},
        "NativeMemoryAllocationsFail": {'failed_allocations.*"malloc"': "0+0x115 1+0x4"},
        "NativeMemoryOomKill": {"oom_kills": "0+0x115 1+0x4"},
        "NativeMemoryGrowsOutsideRss": {'outside_rss_bytes{.*"sockets"': f"0+{4 * MIB}x120"},
        "NativeMemoryHeapWaste": {"heap_pinned": f"{300 * MIB}+0x120"},
        "NmtbpfLosesEvents": {"_complete": "0+0x120"},
        "NmtbpfIsBlind": {"allocator_traced": "0+0x120"},
        "NmtbpfCostsTooMuch": {"nmtbpf_overhead": "0.4+0x120"},
        "NmtbpfIsStale": {"duration": "5+0x120"},
        "NmtbpfIsDown": {"^up": "1+0x100 0+0x19"},
    }
    assert set(troubles) == set(re.findall(r"alert: (\w+)", RULES.read_text()))
    tests = [rule_test(text, changes, [alert]) for alert, changes in troubles.items()]
    tests += [
        rule_test(text, {}, []),
        rule_test(text, {'used_ratio.*"mappings"': "0.98+0x120"}, ["NativeMemoryNearLimit"]),
        rule_test(text, {'used_ratio.*"mappings"': "0.8+0x120"}, []),
        rule_test(text, {'part="kernel"': f"0+{0.6 * MIB}x120"}, []),
        rule_test(older, {'part="process"': f"0+{0.6 * MIB}x120"}, ["NativeMemoryNearLimit"]),
        rule_test(older, {'part="page_cache"': f"0+{0.6 * MIB}x120"}, []),
        rule_test(text, {'part="page_cache"': f"0+{0.6 * MIB}x120"}, []),
        rule_test(text_of(tmp_path, {**healthy, "mode": "maps"}), troubles["NmtbpfIsBlind"], [])]
    # Each is one alert, though the family and several of its processes have the trouble.
    family = family_of_everything()
    family["children"] = [{**healthy, "target": {**healthy["target"], "pid": pid}}
                          for pid in (2, 3)]
    family = text_of(tmp_path, family)
    tests += [rule_test(family, troubles[alert], [alert]) for alert in
              ("NativeMemoryLeak", "NativeMemoryNearLimit", "NativeMemoryOomKill",
               "NmtbpfLosesEvents", "NmtbpfIsStale")]
    tests += [
        rule_test(family, {}, []),
        rule_test(family, {"family_leak_bytes{": f"{MIB}+{MIB}x120"}, ["NativeMemoryLeak"]),
        rule_test(family, {"family_cgroup_room": "1+0x120"}, ["NativeMemoryNearLimit"]),
        rule_test(family, {"family_overhead": "0.4+0x120"}, ["NmtbpfCostsTooMuch"])]
    promtool("check", "rules", RULES)
    promtool("test", "rules", save(tmp_path, "tests.yml", json.dumps(
        {"rule_files": [str(RULES)], "evaluation_interval": "1m", "tests": tests})))


def test_limits_alert_on_growth_that_goes_on_and_never_on_a_warm_up(tmp_path):
    """Each course is a function of the minute, with the minutes between which the alert begins."""
    def ramp(top, minutes):
        return lambda minute: top * min(minute / minutes, 1)

    noise = random.Random(1)
    courses = [
        (ramp(0.75, 2), None), (ramp(0.9, 2), None), (ramp(0.85, 10), None), (ramp(0.75, 40), None),
        (lambda minute: 0.85 * (1 - math.exp(-minute / 3)), None),
        (lambda minute: ramp(0.75, 2)(minute % 25), None),  # deploys
        (lambda minute: ramp(0.78, 2)(minute) + noise.uniform(0, 0.02), None),
        (lambda minute: ramp(0.72, 2)(minute) + minute % 4 / 50, None),  # a collected heap
        (lambda minute: ramp(0.75, 2)(minute) + minute / 1000, None),
        (ramp(0.97, 2), (6, 8)),
        (lambda minute: ramp(0.6, 2)(minute) + max(minute - 30, 0) * 0.03, (38, 40)),
        (lambda minute: ramp(0.75, 2)(minute) + minute * 0.005, (7, 15)),
        (lambda minute: ramp(0.72, 2)(minute) + minute * 0.004 + minute % 4 / 50, (7, 30)),
        (lambda minute: ramp(0.72, 2)(minute) + minute // 10 * 0.04, (7, 35))]

    def case(alert, name, course, begins):
        def fired_by(minute, expected):
            return {"expr": f'count(count_over_time(ALERTS{{alertname="{alert}",'
                            f'alertstate="firing"}}[{minute}m]))',
                    "eval_time": f"{minute}m",
                    "exp_samples": [{"labels": "{}", "value": 1}] * expected}

        values = " ".join(f"{course(step / 4):f}" for step in range(4 * 90))
        return {"interval": "15s", "input_series": [{"series": name, "values": values}],
                "promql_expr_test": [fired_by(begins[0], False), fired_by(begins[1], True)]
                if begins else [fired_by(89, False)]}

    tests = [case("NativeMemoryNearLimit", 'nmtbpf_limit_used_ratio{pid="1"}', *each)
             for each in courses]
    tests += [case("NativeMemoryGrowsOutsideRss", "nmtbpf_outside_rss_bytes", *each) for each in
              [(ramp(1024 * MIB, 10), None), (ramp(1800 * MIB, 90), (15, 45))]]
    promtool("test", "rules", save(tmp_path, "tests.yml", json.dumps(
        {"rule_files": [str(RULES)], "evaluation_interval": "1m", "tests": tests})))
