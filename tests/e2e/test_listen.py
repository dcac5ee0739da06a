"""`--listen`, with real clients: Prometheus, pprof, and ones that stall."""

import json
import os
import re
import select
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from datetime import datetime
from http.client import HTTPConnection
from urllib.parse import quote

import pytest

from exposition import Metrics
from harness import MIB, ROOT, TIMEOUT, Process, Tracker, build, functions, nmtbpf, run, wait_for
from made_reports import save
from report_schema import validate

MOST_CLIENTS = 32
WHOLE_REPORT = b"GET /report.json HTTP/1.1\r\n\r\n"


def fetch(address, path, method="GET", **request):
    connection = HTTPConnection(*address, timeout=TIMEOUT)
    try:
        connection.request(method, path, **request)
        answer = connection.getresponse()
        return answer.status, answer.headers, answer.read()
    finally:
        connection.close()


class Server(Tracker):
    def __init__(self, folder, *args, listen="0"):
        super().__init__(folder, "--listen", listen, "--mode", "exact", "-i", "100ms", *args,
                         stderr=subprocess.PIPE)
        host, port = re.fullmatch(r"nmtbpf: serving http://\[?(.*?)]?:(\d+)/metrics\n",
                                  self.popen.stderr.readline().decode()).groups()
        self.address = host, int(port)

    def get(self, path):
        status, _, body = fetch(self.address, path)
        assert status == 200, body
        return body

    def metrics(self, lint=False):
        return Metrics(self.get("/metrics").decode(), lint)

    def wait_for_live(self, figure, name="malloc_live_bytes", **labels):
        wait_for(lambda: self.metrics().value(name, **labels) == figure, f"{name} to be {figure}")

    def connect(self, sending=b""):
        """A client that takes in next to nothing unless it is read."""
        client = socket.socket()
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        client.settimeout(TIMEOUT)
        client.connect(self.address)
        client.sendall(sending)
        return client


@contextmanager
def serving(folder, program="watched.c", **options):
    with Process(build(program)) as target:
        target.ask("0")
        with Server(folder, "-p", target.pid, **options) as server:
            yield target, server


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A target that holds 20 MiB in 640 blocks."""
    with serving(tmp_path_factory.mktemp("served")) as (target, server):
        target.ask("big 640")
        server.wait_for_live(20 * MIB)
        yield target, server


def test_every_route_serves_the_latest_report(served):
    target, server = served
    assert server.address[0] == "127.0.0.1"
    metrics = server.metrics(lint=True)
    assert metrics.value("category_malloc_live_blocks", category="watched", pid=str(target.pid)) \
        == 640
    assert sum(metrics.by("category_resident_bytes", "category").values()) \
        == metrics.value("resident_bytes")
    assert metrics.value("overhead_ratio") >= 0

    report = json.loads(server.get("/report.json?any=query"))
    validate(report)
    assert [functions(site)[:2] for site in report["sites"] if site["live_bytes"] == 20 * MIB
            and site["kind"] == "malloc"] == [["keep_big", "main"]]
    assert re.match(rb"<!DOCTYPE html>.*keep_big", server.get("/report.html"), re.S)
    assert b"/debug/pprof/heap\n" in server.get("/")


def test_the_index_leads_to_a_page_that_stays_fresh(page, tmp_path):
    def wait_for_site(figure):
        wait_for(lambda: re.search(rf"\t{figure}\t.*keep_big", page.text("#sites"), re.S), figure)

    with serving(tmp_path) as (target, server):
        target.ask("big 320")
        server.wait_for_live(10 * MIB)
        origin = "http://%s:%d" % server.address
        page.visit("Page.navigate", url=origin)
        links = dict(page.value("[...document.links].map(each => [each.innerText, each.href])"))
        assert {"/metrics", "/report.json", "/debug/pprof/heap"} <= links.keys()
        assert all(address == origin + path for path, address in links.items())
        page.open(links["/report.html"] + "#flame=live&search=keep_big")
        wait_for_site("10.0 MB")
        page.tab_to("#sites tbody tr")
        page.press("Enter")
        target.ask("big 320")
        wait_for_site("20.0 MB")
        assert "20.0 MB" in page.focused() and "watched.c" in page.text("#sites .stack")
        assert not page.texts("#stale") and not page.errors()
    wait_for(lambda: "no longer renewed" in page.text("#stale"), "the page to notice the end")
    assert "Matched: 20.0 MB" in page.text("#flame-status")


def test_pprof_reads_the_url(served, tmp_path):
    def pprof(*options):
        url = "http://%s:%d/debug/pprof/heap" % served[1].address
        return subprocess.run(["go", "tool", "pprof", "-top", "-unit=B", *options, url],
                              env={**os.environ, "PPROF_TMPDIR": str(tmp_path)},
                              capture_output=True, text=True, timeout=TIMEOUT)

    top = pprof().stdout
    assert f"of {20 * MIB}B total" in top and re.search(rf"^ *{20 * MIB}B .* keep_big$", top, re.M)
    change = pprof("-seconds=1")
    assert change.returncode != 0 and "give pprof the first as -base" in change.stderr


def test_each_profile_has_its_own_time_and_no_duration(served, tmp_path):
    for route, first_type in ("heap", "inuse_space"), ("allocs", "alloc_space"):
        before = time.time() - 0.001
        (tmp_path / route).write_bytes(served[1].get(f"/debug/pprof/{route}"))
        after = time.time()
        raw = run("env", "TZ=UTC", "go", "tool", "pprof", "-raw", tmp_path / route)
        whole, fraction = re.search(r"^Time: (\S+ [\d:]+)(\.\d+)? ", raw, re.M).groups("0")
        stamp = datetime.fromisoformat(f"{whole}+00:00").timestamp() + float(fraction)
        assert before <= stamp <= after
        assert "Duration" not in raw and f"{first_type}/bytes[dflt]" in raw and "keep_big" in raw


def test_prometheus_scrapes_it_and_loads_the_rules(served, tmp_path):
    config = save(tmp_path, "prometheus.yml", {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(ROOT / "packaging" / "prometheus" / "alerts.yml")],
        "scrape_configs": [{"job_name": "nmtbpf",
                            "static_configs": [{"targets": ["%s:%d" % served[1].address]}]}]})
    log = tmp_path / "log"
    with open(log, "w") as stderr, \
            Process("prometheus", f"--config.file={config}", "--web.listen-address=127.0.0.1:0",
                    f"--storage.tsdb.path={tmp_path}/data", stderr=stderr):
        wait_for(lambda: "Server is ready" in log.read_text(), "Prometheus to start")
        port = wait_for(lambda: re.search(r'"Listening on" address=[\d.]+:(\d+)', log.read_text()),
                        "its port")[1]

        def ask(path):
            return json.loads(fetch(("127.0.0.1", int(port)), f"/api/v1/{path}")[2])["data"]

        def query(expression):
            return [each["value"][1] for each in ask(f"query?query={quote(expression)}")["result"]]

        assert wait_for(lambda: query('up{job="nmtbpf"}'), "a scrape") == ["1"]
        assert query('nmtbpf_category_malloc_live_bytes{category="watched"}') == [str(20 * MIB)]
        wait_for(lambda: {rule["health"] for rule in ask("rules")["groups"][0]["rules"]} == {"ok"},
                 "every rule to be evaluated")


def test_bad_requests_are_refused(served):
    server = served[1]
    assert fetch(server.address, "/metrics/more")[0] == 404
    assert fetch(server.address, "/metrics", "POST")[0] in (405, 501)
    assert fetch(server.address, "/metrics", body="x")[0] == 413
    assert fetch(server.address, "/metrics", headers={"Long": "x" * 9000})[0] in (400, 413)
    with server.connect(b"not http\r\n\r\n") as client:
        assert b" 400 " in client.recv(100)
    with server.connect(b"HEAD /metrics HTTP/1.1\r\n\r\n") as client:
        assert re.fullmatch(rb"HTTP/1.1 200 OK\r\n.*Content-Length: [1-9]\d+\r\n.*\r\n\r\n",
                            client.makefile("rb").read(), re.S)


def is_closed(client):
    poll = select.poll()
    poll.register(client, select.POLLRDHUP)
    return bool(poll.poll(0))


def test_idle_clients_are_few_and_do_not_last(served):
    server = served[1]

    def sockets():
        listing = subprocess.run(["ls", "-l", f"/proc/{server.pid}/fd"], capture_output=True)
        return listing.stdout.count(b"socket:")

    before = sockets()
    assert before >= 1
    with ExitStack() as stack:
        clients = [stack.enter_context(server.connect(b"GET /met")) for _ in range(200)]
        assert server.metrics().value("malloc_live_bytes") == 20 * MIB
        assert sum(not is_closed(client) for client in clients) <= MOST_CLIENTS
        wait_for(lambda: all(map(is_closed, clients)), "the requests to time out")
        wait_for(lambda: sockets() <= before, "their sockets to be closed")


def test_stalled_clients_delay_neither_tracking_nor_scrapes_nor_the_end(tmp_path):
    with serving(tmp_path, "many_stacks.c") as (target, server), ExitStack() as stack:
        target.ask("5000")
        server.wait_for_live(5000, "malloc_live_blocks")
        size = len(server.get("/report.json"))
        assert size > 10 * MIB  # far more than a socket's buffers take

        stalled, statuses = [], []
        while b"503" not in statuses:
            stalled.append(stack.enter_context(server.connect(WHOLE_REPORT)))
            statuses.append(stalled[-1].recv(12)[-3:])
            assert statuses.count(b"200") * size < 32 * MIB + 1.1 * size

        # Nor is what such a client goes on sending kept.
        stalled[0].settimeout(0.5)
        with pytest.raises(TimeoutError):
            for _ in range(64):
                stalled[0].sendall(bytes(MIB))

        target.ask("7")
        server.wait_for_live(5007, "malloc_live_blocks")
        assert server.snapshot()["total"]["malloc"]["live_count"] == 5007
        assert server.stop()["complete"]


def test_a_client_that_leaves_early_costs_nothing(tmp_path):
    with serving(tmp_path, "many_stacks.c") as (target, server):
        target.ask("5000")
        server.wait_for_live(5000, "malloc_live_blocks")
        for _ in range(2):
            with server.connect(WHOLE_REPORT) as client:
                client.recv(12)
        assert len(json.loads(server.get("/report.json"))["sites"]) >= 5000
        server.stop()
        assert server.popen.stderr.read() == b""


def test_a_launched_command_and_its_children_are_served(tmp_path):
    script = 'ls -l /proc/self/fd | grep -c socket; "$0"'
    with Server(tmp_path, "--follow", "--", "sh", "-c", script, build("watched.c")) as server:
        assert server.read_line() == "0"
        server.ask("big 10")
        server.wait_for_live(10 + 1, "malloc_live_blocks", program="watched")  # and stdin's buffer
        assert len(server.metrics(lint=True).select("resident_bytes")) == 2
        server.ask("exit 7")
        server.final(7)


def test_the_first_request_needs_no_refresh(tmp_path):
    with Server(tmp_path, "-i", "1h", "--", build("watched.c")) as server:
        assert server.metrics().value("complete") == 1


def test_a_port_in_use_is_found_before_tracking_and_is_free_after_it(tmp_path):
    with serving(tmp_path, listen="127.0.0.2:0") as (target, server):
        address = "%s:%d" % server.address
        assert server.address[0] == "127.0.0.2" and server.get("/metrics")
        done = nmtbpf("--listen", address, "--", "touch", tmp_path / "ran")
        assert done.returncode == 125 and "give --listen another port" in done.stderr
        assert not (tmp_path / "ran").exists()
        server.stop()
        assert nmtbpf("--listen", address, "-d", "10ms", "-p", target.pid).returncode == 0
