"""The family of Debian's gunicorn, PostgreSQL and nginx, against the kernel's own figures."""

from contextlib import contextmanager

import pytest

from cgroups import limited_cgroup
from harness import GIB, MIB, Tracker, wait_for
from report_schema import validate
from servers import gunicorn, nginx, postgres, rollup

CHARGE_PARTS = ("process", "other_processes", "page_cache", "tmpfs", "kernel", "other")


@contextmanager
def busy_gunicorn(cgroup):
    with gunicorn("--preload", workers=3, table=100000, cgroup=cgroup) as server:
        server.get("/touch")
        yield server


@contextmanager
def busy_postgres(cgroup):
    with postgres("shared_buffers=64MB", "autovacuum=off", cgroup=cgroup) as server:
        with server.session() as writer, server.session() as reader:
            writer.ask("create table t as select generate_series(1, 200000); select 1;")
            reader.ask("select count(*) from t;")
            yield server


def steady_report(tracker, server):
    """A report, and the kernel's sums, from a time in which those have not changed."""
    def sums():
        pids = server.family()
        return {"count": len(pids), "pss": rollup(pids), "anonymous": rollup(pids, "Pss_Anon"),
                "private": rollup(pids, "Private_Dirty") + rollup(pids, "Private_Clean")}

    def attempt():
        before, report = sums(), tracker.snapshot()
        return before == pytest.approx(sums(), rel=0.002) and (report, before)

    return wait_for(attempt, "steady figures")


@pytest.mark.parametrize("start", [busy_gunicorn, busy_postgres, lambda cgroup: nginx(4, cgroup)],
                         ids=["gunicorn", "postgres", "nginx"])
def test_shared_pages_count_once_and_add_up_to_the_charge(tmp_path, start):
    with limited_cgroup(GIB) as cgroup, start(cgroup) as server:
        with Tracker(tmp_path, "--cgroup", cgroup) as tracker:
            report, kernel = steady_report(tracker, server)
    validate(report)
    family = report["family"]
    total, charge = family["total"], family["cgroup"]
    assert family["process_count"] == kernel["count"]
    assert total["pss_bytes"] == pytest.approx(kernel["pss"], rel=0.01)
    assert total["private_bytes"] == pytest.approx(kernel["private"], rel=0.01)
    assert total["pss_bytes"] == sum(each["pss_bytes"] for each in family["categories"])
    assert total["pss_bytes"] < 0.7 * total["resident_bytes"]

    assert charge["path"].endswith(cgroup.name) and charge["other_processes_bytes"] == 0
    assert charge["process_bytes"] == pytest.approx(kernel["anonymous"], rel=0.02, abs=MIB / 4)
    assert sum(charge[f"{part}_bytes"] or 0 for part in CHARGE_PARTS) == charge["charged_bytes"]
    assert abs(charge["other_bytes"]) < 2 * MIB


def test_gunicorns_recycled_workers_have_one_finding_for_each_leak(tmp_path):
    """Its own warm-up and its requests' churn have none."""
    def findings():
        with server.load("/leak/20000", 40) as answers, server.load("/keep/30000", 40):
            wait_for(lambda: len(set(answers)) > 6, "workers to be replaced")
        found = tracker.snapshot()["family"]["findings"]
        return sum("each worker" in finding["text"] for finding in found) >= 2 and found

    with gunicorn("--preload", "--max-requests", 40, "--max-requests-jitter", 20,
                  workers=3) as server:
        with Tracker(tmp_path, "--max-overhead", 100, "--interval", "200ms",
                     "--follow", "-p", server.pid) as tracker:
            found = wait_for(findings, "a verdict")
    assert sorted((each["kind"], (each["owner"] or {}).get("function")) for each in found
                  if each["kind"] != "unshared") == [("leak", "keep"), ("leak", "leak")]
