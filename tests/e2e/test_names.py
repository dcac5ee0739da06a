"""Names come from every source there is, outlast their files, and are never wrong."""

import lzma
import random
import re
import shutil
import signal
from pathlib import Path

import pytest

from harness import (BUILD, NMTBPF, TARGETS, Process, Tracker, attach, build, functions, launch,
                     nmtbpf, run, wait_for)
from stacks import build_rust, leakers, malloc_sites, site_holding

SOURCE = (TARGETS / "named_library.c").read_text().splitlines()
WITH_DWARF = ["inlined_function", "private_function", "exported_function", "main"]
WITH_SYMBOLS = WITH_DWARF[1:]
STRIPPED = ["", "exported_function", "main"]


def line_of(marker):
    (number,) = [i for i, line in enumerate(SOURCE, 1) if marker in line]
    return number


def library(path, *flags, compiler=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(build("named_library.c", "-shared", "-fPIC", *flags, compiler=compiler), path)
    return path


def split(path, debug, link=True):
    """Moves a library's symbols and DWARF to `debug`."""
    debug.parent.mkdir(parents=True, exist_ok=True)
    run("objcopy", "--only-keep-debug", path, debug)
    run("objcopy", "--strip-all", *([f"--add-gnu-debuglink={debug}"] if link else []), path)
    return path


def by_build_id(path, root):
    build_id = re.search(r"Build ID: (\w+)", run("readelf", "-n", path))[1]
    return split(path, root / ".build-id" / build_id[:2] / f"{build_id[2:]}.debug", link=False)


def with_mini_debug_info(path):
    symbols = path.with_suffix(".symbols")
    split(path, symbols, link=False)
    run("objcopy", "--strip-debug", symbols)
    symbols.write_bytes(lzma.compress(symbols.read_bytes()))
    run("objcopy", f"--add-section=.gnu_debugdata={symbols}", path)
    return path


def with_shared_dwarf(path):
    twin, shared = library(path.with_suffix(".twin")), path.with_suffix(".dwz")
    run("dwz", "-m", shared, "-r", path, twin)
    assert shared.exists()
    return path


def with_stale_debug_file(path, *flags):
    debug = path.with_suffix(".debug")
    split(library(path, *flags), debug)
    library(debug, "-DPRIVATE=another_function", *flags)
    return path


def names(report, size):
    found = functions(site_holding(report, size))
    return found[:found.index("main") + 1]


def test_every_source_of_names(tmp_path):
    def made(name, *flags, **options):
        return library(tmp_path / f"{name}.so", *flags, **options)

    no_id = "-Wl,--build-id=none"
    root = tmp_path / "debug-root"
    cases = [
        (made("dwarf5"), WITH_DWARF),
        # In one section, gcc would begin the inlined call's ranges with the mark that ends them.
        (made("dwarf4", "-gdwarf-4", "-gz", "-ffunction-sections"), WITH_DWARF),
        (made("old-compression", "-gz=zlib-gnu"), WITH_DWARF),
        (made("clang", compiler="clang"), WITH_DWARF),
        (made("lto", "-flto"), WITH_DWARF),
        (with_shared_dwarf(made("dwz")), WITH_DWARF),
        (by_build_id(made("build-id", "-Wl,--build-id=0x0123456789abcdef"), root), WITH_DWARF),
        (split(made("debuglink"), tmp_path / "debuglink.debug"), WITH_DWARF),
        (split(made("checksum", no_id), tmp_path / ".debug" / "checksum.debug"), WITH_DWARF),
        (made("symtab", "-g0"), WITH_SYMBOLS),
        (with_mini_debug_info(made("mini")), WITH_SYMBOLS),
        (made("dynsym", "-s"), STRIPPED),
        (with_stale_debug_file(tmp_path / "stale-id.so"), STRIPPED),
        (with_stale_debug_file(tmp_path / "stale-checksum.so", no_id), STRIPPED),
    ]
    # The target has a /usr/lib/debug of its own, as in a container.
    script = f"mount --bind {root} /usr/lib/debug && echo ready && exec {build('load_libraries.c')}"
    lines = "".join(f"{7000 + i} {path}\n" for i, (path, _) in enumerate(cases))
    report = launch(tmp_path, "unshare", "--mount", "sh", "-c", script, input=lines)

    for size, (path, expected) in enumerate(cases, 7000):
        assert names(report, size) == expected, path.name
        frames = site_holding(report, size)["frames"]
        assert frames[0]["module"] == path.stem
        if expected == WITH_DWARF:
            assert frames[0]["file"].endswith("named_library.c") and frames[0]["inlined"]
            assert [frame["line"] for frame in frames[:2]] == [
                line_of("the allocation"), line_of("the inlined call")], path.name
    # This one is private to the C library, whose debug file is in nmtbpf's root alone.
    assert "__libc_start_call_main" in functions(site_holding(report, 7000))


def test_names_outlast_the_target_and_its_files(tmp_path):
    other = library(tmp_path / "other.so", "-DPRIVATE=another_function")
    paths = [library(tmp_path / f"{name}.so") for name in ("early", "late", "over", "cut")]
    program = shutil.copy(build("load_libraries.c"), tmp_path / "program")
    with Process(program) as target:
        target.ask(f"1 {paths[0]}")
        shutil.copy(other, tmp_path / "new.so").replace(paths[0])
        with attach(tmp_path, target) as tracker:
            for path in paths[1:]:
                target.ask(f"0 {path}")
            wait_for(lambda: "cut" in [entry["name"] for entry in tracker.snapshot()["modules"]],
                     "the last library to be seen")
            tracker.snapshot()
            for size, path in enumerate(paths, 7000):
                target.ask(f"{size} {path}")
            paths[1].unlink()
            program.unlink()
            target.popen.kill()
            report = tracker.final()
    for size in range(7000, 7004):
        assert names(report, size) == WITH_DWARF
    assert site_holding(report, 7000)["frames"][0]["module"] == "early"


@pytest.mark.parametrize("flags", [[], ["-Wl,--build-id=none"]], ids=["build-id", "no-build-id"])
def test_a_library_overwritten_in_place_lends_no_names_to_the_old_one(tmp_path, flags):
    path = library(tmp_path / "plugin.so", *flags)
    with Tracker(tmp_path, "--", build("load_libraries.c")) as tracker:
        tracker.ask(f"-7000 {path}")
        library(path, "-DPRIVATE=another_function", *flags)
        tracker.ask(f"-7001 {path}")
        path.write_bytes(b"")
        tracker.popen.stdin.close()
        report = tracker.final()
    assert names(report, 7000)[-3:] == WITH_SYMBOLS
    assert names(report, 7001)[-3:] == ["another_function", "exported_function", "main"]


def test_libraries_that_take_turns_at_one_address_lend_each_other_no_names(tmp_path):
    """nmtbpf is stopped meanwhile, so it never sees the second, and the third only afterwards."""
    paths = [library(tmp_path / f"{name}.so", f"-DPRIVATE=in_{name}") for name in "abc"]

    def address_of(path):
        maps = Path(f"/proc/{target.pid}/maps").read_text()
        return re.search(rf"^(\w+)-.*/{path.name}$", maps, re.M)[1]

    with Process(build("load_libraries.c")) as target:
        target.ask(f"7000 {paths[0]}")
        address = address_of(paths[0])
        with attach(tmp_path, target) as tracker:
            tracker.suspend(signal.SIGSTOP)
            for size, path in zip([-7000, -7001, 7002], paths):
                target.ask(f"{size} {path}")
            assert address_of(paths[2]) == address
            tracker.popen.send_signal(signal.SIGCONT)
            wait_for(lambda: "c" in [entry["name"] for entry in tracker.snapshot()["modules"]],
                     "the last library to be seen")
            target.ask(f"7003 {paths[2]}")
            report = tracker.stop()
    assert "in_a" in names(report, 7000)
    for size, own in (7001, "b"), (7002, "c"):
        site = site_holding(report, size)
        assert site["category"] != "a" and site["frames"][0]["module"] in (own, None)
        assert {name for name in functions(site) if name.startswith("in_")} <= {f"in_{own}"}
    assert "in_c" in functions(site_holding(report, 7003))


def test_a_damaged_file_costs_only_its_own_names(tmp_path):
    good = library(tmp_path / "good.so")
    content = good.read_bytes()
    # The loader reads nothing from here on: DWARF, the symbol table and the section headers.
    start = int(re.search(r"\.comment +\w+ +\w+ (\w+)", run("readelf", "-SW", good))[1], 16)
    chance = random.Random(1)
    lines = f"7000 {good}\n"
    for i in range(1, 40):
        damaged = bytearray(content)
        for _ in range(i * 4):
            damaged[chance.randrange(start, len(content))] = chance.choice([0, 255, i * 6])
        (tmp_path / f"damaged{i}.so").write_bytes(damaged[:len(content) - i % 2 * i * 50])
        lines += f"{7000 + i} {tmp_path}/damaged{i}.so\n"
    report = launch(tmp_path, build("load_libraries.c"), input=lines)
    assert names(report, 7000) == WITH_DWARF
    for size in range(7001, 7040):
        assert names(report, size)[-1] == "main"


def test_a_runtimes_own_perf_map_names_its_code(tmp_path):
    script = """
        function hoardBuffers() { return Buffer.allocUnsafeSlow(700001) }
        console.log(process.pid); hoardBuffers(); process.stdin.resume()"""
    with Tracker(tmp_path, "--no-perf-map", "--depth", 64, "--", "node", "--perf-basic-prof",
                 "--interpreted-frames-native-stack", "-e", script, cwd=tmp_path) as tracker:
        pid = tracker.read_line()
        tracker.popen.stdin.close()
        report = tracker.final()
    run("rm", f"/tmp/perf-{pid}.map")
    (site,) = [site for site in malloc_sites(report) if site["allocated_bytes"] == 700001]
    assert any("hoardBuffers" in name for name in functions(site))


def test_lines_and_inlined_calls_agree_with_addr2line():
    code = run("objdump", "-d", "--no-show-raw-insn", "-j", ".text", NMTBPF)
    returns = [int(found, 16) for found in re.findall(r"\tcall .*\n +(\w+):", code)][::5]
    ours = {}
    for line in run(BUILD / "drivers" / "resolve", NMTBPF,
                    input="".join(f"{address:x}\n" for address in returns)).splitlines():
        address, function, _, number = line.split("\t")
        ours.setdefault(int(address, 16), []).append((function, number))
    answers = run("addr2line", "-afi", "-e", NMTBPF, *(f"{address - 1:x}" for address in returns))
    inlined = 0
    each = re.split(r"^0x\w+\n", answers, flags=re.M)[1:]
    for address, answer in zip(returns, each, strict=True):
        theirs = re.findall(r"(\w+).*\n.*\.[ch]:(\d+)", answer)
        if theirs:
            assert ours[address] == theirs, hex(address)
            inlined += len(theirs) > 1
    assert inlined > 100


@pytest.mark.parametrize("flags", [[], ["-g0"]], ids=["dwarf", "symbols"])
def test_cpp_leaks_go_under_the_functions_that_made_them(tmp_path, flags):
    report = launch(tmp_path, build("containers.cpp", *flags))
    assert leakers(report) == {"leak_strings(int)", "leak_vectors(int)"}
    detail = nmtbpf("report", tmp_path / "launched.json", "--detail").stdout
    for name in leakers(report):
        assert re.search(rf"^\W*{re.escape(name)}", detail, re.M), detail
    every_frame = {name for site in report["sites"] for name in functions(site)}
    assert any("::_M_realloc_insert" in name for name in every_frame)
    assert flags or "(anonymous namespace)::Index::add" in every_frame


@pytest.mark.parametrize("flags", [["-g"], ["-Csymbol-mangling-version=v0"]], ids=["legacy", "v0"])
def test_rust_leaks_go_under_the_function_that_made_them(tmp_path, flags):
    found = leakers(launch(tmp_path, build_rust("collections.rs", *flags)))
    assert {name.removesuffix("::{{closure}}") for name in found} == {"collections::leak_words"}
