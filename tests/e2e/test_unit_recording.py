"""What the systemd unit leaves on disk when its service is killed."""

import json
import os

from cgroups import limited_cgroup
from harness import MIB, NMTBPF, Process, build, nmtbpf, wait_for
from servers import in_cgroup
from test_manual import unit_words


def test_after_an_oom_kill_the_story_is_on_disk(tmp_path):
    with limited_cgroup(100 * MIB) as cgroup, \
            Process(*in_cgroup(cgroup, build("watched.c"))) as target:
        target.ask("")
        (tmp_path / "systemctl").write_text(f"#!/bin/sh\necho {target.pid}\n")
        (tmp_path / "systemctl").chmod(0o755)
        env = {**dict(setting.split("=") for setting in unit_words("Environment")),
               "PATH": f"{tmp_path}:{NMTBPF.parent}:{os.environ['PATH']}", "LISTEN": "0",
               "TRACK": "main", "OPTIONS": "--mode exact -i 50ms --trigger room<30%"}

        def snapshots():
            return len(list((tmp_path / "recording").glob("*.json.gz")))

        with Process(*unit_words("ExecStart"), cwd=tmp_path, env=env) as tool:
            wait_for(snapshots, "the first snapshot")
            target.ask("hold 80")
            wait_for(lambda: snapshots() > 1, "another")
            target.popen.stdin.write(b"hold 200\n")
            assert target.wait() == -9 and tool.wait() == 0
    story = nmtbpf("report", tmp_path / "recording").stdout
    assert "OOM" in story and "hold at watched.c" in story
    assert json.loads((tmp_path / "report.json").read_text())["target"]["oom_killed"]
