"""HotSpot's code and frames, against jcmd and perf."""

import html
import re

import pytest

from harness import MIB, attach, category, functions, launch, wait_for
from jit_support import (JDKS, SOURCES, assert_agreement, assert_hot_function_leads, default_map,
                         java, java_version, jcmd_map, kinds, perf_record, perf_report, read_map,
                         running, watch)

every_jdk = pytest.mark.parametrize("jdk", JDKS)
with_own_map = pytest.mark.parametrize("jdk", [j for j in JDKS if java_version(*j.values) >= 16])
without_own_map = pytest.mark.parametrize("jdk", [j for j in JDKS if java_version(*j.values) < 16])
# Compiling in the foreground leaves the code cache at rest after each command.
STEADY = "-XX:-BackgroundCompilation"


def methods(entries):
    return {start: entry for start, entry in entries.items()
            if "." in entry.name and entry.name.endswith(")")}


def plugin_code(entries):
    return {start for start, entry in entries.items() if "Plugin.work(int[][], " in entry.name}


@with_own_map
def test_map_agrees_with_jcmd_before_and_after_unloading(jdk, tmp_path):
    path = tmp_path / "ours.map"
    with running(*java(jdk, STEADY)) as target:
        target.ask("load 60")
        earlier = jcmd_map(jdk, target.pid)
        with watch(tmp_path, target, "--perf-map", path, "-i", "1h") as tracker:
            tracker.snapshot()
            assert len(plugin_code(earlier)) >= 60
            assert_agreement(read_map(path), earlier, "before the attach")

            target.ask("library 500")
            later = jcmd_map(jdk, target.pid)
            report = tracker.snapshot()
            assert len(later) > len(earlier) + 200
            assert_agreement(read_map(path), later, "after the attach")
            assert report["target"]["runtime"] == report["jit"]["runtime"] == "hotspot"
            assert report["jit"]["perf_map"] == str(path)
            assert report["jit"]["entries"] == pytest.approx(len(later), rel=0.01)
            compiled = [kind for name, kind in kinds(report).items()
                        if name in ("c1", "c2", "native_wrapper")]
            assert sum(kind["code_bytes"] for kind in compiled) == pytest.approx(
                sum(entry.size for entry in methods(later).values()), rel=0.01)
            assert kinds(report)["interpreter"]["entries"] == 1
            assert category(report, "Code")["reserved_bytes"] >= 240 * MIB

            def unloaded():
                target.ask("unload 2")
                return not plugin_code(jcmd_map(jdk, target.pid))
            wait_for(unloaded, "the plugins to be unloaded")
            assert tracker.snapshot()["jit"]["entries"] < report["jit"]["entries"]
            assert plugin_code(read_map(path)), "freed code keeps its name"

            target.ask("library 3000")
            last = jcmd_map(jdk, target.pid)
            report = tracker.snapshot()
            assert_agreement(read_map(path), last, "after unloading")
            assert report["jit"]["entries"] == pytest.approx(len(last), rel=0.01)
            assert report["complete"]


@with_own_map
def test_probes_name_code_that_no_scan_saw(jdk, tmp_path):
    path = tmp_path / "ours.map"
    with running(*java(jdk, STEADY)) as target:
        target.ask("spin 0")
        with watch(tmp_path, target, "--perf-map", path, "-i", "1h") as tracker:
            target.ask("library 500")
            theirs = methods(jcmd_map(jdk, target.pid))
            target.popen.kill()
            tracker.final()
    assert len(theirs) > 200
    assert_agreement(read_map(path), theirs, "by probes alone")


@without_own_map
def test_map_agrees_with_the_log_of_compilations(jdk, tmp_path):
    path, log = tmp_path / "ours.map", tmp_path / "compilations.xml"
    with running(*java(jdk, STEADY, "-XX:+UnlockDiagnosticVMOptions", "-XX:+LogCompilation",
                       f"-XX:LogFile={log}", "-XX:-MethodFlushing")) as target:
        target.ask("library 300")
        with watch(tmp_path, target, "--perf-map", path, "-i", "1h") as tracker:
            earlier = tracker.snapshot()["jit"]["entries"]
            target.ask("library 3000")
            target.popen.stdin.close()
            assert target.wait() == 0
            report = tracker.final()
    theirs = {int(entry, 16): html.unescape(f"{holder.split('/0x')[0]}.{name}").replace("/", ".")
              for entry, holder, name in re.findall(
                  r"<nmethod [^>]* entry='(\w+)'[^>]* method='(\S+) (\S+) ", log.read_text())}
    ours = {start: re.sub(r"^\S+ |\(.*", "", entry.name).replace("/", ".")
            for start, entry in methods(read_map(path)).items()}
    wrong = [(name, ours.get(start)) for start, name in theirs.items() if ours.get(start) != name]
    print(f"{len(theirs) - len(wrong)} of {len(theirs)} agree")
    assert report["jit"]["entries"] > earlier + 20 and report["warnings"] == []
    assert len(theirs) > 300 and len(wrong) <= len(theirs) // 100, wrong[:5]


@every_jdk
def test_perf_names_the_hot_method(jdk, tmp_path):
    with running(*java(jdk)) as target:
        target.ask("library 1")
        with watch(tmp_path, target) as tracker:
            data = perf_record(tmp_path, target.pid, lambda: target.ask("spin 1000"))
            assert tracker.stop()["jit"]["perf_map"] == str(default_map(target.pid))
        assert_hot_function_leads(perf_report(data), "long JitTarget.hotLoop(long)")


def line_of(comment):
    lines = (SOURCES / "JitTarget.java").read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if line.endswith(comment))


def leak_sites(report, method, comment):
    """The live sites in zlib that the method leads to. Each must give its line, and reach main."""
    sites = [site for site in report["sites"]
             if site["live_count"] and method in functions(site)
             and any(name.startswith("inflateInit") for name in functions(site))]
    for site in sites:
        names = functions(site)
        frame = site["frames"][names.index(method)]
        assert (frame["file"], frame["line"]) == ("JitTarget.java", line_of(comment))
        assert names[names.index(method) - 1] == "java.util.zip.Inflater.<init>"
        assert names[names.index("JitTarget.main") + 1].startswith("StubRoutines")
    return sites


@every_jdk
@pytest.mark.parametrize("tier", ["-XX:TieredStopAtLevel=1", "-XX:-TieredCompilation"])
def test_a_method_that_leaks_inflaters_is_named(jdk, tier, tmp_path):
    with running(*java(jdk, STEADY, tier)) as target:
        target.ask("warm 15000")
        with attach(tmp_path, target, "--depth", "64") as tracker:
            target.ask("leak 50")
            report = tracker.stop()
        compiled = {entry.name for entry in read_map(default_map(target.pid)).values()}
    assert "void JitTarget.callCompiled(int, int)" in compiled
    assert "void JitTarget.leakWhileInterpreted()" not in compiled
    for method, comment in (("JitTarget.leakWhileInterpreted", "// interpreted leak"),
                            ("JitTarget.leakWhileCompiled", "// compiled leak")):
        assert sum(site["live_count"] for site in leak_sites(report, method, comment)) == 50
    inlined = leak_sites(report, "JitTarget.leakWhileCompiled", "// compiled leak")[0]["frames"]
    assert any(frame.get("inlined") for frame in inlined if frame["module"] is None)


@every_jdk
def test_a_launched_jvm_is_followed_from_its_start(jdk, tmp_path):
    path = tmp_path / "ours.map"
    report = launch(tmp_path, *java(jdk), input="leak 5\n",
                    options=["--perf-map", path, "--depth", "64"])
    sites = leak_sites(report, "JitTarget.leakWhileInterpreted", "// interpreted leak")
    assert sum(site["live_count"] for site in sites) == 5
    assert "Interpreter" in {entry.name for entry in read_map(path).values()}
    assert kinds(report)["stub"]["entries"] > 100
