"""Reading the target's files breaks no lease, keeps none open, and outlasts a stalled mount."""

import contextlib
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from harness import (MIB, TARGETS, Process, Tracker, attach, build, functions, launch, nmtbpf, run,
                     wait_for)
from jit_support import default_map, running
from stacks import site_holding

USER = [sys.executable, "-IS", TARGETS / "file_user.py"]
WITH_DWARF = ["inlined_function", "private_function", "exported_function"]


def call(target, function, *arguments):
    values = [str(value) if isinstance(value, Path) else value for value in arguments]
    return target.ask(f"{function}(*{values!r})")


def library(path, *flags):
    return Path(shutil.copy(build("named_library.c", "-shared", "-fPIC", *flags), path))


def split_library(path):
    """Returns the library and its debug file."""
    debug = path.with_suffix(".debug")
    run("objcopy", "--only-keep-debug", "--compress-debug-sections", library(path), debug)
    run("objcopy", "--strip-all", f"--add-gnu-debuglink={debug}", path)
    return path, debug


def with_bulk(path, section, size):
    """A library with that many more bytes, which nothing refers to, at the end of a section."""
    content = path.with_suffix(".section")
    run("objcopy", f"--dump-section={section}={content}", library(path))
    os.truncate(content, size)
    run("objcopy", f"--update-section={section}={content}", path)
    return path


def names(report, size):
    return functions(site_holding(report, size))[:3]


def open_files(pid):
    found = []
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            found.append(os.readlink(link))
    return found


def wait_for_module(tracker, name):
    wait_for(lambda: name in [entry["name"] for entry in tracker.snapshot()["modules"]], name)


def warnings_of(command, folder, pid):
    """Runs a command on the process to its end, and to the end of its output."""
    path = folder / "report.json"
    words = {"track": ["-q", "-d", "0.2", "--json", path], "heap": ["heap", "--json", path],
             "doctor": ["doctor"]}[command]
    done = nmtbpf(*words, "-p", pid)
    assert done.returncode == 0, done.stderr
    return done.stdout if command == "doctor" else "\n".join(
        json.loads(path.read_text())["warnings"])


@pytest.mark.parametrize("command", ["track", "heap", "doctor"])
def test_no_lease_is_broken(command, tmp_path):
    data, code = library(tmp_path / "data"), library(tmp_path / "code")
    stripped, debug = split_library(tmp_path / "stripped.so")
    with running(*USER) as target, Process(*USER) as other:
        default_map(target.pid).write_text("1000 10 function\n")
        leases = [(target, data), (target, code), (target, default_map(target.pid)), (other, debug)]
        for holder, path in leases:
            call(holder, "hold", path)
            assert call(holder, "lease", path) == "True"
        call(target, "map_file", data)
        call(target, "map_code", code)
        call(target, "load", stripped)
        warnings = warnings_of(command, tmp_path, target.pid)
        assert [call(holder, "has_lease", path) for holder, path in leases] == ["True"] * 4
    for path in [data] if command == "heap" else [code, debug]:
        assert f"{path} is left unread: opening it would break a lease" in warnings


def test_a_lease_can_be_taken_on_a_file_that_was_read(tmp_path):
    code = library(tmp_path / "code")
    stripped, debug = split_library(tmp_path / "stripped.so")
    with running(*USER) as target:
        default_map(target.pid).write_text("1000 10 function\n")
        paths = [code, debug, default_map(target.pid)]
        for path in paths:
            call(target, "hold", path)
        call(target, "map_code", code)
        call(target, "load", stripped)
        with attach(tmp_path, target, "-i", "1h") as tracker:
            tracker.snapshot()
            assert [call(target, "lease", path) for path in paths] == ["True"] * 3
            call(target, "allocate", stripped, 700001)
            assert names(tracker.stop(), 700001)[:2] == ["", "exported_function"]
        assert [call(target, "has_lease", path) for path in paths] == ["True"] * 3


def test_a_pipe_in_the_place_of_a_debug_file_is_not_opened(tmp_path):
    stripped, debug = split_library(tmp_path / "stripped.so")
    debug.unlink()
    os.mkfifo(debug)
    with Process(*USER) as target, Process("sh", "-c", f"echo; echo waited >{debug}") as writer:
        writer.read_line()
        call(target, "load", stripped)
        warnings_of("track", tmp_path, target.pid)
        assert writer.popen.poll() is None
        assert debug.read_text() == "waited\n"


@pytest.fixture
def fuse(tmp_path):
    """A server, a target that alone sees its mount, and the libraries there."""
    source, mount = tmp_path / "source", tmp_path / "mount"
    source.mkdir()
    mount.mkdir()
    paths = [mount / split_library(source / f"plugin{i}.so")[0].name for i in range(4)]
    with Process("unshare", "--mount", sys.executable, TARGETS / "stalling_fuse.py", source,
                 mount) as server:
        server.ask("")
        with Process("nsenter", "--mount", "--target", server.pid, *USER) as target:
            try:
                yield server, target, paths
            finally:
                server.popen.kill()


@pytest.mark.parametrize("command", ["track", "heap", "doctor"])
def test_a_stalled_mount_is_waited_for_once(command, fuse, tmp_path):
    server, target, paths = fuse
    for path in paths:
        call(target, "load", path)
        call(target, "hold", path.with_suffix(".debug"))
        call(target, "map_file", path.with_suffix(".debug"))
    server.ask("stall")
    warnings = warnings_of(command, tmp_path, target.pid)
    assert server.ask("") == "1"
    for path in paths:
        unread = path.with_suffix(".debug") if command == "heap" else path
        assert f"{unread} is left unread: its file system does not answer" in warnings


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_a_mount_that_stalls_later_costs_only_unread_names(ending, fuse, tmp_path):
    server, target, (early, late, *_) = fuse
    call(target, "load", early)
    call(target, "load", late)
    with attach(tmp_path, target, "-i", "1h") as tracker:
        call(target, "allocate", early, 700001)
        tracker.snapshot()
        server.ask("stall")
        call(target, "allocate", late, 700002)
        tracker.popen.send_signal(ending)
        report = tracker.final()
        assert tracker.popen.stdout.read() == b""
    assert names(report, 700001) == WITH_DWARF
    assert names(report, 700002)[:2] == ["", "exported_function"]
    assert any(late.stem in text and "does not answer" in text for text in report["warnings"])


def test_an_overlay_stalls_with_its_layers(fuse, tmp_path):
    server, target, (path, *_) = fuse
    empty, merged = tmp_path / "empty", tmp_path / "merged"
    empty.mkdir()
    merged.mkdir()
    run("nsenter", "--mount", "--target", server.pid, "mount", "-t", "overlay", "overlay", "-o",
        f"lowerdir={empty}:{path.parent}", merged)
    call(target, "load", merged / path.name)
    server.ask("stall")
    assert f"{merged / path.name} is left unread" in warnings_of("track", tmp_path, target.pid)


def has_helper(tracker):
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            if " (nmtbpf-file) " in (text := path.read_text()) and \
                    int(text.split()[3]) == tracker.pid:
                return True
    return False


def test_a_mount_that_answers_again_is_read_again(fuse, tmp_path):
    server, target, (missed, later, *_) = fuse
    call(target, "load", missed)
    server.ask("stall")
    with attach(tmp_path, target) as tracker:
        assert server.ask("resume") == "1"
        wait_for(lambda: not has_helper(tracker), "the stalled call to end")
        call(target, "load", later)
        wait_for_module(tracker, later.stem)
        call(target, "allocate", later, 700001)
        assert names(tracker.stop(), 700001) == WITH_DWARF


def resident_bytes(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def test_unloaded_plugins_are_closed_and_keep_their_names(tmp_path):
    plugin = with_bulk(tmp_path / "plugin.so", ".comment", 8 * MIB)
    with Tracker(tmp_path, "--", *USER) as tracker:
        call(tracker, "use_from_memory", plugin, 700000)
        before = resident_bytes(tracker.pid)
        for size in range(700001, 700020):
            call(tracker, "use_from_memory", plugin, size)
        wait_for(lambda: not any("memfd:plugin" in name for name in open_files(tracker.pid)),
                 "the plugins to be closed")
        assert resident_bytes(tracker.pid) - before < 16 * MIB
        tracker.popen.stdin.close()
        report = tracker.final()
    for size in range(700000, 700020):
        assert names(report, size) == WITH_DWARF


def test_the_folder_of_an_unloaded_library_can_be_unmounted(tmp_path):
    folder = tmp_path / "mount"
    folder.mkdir()
    path, debug = split_library(tmp_path / "plugin.so")
    script = f'mount -t tmpfs none {folder} && cp {path} {debug} {folder} && exec "$@"'
    path = folder / path.name
    with Process("unshare", "--mount", "sh", "-c", script, "sh", *USER) as target:
        call(target, "load", path)
        with attach(tmp_path, target, "-i", "1h") as tracker:
            call(target, "allocate", path, 700001)
            call(target, "unload", path)
            umount = ["nsenter", "--mount", "--target", str(target.pid), "umount", folder]
            wait_for(lambda: subprocess.run(umount, capture_output=True).returncode == 0, "umount")
            assert names(tracker.stop(), 700001) == WITH_DWARF


def test_dwarf_too_large_to_keep_is_found_again_unless_it_was_replaced(tmp_path):
    paths = [with_bulk(tmp_path / f"{name}.so", ".debug_str", 4 * MIB)
             for name in ("kept", "replaced", "reloaded")]
    kept, replaced, reloaded = paths
    with Tracker(tmp_path, "-i", "1h", "--", *USER) as tracker:
        for size, path in enumerate(paths, 700001):
            call(tracker, "load", path)
            call(tracker, "allocate", path, size)
            call(tracker, "unload", path)
        wait_for(lambda: not set(map(str, paths)) & set(open_files(tracker.pid)), "their closing")
        library(tmp_path / "new.so", "-DPRIVATE=another_function").replace(replaced)
        call(tracker, "load", reloaded)
        reloaded.unlink()
        tracker.popen.stdin.close()
        report = tracker.final()
    assert names(report, 700001) == names(report, 700003) == WITH_DWARF
    assert names(report, 700002)[:2] == WITH_DWARF[1:]


def test_more_libraries_than_descriptors(tmp_path):
    first = library(tmp_path / "first.so")
    sizes = range(7000, 7300)
    lines = "".join(f"{size} {shutil.copy(first, tmp_path / f'{size}.so')}\n" for size in sizes)
    report = launch(tmp_path, build("load_libraries.c"), input=lines,
                    preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256)))
    assert not [text for text in report["warnings"] if "read" in text]
    for size in sizes:
        assert names(report, size) == WITH_DWARF
