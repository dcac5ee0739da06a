"""When descriptors run out, nmtbpf says that, whichever step meets it."""

import json
import resource
from functools import partial

from harness import build, nmtbpf
from puppets import started


def limited(limit, *args):
    return nmtbpf(*args, preexec_fn=partial(resource.setrlimit, resource.RLIMIT_NOFILE,
                                            (limit, limit)))


def test_too_few_descriptors():
    with started(build("allocs.c")) as target:
        for limit in [*range(4, 25), 32]:
            done = limited(limit, "-q", "-d", 1, "-p", target.pid)
            assert done.returncode == 1 and "ulimit -n" in done.stderr, (limit, done.stderr)
            assert "Linux 6.1" not in done.stderr
        assert target.ask("hold 1 1")


def test_running_out_while_reading_libraries_is_no_success():
    """Every limit either fails for that reason, or tracks all that there is."""
    with started(build("allocs.c")) as target:
        for limit in range(40, 200, 3):
            done = limited(limit, "-q", "-d", "10ms", "--json", "-", "-p", target.pid)
            if done.returncode == 0:
                break
            assert "ulimit -n" in done.stderr, (limit, done.stderr)
    report = json.loads(done.stdout)
    assert report["target"]["allocator_traced"] or "ulimit -n" in str(report["warnings"])


def test_doctor_with_too_few_descriptors():
    done = limited(32, "doctor")
    assert done.returncode == 1 and "ulimit -n" in done.stdout and "Linux 6.1 or" not in done.stdout
