"""What nmtbpf cannot do, it refuses, with the cause and the cure."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness import NMTBPF, Process, build, nmtbpf, wait_for
from puppets import started

NOBODY = 65534


def assert_refused(done, *phrases, status=1):
    assert done.returncode == status, done.stderr
    for phrase in phrases:
        assert phrase in done.stdout + done.stderr


each_command = pytest.mark.parametrize("command", [["-b"], ["doctor"]], ids=["track", "doctor"])


@each_command
def test_no_such_process(command):
    beyond_pid_max = 4194304
    assert_refused(nmtbpf(*command, "-p", beyond_pid_max), "no such process", "pgrep")


@each_command
def test_a_thread_id(command):
    with started(build("lifecycle.c")) as target:
        target.ask("leave_thread")
        thread = max(set(map(int, os.listdir(f"/proc/{target.pid}/task"))) - {target.pid})
        assert_refused(nmtbpf(*command, "-p", thread), "is a thread", f"use -p {target.pid}")


def test_a_kernel_thread():
    assert Path("/proc/2/comm").read_text() == "kthreadd\n"
    assert_refused(nmtbpf("doctor", "-p", 2), "kernel thread")


def test_a_32_bit_program(tmp_path):
    source, program = tmp_path / "waits.s", tmp_path / "waits"
    source.write_text(".globl _start\n_start: mov $29, %eax\nint $0x80\njmp _start\n")  # pause()
    subprocess.run(["gcc", "-m32", "-nostdlib", "-static", source, "-o", program], check=True)
    with Process(program) as target:
        wait_for(lambda: os.readlink(f"/proc/{target.pid}/exe") == str(program), "the exec")
        assert_refused(nmtbpf("-b", "-p", target.pid), "32-bit", "64-bit build")
    assert_refused(nmtbpf("--", program), "32-bit", status=125)


@each_command
def test_no_privileges(command):
    with tempfile.TemporaryDirectory() as folder, Process("cat", user=NOBODY) as target:
        os.chmod(folder, 0o755)
        done = subprocess.run([shutil.copy(NMTBPF, folder), *command, "-p", str(target.pid)],
                              user=NOBODY, capture_output=True, text=True, check=False)
    assert_refused(done, "no permission", "sudo")


@each_command
def test_no_btf(command):
    hide = 'mount -t tmpfs none /sys/kernel/btf && exec "$@"'
    with started(build("lifecycle.c")) as target:
        done = subprocess.run(["unshare", "--mount", "sh", "-c", hide, "sh", NMTBPF, *command,
                               "-p", str(target.pid)], capture_output=True, text=True, check=False)
    assert_refused(done, "no BTF", "CONFIG_DEBUG_INFO_BTF")


def test_doctor_passes_a_target_that_can_be_tracked():
    with started(build("lifecycle.c")) as target:
        done = nmtbpf("doctor", "-p", target.pid)
    assert done.returncode == 0 and "FAIL" not in done.stdout
    assert "glibc, in /" in done.stdout and "accepts all" in done.stdout
