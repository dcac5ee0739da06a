"""Names from Debian's debuginfod, and servers that must not get in the way. All are on loopback."""

import contextlib
import http.server
import os
import pwd
import re
import shutil
import socket
import tempfile
import threading
import time
from pathlib import Path

import pytest

from harness import (MIB, NMTBPF, TIMEOUT, Process, attach, build, functions, launch, nmtbpf, run,
                     wait_for)
from stacks import site_holding

NAMED = ["inlined_function", "private_function", "exported_function"]
STRIPPED = ["", "exported_function", "main"]
SIZE = 7000
# The stated wait is 2.2 s. The rest is for a loaded machine; the library itself would wait 90 s.
MOST_SECONDS_TO_STOP = 20


@pytest.fixture
def folder():
    """Unlike tmp_path, other users can reach it."""
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o755)
        yield Path(name)


def stripped_library(folder, name="plugin", *flags, shares_dwarf=False):
    """Returns it and its debug file, which is in `folder`/served."""
    path, debug = folder / f"{name}.so", folder / "served" / f"{name}.debug"
    debug.parent.mkdir(exist_ok=True)
    shutil.copy(build("named_library.c", "-shared", "-fPIC", *flags), path)
    if shares_dwarf:
        run("dwz", "-m", debug.with_suffix(".dwz"), "-M", "/nowhere.dwz", path,
            shutil.copy(path, folder / "twin.so"))
    run("objcopy", "--only-keep-debug", path, debug)
    run("objcopy", "--strip-all", path)
    return path, debug


def build_id(path):
    return re.search(r"Build ID: (\w+)", run("readelf", "-n", path))[1]


def settings(folder, url, **more):
    return {"DEBUGINFOD_URLS": url, "DEBUGINFOD_CACHE_PATH": str(folder / "cache"),
            "no_proxy": "*", **more}


def names(report):
    return functions(site_holding(report, SIZE))[:3]


def trouble(report):
    prefix = "debuginfod gave no names for plugin: "
    return [text.removeprefix(prefix) for text in report["warnings"] if text.startswith(prefix)]


def cached(folder):
    return [path for path in (folder / "cache").glob("*/debuginfo*") if path.stat().st_size]


def launch_with(folder, library, env):
    return launch(folder, build("load_libraries.c"), input=f"{SIZE} {library}\n", env=env)


@contextlib.contextmanager
def tracked(folder, library, env):
    with Process(build("load_libraries.c")) as target:
        target.ask(f"0 {library}")
        with attach(folder, target, env=env) as tracker:
            target.ask(f"{SIZE} {library}")
            yield tracker


def settled(tracker):
    """A report from after the download has ended, either way."""
    def report_if_settled():
        report = tracker.snapshot()
        return (names(report) == NAMED or trouble(report) not in (
            [], ["the download has not finished"])) and report
    return wait_for(report_if_settled, "the download to end")


@contextlib.contextmanager
def mock_server(library, answer):
    """`answer` serves the library's debug file. There is no other."""
    wanted = f"/buildid/{build_id(library)}/debuginfo"

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            with contextlib.suppress(ConnectionError):
                answer(self) if self.path == wanted else self.send_error(404)

        def begin(self, content):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextlib.contextmanager
def debian_server(served):
    """It listens on every address, so it and its clients get a network that has only loopback.
    Gives the command that enters that."""
    script = f"ip link set lo up && echo && exec debuginfod -d :memory: -p 8002 -F {served}"
    with Process("unshare", "--net", "sh", "-c", script) as server:
        server.read_line()
        yield ["nsenter", "--net", "--target", server.pid]


def test_debians_server_gives_functions_lines_and_shared_dwarf(folder):
    library, debug = stripped_library(folder, shares_dwarf=True)
    env = settings(folder, "http://127.0.0.1:8002")
    with debian_server(debug.parent) as enter, Process(build("load_libraries.c")) as target:
        for path in debug, debug.with_suffix(".dwz"):
            ask = f"curl -sfo /dev/null --noproxy '*' 127.0.0.1:8002/buildid/{build_id(path)}"
            wait_for(lambda: run(*enter, "sh", "-c", f"{ask}/debuginfo && echo yes; true"),
                     "the server's scan")
        wrapper = folder / "nmtbpf"
        wrapper.write_text(f'#!/bin/sh\nexec {" ".join(map(str, enter))} {NMTBPF} "$@"\n')
        wrapper.chmod(0o755)
        target.ask(f"0 {library}")
        with attach(folder, target, env=env, program=wrapper) as tracker:
            target.ask(f"{SIZE} {library}")
            report = settled(tracker)
    assert names(report) == NAMED
    frame = site_holding(report, SIZE)["frames"][0]
    assert "the allocation" in Path(frame["file"]).read_text().splitlines()[frame["line"] - 1]
    assert len(cached(folder)) == 2


def test_reports_go_on_while_a_file_is_coming_and_then_have_its_names(folder):
    library, debug = stripped_library(folder)
    go = threading.Event()

    def answer(handler):
        go.wait(TIMEOUT)
        handler.begin(debug.read_bytes())

    with mock_server(library, answer) as url:
        with tracked(folder, library, settings(folder, url)) as tracker:
            early = tracker.snapshot()
            go.set()
            late = settled(tracker)
    assert names(early) == STRIPPED and trouble(early) == ["the download has not finished"]
    assert names(late) == NAMED and trouble(late) == []
    assert functions(site_holding(late, SIZE))[3:] == functions(site_holding(early, SIZE))[2:]


def test_a_server_that_stalls_delays_neither_a_launch_nor_its_end(folder):
    library, _ = stripped_library(folder)
    hung_up = threading.Event()

    def answer(handler):
        handler.begin(b"\x7fELF" * 100_000)
        handler.rfile.read()
        hung_up.set()

    with mock_server(library, answer) as url:
        began = time.monotonic()
        report = launch_with(folder, library, settings(folder, url))
        assert time.monotonic() - began < MOST_SECONDS_TO_STOP
        assert hung_up.wait(MOST_SECONDS_TO_STOP)
    assert names(report) == STRIPPED and trouble(report) == ["the download has not finished"]


def test_ctrl_c_ends_a_run_whose_server_never_answers(folder):
    library, _ = stripped_library(folder)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        env = settings(folder, f"http://127.0.0.1:{silent.getsockname()[1]}")
        with tracked(folder, library, env) as tracker:
            began = time.monotonic()
            assert names(tracker.stop()) == STRIPPED
            assert time.monotonic() - began < MOST_SECONDS_TO_STOP


@pytest.mark.parametrize("kind", ["another build", "no ELF", "endless"])
def test_what_is_not_the_debug_file_is_neither_used_nor_kept(folder, kind):
    library, _ = stripped_library(folder)
    _, other = stripped_library(folder, "other", "-DPRIVATE=another_function")

    def answer(handler):
        handler.begin(other.read_bytes() if kind == "another build" else b"<html>")
        while kind == "endless":
            handler.wfile.write(bytes(MIB))

    with mock_server(library, answer) as url:
        env = settings(folder, url, DEBUGINFOD_MAXSIZE=str(MIB))
        with tracked(folder, library, env) as tracker:
            report = settled(tracker)
    assert names(report) == STRIPPED
    assert kind == "endless" or trouble(report) == ["what came is not the debug file of that build"]
    assert cached(folder) == []


def test_under_sudo_the_cache_is_the_callers(folder):
    library, debug = stripped_library(folder)
    nobody = pwd.getpwnam("nobody")
    (folder / "cache").mkdir()
    os.chown(folder / "cache", nobody.pw_uid, nobody.pw_gid)
    with mock_server(library, lambda handler: handler.begin(debug.read_bytes())) as url:
        env = settings(folder, url, SUDO_UID=str(nobody.pw_uid), SUDO_GID=str(nobody.pw_gid))
        with tracked(folder, library, env) as tracker:
            assert names(settled(tracker)) == NAMED
    assert {path.stat().st_uid for path in (folder / "cache").rglob("*")} == {nobody.pw_uid}


def test_without_a_server_nothing_is_asked_and_a_hint_tells_how(folder):
    library, _ = stripped_library(folder)
    done = nmtbpf("--", build("load_libraries.c"), input=f"{SIZE} {library}\n",
                  env=settings(folder, ""))
    assert re.search("Names: plugin is stripped.*sudo --preserve-env=DEBUGINFOD_URLS", done.stderr)
    assert "debuginfod gave" not in done.stderr and not (folder / "cache").exists()
