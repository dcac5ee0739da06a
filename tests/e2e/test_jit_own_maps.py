"""Runtimes that alone can name their code: each gets a hint, and the hint works."""

import json
import re
from pathlib import Path

import pytest

from harness import BUILD, MIB, attach, category, figure, functions, run, wait_for
from jit_support import (SOURCES, assert_hot_function_leads, default_map, perf_record, perf_report,
                         running, watch)

pytestmark = pytest.mark.runtimes

RUNTIMES = BUILD / "runtimes"
DOTNET = RUNTIMES / "dotnet-8/lib/dotnet"
WITHOUT_ICU = {"DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1"}
ERLANG = [RUNTIMES / "erlang-29/bin/erl", "-noshell", "-eval",
          'Serve = fun Serve() -> io:get_line(""), lists:sum(lists:seq(1, 1000000)), '
          'io:format("~s~n", [os:getpid()]), Serve() end, Serve().']
PHP = """function hot($s) { for ($i = 0; $i < 1e7; $i++) $s = ($s * 31 + $i) % 1009; return $s; }
         while (fgets(STDIN)) echo hot(1) + preg_match("/a+b/", "aab"), "\\n";"""
PYPY = """import sys
for line in sys.stdin:
    print(sum(i % 7 for i in range(10 ** 7)), flush=True)"""


def hints(report):
    return [text for text in report["warnings"] if "can name its JIT code" in text]


def settings_in(report):
    """What the one hint asks for, as it would be typed."""
    hint, = hints(report)
    return {name: value.strip('"')
            for name, value in re.findall(r'([\w.]+)=("[^"]*"|[^ ,;]+)', hint)}


def profiled(folder, *command, **options):
    """A report, perf's samples in JIT code, and whether there is a map."""
    with running(*command, **options) as target:
        target.ask("1")
        with watch(folder, target) as tracker:
            data = perf_record(folder, target.pid, lambda: target.ask("1"))
            report = tracker.stop()
        return report, perf_report(data), default_map(target.pid).exists()


def leaky_dotnet(folder):
    libraries, = DOTNET.glob("shared/Microsoft.NETCore.App/*")
    compiler, = DOTNET.glob("sdk/*/Roslyn/bincore/csc.dll")
    run(DOTNET / "dotnet", compiler, "-nologo", f"-out:{folder}/Leaky.dll", SOURCES / "Leaky.cs",
        *(f"-r:{libraries}/System.{name}.dll"
          for name in ("Private.CoreLib", "Runtime", "Console")),
        env=WITHOUT_ICU)
    (folder / "Leaky.runtimeconfig.json").write_text(json.dumps(
        {"runtimeOptions": {"framework": {"name": "Microsoft.NETCore.App", "version": "8.0.0"}}}))
    return [DOTNET / "dotnet", folder / "Leaky.dll"]


def test_a_leak_in_dotnet(tmp_path):
    command = leaky_dotnet(tmp_path)

    def finding(report):
        return next((each for each in report["findings"]
                     if each["kind"] == "leak" and each["site"] is not None), None)

    def leak(settings):
        with running(*command, env=WITHOUT_ICU | settings) as target:
            target.ask("1")
            for also_written in (f"jit-{target.pid}.dump", f"perfinfo-{target.pid}.map"):
                Path("/tmp", also_written).unlink(missing_ok=True)
            with attach(tmp_path, target) as tracker:
                return wait_for(lambda: target.ask("5") and finding(report := tracker.snapshot())
                                and report, "a finding")

    def names(report):
        return " ".join(functions(report["sites"][finding(report)["site"]]))

    plain = leak({})
    assert "JIT code of" in names(plain) and not figure(plain, "Shared Memory", "resident_bytes")
    assert finding(plain)["owner"]["module"] not in ("dotnet", "libhostfxr", "libhostpolicy")
    settings = settings_in(plain)
    for followed in (settings, {"DOTNET_PerfMapEnabled": settings["DOTNET_PerfMapEnabled"]}):
        report = leak(followed)
        assert "Leaky::LoseBuffer" in finding(report)["owner"]["function"]
        assert re.search(r"Leaky::LoseBuffer.*Leaky::Main", names(report)) and not hints(report)


def test_erlang(tmp_path):
    of_helper = ["the process has 1 child, not tracked here; --follow tracks it"]
    report, _, has_map = profiled(tmp_path, *ERLANG)
    assert category(report, "Code")["resident_bytes"] > 4 * MIB and not has_map
    assert not figure(report, "Shared Memory", "resident_bytes")
    assert report["jit"]["runtime"] == "generic" and report["warnings"] == hints(report) + of_helper
    report, samples, _ = profiled(tmp_path, *ERLANG, env=settings_in(report))
    assert any("lists:s" in name for name in samples if name) and report["warnings"] == of_helper


def php(folder, *settings):
    script = folder / "hot.php"
    script.write_text(f"<?php {PHP}")
    return [RUNTIMES / "php-8.5/bin/php", "-dopcache.file_update_protection=0",
            *(f"-d{setting}" for setting in settings), script]


def test_php(tmp_path):
    jit = ["opcache.enable_cli=1", "opcache.jit=function", "opcache.jit_buffer_size=8M"]
    report, samples, has_map = profiled(tmp_path, *php(tmp_path, *jit))
    assert list(samples) == [None] and not has_map
    assert category(report, "Code")["committed_bytes"] >= 8 * MIB
    asked = map("=".join, settings_in(report).items())
    report, samples, _ = profiled(tmp_path, *php(tmp_path, *jit, *asked))
    assert_hot_function_leads(samples, "hot")
    assert report["warnings"] == []


def test_php_without_its_jit_gets_no_hint_for_the_code_of_its_patterns(tmp_path):
    report, _, _ = profiled(tmp_path, *php(tmp_path))
    assert report["jit"]["code_bytes"] and not hints(report)


def test_pypy(tmp_path):
    command = [RUNTIMES / "pypy-3.9/bin/pypy3", "-c", PYPY]
    report, samples, has_map = profiled(tmp_path, *command)
    assert list(samples) == [None] and not has_map
    run(*command, input="\n", env=settings_in(report), cwd=tmp_path)
    assert re.search(r"Loop \d+ .* has address 0x", (tmp_path / "FILE").read_text())
