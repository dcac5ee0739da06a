"""The manual's workflow for GitHub Actions, and building where bpftool is Ubuntu's wrapper."""

import os
import re
import shlex
import shutil
import subprocess

import pytest
import yaml

from harness import BUILD, ROOT, TIMEOUT, environment, run
from overlay import on_a_copy_of_the_system
from suites import check_out

MANUAL = (ROOT / "docs" / "ci.md").read_text()
WORKFLOW = re.search(r"```yaml\n(.*?)```", MANUAL, re.S)[1]
LIMITS = re.search(r"```ini\n(.*?)```", MANUAL, re.S)[1]


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def shell(command, env, **options):
    return subprocess.run(["bash", "-e", "-c", command], env=environment({"MAKEFLAGS": "", **env}),
                          text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
                          timeout=TIMEOUT, **options)


def test_the_workflows_shell_steps_gate_pull_requests(tmp_path):
    steps = [step for step in yaml.safe_load(WORKFLOW)["jobs"]["memory"]["steps"] if "run" in step]
    script(tmp_path / "bin" / "sudo", 'exec "$@"')

    def job(name, event, *changes, cached=None, programs=("test_api",)):
        """Returns the last step's status, and the summary."""
        folder = check_out(tmp_path / name, *changes, programs=programs, cases={"plain": "# a 1"})
        (folder / "limits.ini").write_text(LIMITS)
        (folder / "tools").mkdir()
        (folder / "tools" / "nmtbpf").symlink_to(ROOT)
        if cached:
            shutil.copy(tmp_path / cached / "baseline.json", folder)
        env = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "PREFIX": str(tmp_path),
               "GITHUB_EVENT_NAME": event, "GITHUB_STEP_SUMMARY": f"{folder}/summary.md"}
        for step in steps[bool(cached):]:  # nmtbpf is installed once
            done = shell(step["run"], env, cwd=folder)
            assert done.returncode == 0 or step is steps[-1], done.stdout
        return done.returncode, (folder / "summary.md").read_text()

    status, summary = job("first", "push")
    assert status == 0 and "its own baseline" in summary and "Memory limits: PASS" in summary
    status, summary = job("adds", "pull_request", cached="first", programs=["test_api", "test_b"])
    assert status == 0 and "1 process paired, 1 new" in summary
    status, summary = job("grows", "pull_request", "MORE_CALLS", cached="first")
    assert status == 3 and summary.startswith("## Memory limits: FAIL")
    assert re.search(r"^### `decode_header \(", summary, re.M)


@pytest.mark.runtimes
def test_actionlint_finds_no_fault():
    actionlint = BUILD / "runtimes" / "actionlint" / "bin" / "actionlint"
    assert run(actionlint, "-", input=WORKFLOW) == ""
    with pytest.raises(subprocess.CalledProcessError):
        run(actionlint, "-", input=WORKFLOW.replace("github.sha", "github.shah"))


@pytest.fixture
def ubuntu(tmp_path):
    """Its bpftool only says that the running kernel's is not installed."""
    script(tmp_path / "bin" / "bpftool", "echo 'WARNING: bpftool not found for kernel' >&2; exit 2")
    return {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "LINUX_TOOLS": f"{tmp_path}/tools"}


def test_the_build_finds_another_kernels_bpftool_or_says_how_to_get_one(tmp_path, ubuntu):
    skeleton = tmp_path / "build" / "bpf" / "probes.skel.h"
    make = f"make -s -C {ROOT} BUILD={tmp_path}/build {skeleton}"
    done = shell(make, ubuntu)
    assert done.returncode == 2 and "linux-tools-generic" in done.stdout, done.stdout
    (tmp_path / "build" / "bpf").mkdir(parents=True)
    for built in (BUILD / "bpf").glob("*.bpf.o"):
        shutil.copy(built, tmp_path / "build" / "bpf")
    (tmp_path / "tools" / "6.8.0-31-generic").mkdir(parents=True)
    (tmp_path / "tools" / "6.8.0-31-generic" / "bpftool").symlink_to(
        run(ROOT / "packaging" / "find-bpftool").strip())
    done = shell(make, ubuntu)
    assert done.returncode == 0 and "probes_bpf__open" in skeleton.read_text(), done.stdout


@pytest.mark.parametrize("listing, package", [("", "linux-tools-generic"),
                                              ("Package: bpftool", "bpftool")])
def test_the_package_that_has_the_tool_is_installed(tmp_path, ubuntu, listing, package):
    script(tmp_path / "bin" / "apt-cache", f"echo '{listing}'")
    script(tmp_path / "bin" / "apt-get", 'echo "$@"')
    done = shell(shlex.join(on_a_copy_of_the_system(
        tmp_path, ROOT / "packaging/install-packages", "build")), ubuntu)
    assert done.stdout.splitlines()[-1].endswith(f"--no-install-recommends {package}"), done.stdout
