"""The README's and the guides' commands are run, and print what their pages show. All other
commands of the manual are given to the option parser."""

import socket
import subprocess
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from cgroups import limited_cgroup
from harness import BUILD, MIB, ROOT, Process, run, wait_for
from manual import blocks, follow, invocations, missing_lines, run_in
from namespace import Namespace
from servers import LOOPBACK, Server, in_cgroup

README = ROOT / "README.md"
DEMO = ROOT / "demo"
GUIDES = sorted((ROOT / "docs/guides").glob("*.md"))
slow = pytest.mark.runtimes


def refusal(words):
    return subprocess.run([BUILD / "drivers/parse_options", *words], stdout=subprocess.PIPE,
                          text=True).stdout


def test_the_parser_takes_every_command_of_the_manual():
    """One word alone, as in `nmtbpf check`, only names a command."""
    commands = [(page.name, words) for page in [README, *(ROOT / "docs").rglob("*.md")]
                for words in invocations(page)]
    named = run(BUILD / "nmtbpf", "--help")
    assert len(commands) > 30
    assert [(name, words, refusal(words)) for name, words in commands
            if refusal(words) and not (len(words) == 1 and f"nmtbpf {words[0]} " in named)] == []


def test_a_wrong_command_or_line_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("Run `sudo nmtbpf -p\nPID --detial`.\n"
                    "```sh\nnmtbpf report a.json \\\n  --follow | less\nnmtbpf top # fine\n```\n")
    assert [bool(refusal(words)) for words in invocations(page)] == [True, True, False]
    shown = "Leak: f at a.c:7 holds 1.5 MB … for 2.0s\nHolder: cache\n"
    assert not missing_lines(shown, "Holder: cache\nLeak: f at a.c:7\n  holds ~12 KB, for 1m 3s")
    assert missing_lines(shown, "Leak: f at a.c:8 holds 1.5 MB for 2.0s\nHolder: table") == [
        "Leak: f at a.c:7 holds 1.5 MB ", "Holder: cache"]


def test_each_guide_has_its_test():
    own = Path(__file__).read_text()
    assert GUIDES and all(f'"docs/guides/{page.name}"' in own for page in GUIDES)


@contextmanager
def repeating(action, per_second):
    over = threading.Event()

    def repeat():
        while not over.wait(1 / per_second):
            action()

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()


@contextmanager
def redis_with_a_queue(folder, start=Process, jobs=0):
    """It has 100,000 keys, and a client adds jobs that nobody takes."""
    path = folder / "redis.sock"

    def ask(line):
        client.sendall(line.encode() + b"\r\n")
        return client.recv(1 << 16)

    def push():
        with suppress(ConnectionError):
            ask("""rpush jobs '{"task":"send_invoice","body":"%s"}'""" % ("lorem ipsum " * 700))

    with start("redis-server", "--port", 0, "--unixsocket", path, "--save", "", "--dir", folder,
               "--enable-debug-command", "yes", "--set-proc-title", "no") as server, \
            socket.socket(socket.AF_UNIX) as client:
        wait_for(lambda: client.connect_ex(str(path)) == 0, "redis-server to listen")
        ask("debug populate 100000 user 200")
        for _ in range(jobs):
            push()
        with repeating(push, 100):
            yield server


@slow
def test_the_readmes_finding(tmp_path):
    with redis_with_a_queue(tmp_path) as redis:
        follow("README.md", tmp_path, PID=redis.pid)


@slow
def test_the_readmes_steps(tmp_path):
    """`make test` would run this suite, so that one is a dry run."""
    said = ""
    for command in "".join(blocks(README, "sh")).splitlines():
        done = run_in(ROOT, command, DESTDIR=tmp_path, MAKEFLAGS="n" * ("make test" in command))
        assert done.returncode == 0, done.stdout[-3000:]
        said += done.stdout
    assert "Verdict: memory left at exit by compress_reply" in said
    assert "-m pytest" in said
    assert sorted(page.name for page in tmp_path.glob("usr/local/share/doc/nmtbpf/docs/guides/*")) \
        == [page.name for page in GUIDES]


@slow
def test_rss_keeps_growing(tmp_path):
    with Namespace() as namespace, redis_with_a_queue(tmp_path, namespace.start):
        pid, = namespace.pids_of("redis-server")
        follow("docs/guides/rss-grows.md", tmp_path, under=namespace.enter, PID=pid)


@slow
def test_killed_by_the_oom_killer(tmp_path):
    with limited_cgroup(96 * MIB) as cgroup, redis_with_a_queue(
            tmp_path, lambda *command: Process(*in_cgroup(cgroup, *command))) as redis:
        follow("docs/guides/oom.md", tmp_path, PID=redis.pid)


def test_freed_but_rss_stays_high(tmp_path):
    with Process("sqlite3") as sqlite:
        assert sqlite.ask(
            "attach ':memory:' as import;"
            "create table import.rows as select randomblob(1000) from generate_series(1, 100000);"
            "create table kept as select * from import.rows limit 2000;"
            "detach import; select count(*) from kept;") == "2000"
        follow("docs/guides/freed.md", tmp_path, PID=sqlite.pid)


@slow
def test_it_grew_before_i_got_here(tmp_path):
    with redis_with_a_queue(tmp_path, jobs=20000) as redis:
        follow("docs/guides/grew-before.md", tmp_path, PID=redis.pid)


def rss_bytes(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * 4096


@slow
def test_a_jvm_larger_than_its_heap(tmp_path):
    run("javac", "-d", tmp_path, DEMO / "Uploads.java")
    with Process("java", "-Xmx64m", "-XX:+UseG1GC", "-cp", tmp_path, "Uploads") as java:
        wait_for(lambda: rss_bytes(java.pid) > 170 * MIB, "the leak to have a past")
        follow("docs/guides/jvm.md", tmp_path, PID=java.pid)
    Path(f"/tmp/perf-{java.pid}.map").unlink()


@slow
def test_a_python_service(tmp_path):
    with socket.create_server((LOOPBACK, 0)) as listener, Server(
            "/usr/bin/gunicorn", "--bind", f"fd://{listener.fileno()}", "--chdir", DEMO, "shop",
            port=listener.getsockname()[1], cgroup=None, pass_fds=[listener.fileno()],
            env={"PYTHONDONTWRITEBYTECODE": "1"}) as server:
        def visit():
            with socket.create_connection((LOOPBACK, server.port)) as client:
                client.sendall(b"GET /cart HTTP/1.0\r\n\r\n")
                assert b"200 OK" in client.makefile("rb").read()

        for _ in range(2000):
            visit()
        with repeating(visit, 100):
            follow("docs/guides/python.md", tmp_path, PID=server.workers()[0])


@slow
def test_perf_shows_bare_addresses(tmp_path):
    with Process("/usr/bin/node", DEMO / "primes.js") as node:
        perf_map = Path(f"/tmp/perf-{node.pid}.map")
        perf_map.unlink(missing_ok=True)
        stat = Path(f"/proc/{node.pid}/stat")
        wait_for(lambda: int(stat.read_text().split()[13]) > 200, "two seconds of its work")
        follow("docs/guides/perf.md", tmp_path, PID=node.pid)
        perf_map.unlink()


def test_gate_ci(tmp_path):
    """The demo is the one test, and the branch `feature` has its leak."""
    def commit(source):
        (tmp_path / "leaky.c").write_text(source)
        run(*git, "add", "leaky.c")
        run(*git, "commit", "-qm", "A change")

    git = "git", "-C", tmp_path, "-c", "user.name=test", "-c", "user.email=test@localhost"
    leaky = (DEMO / "leaky.c").read_text().replace("REQUESTS 2000", "REQUESTS 300")
    (tmp_path / "Makefile").write_text("test_replies: leaky.c\n\tcc -O2 -g -o $@ $< -lz\n"
                                       "check: test_replies\n\t@./test_replies\n")
    run(*git, "init", "-q", "-b", "feature")
    commit(leaky)
    run(*git, "switch", "-qc", "main")
    commit(leaky.replace("request % 20 == 0", "0"))
    run("make", "-C", tmp_path)
    follow("docs/guides/ci.md", tmp_path)
