"""nmtbpf's own threads, under ThreadSanitizer."""

import re
import signal
import urllib.request

from harness import BUILD, Tracker, build, wait_for

SCRIPT = """
echo "churn 3" | "$0" >/dev/null
node -e 'for (let i = 0; i < 3e5; i++) JSON.stringify({i})'
exec "$1"
"""


def test_the_threads_do_not_race(tmp_path):
    """Children that fork, exec, load libraries and compile code; a change to bursts; a suspension;
    and every reason for a report."""
    errors = tmp_path / "stderr"
    with errors.open("w") as stream, Tracker(
            tmp_path, "--follow", "--mode", "auto", "-i", "100ms", "--save-every", "300ms",
            "--listen", "127.0.0.1:0", "--no-perf-map",
            "--", "sh", "-c", SCRIPT, build("lifecycle.c"), build("service.c"),
            program=BUILD / "threaded" / "run", stderr=stream, process_group=0) as tracker:
        assert tracker.read_line() == "0"
        tracker.ask("start 1000")
        wait_for(lambda: (tracker.snapshot()["bursts"] or 0) > 1, "bursts")
        with urllib.request.urlopen(re.search(r"http://\S+", errors.read_text())[0]) as metrics:
            assert b"nmtbpf_" in metrics.read()
        tracker.suspend(signal.SIGTSTP)
        tracker.popen.send_signal(signal.SIGCONT)
        wait_for(lambda: "suspended" in tracker.snapshot()["losses"], "the gap to be counted")
        tracker.popen.stdin.close()
        status = tracker.wait()
    assert "ThreadSanitizer" not in errors.read_text(), errors.read_text()
    assert {"lifecycle", "node"} <= {child["target"]["program"]
                                     for child in tracker.final(status)["children"]}
    assert status == 0
