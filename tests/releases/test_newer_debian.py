"""The steps of docs/install.md, with the compilers and libraries of another release."""

import json
import os
import platform
import shutil
import subprocess

import pytest

from debian import cached, mirror, output
from harness import ROOT, category

SUITE = os.environ["DEBIAN_SUITE"]
BUILT = f"build/{SUITE}"
ENTER = """mount -t proc proc "$0/proc"
           mount --rbind /sys "$0/sys"
           mount --rbind /dev "$0/dev"
           mount --bind "$1" "$0/mnt"
           exec chroot "$0" sh -ec "cd /mnt; $2" 2>&1"""


def enabled(root):
    return {str(link.relative_to(root)) for pattern in ("rc?.d/S*", "systemd/**/*.wants/*")
            for link in (root / "etc").glob(pattern)}


def bootstrap(folder):
    output("unshare", "--mount", "debootstrap", "--variant=minbase", SUITE, folder / "root",
           mirror())
    (folder / "enabled").write_text("\n".join(enabled(folder / "root")))


@pytest.fixture(scope="module")
def root():
    """It uses the host's mirror, so the host says whether that may be an old snapshot."""
    root = cached(f"debootstrap-{SUITE}", SUITE, bootstrap) / "root"
    (root / "etc/apt/apt.conf.d/90host").write_text(
        output("apt-config", "dump", "Acquire::Check-Valid-Until"))
    return root


def inside(root, commands):
    """The checkout is their working directory."""
    proxies = {name: value for name, value in os.environ.items() if name.lower().endswith("_proxy")}
    done = subprocess.run(["unshare", "--mount", "sh", "-ec", ENTER, root, ROOT, commands],
                          env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", **proxies}, text=True,
                          stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
    assert done.returncode == 0, done.stdout[-3000:]


def make(root, *goals):
    inside(root, "packaging/install-packages build deb\n"
                 f"make -k -s -j$(nproc) BUILD={BUILT} {' '.join(goals)} {BUILT}/leaky-demo")


def assert_finds_the_demos_leak(root, program):
    inside(root, f"{program} -q --json /tmp/demo.json -- {BUILT}/leaky-demo")
    report = json.loads((root / "tmp/demo.json").read_text())
    assert category(report, "libz")["malloc"]["live_count"] == 500 and report["complete"]
    assert "compress_reply at leaky.c" in report["findings"][0]["text"]


def test_make(root):
    make(root, "all")
    assert_finds_the_demos_leak(root, f"{BUILT}/nmtbpf")


def test_make_static(root):
    make(root, "static")
    assert_finds_the_demos_leak(root, f"{BUILT}/{platform.machine()}/nmtbpf")


def test_make_deb(root):
    make(root, "deb")
    inside(root, f"apt-get install -y --reinstall ./{BUILT}/nmtbpf_*.deb")
    assert_finds_the_demos_leak(root, "/usr/bin/nmtbpf")


def test_the_servers_of_the_tests_are_installed_and_not_enabled(root):
    shutil.copytree(ROOT / "packaging", root / "tmp/packaging", dirs_exist_ok=True)
    (root / "tmp/packaging/packages.d/servers.txt").write_text(
        "servers: redis-server postgresql prometheus nginx-light systemd\n")
    inside(root, "/tmp/packaging/install-packages servers\n"
                 "for unit in redis-server postgresql prometheus nginx; do\n"
                 '    [ "$(systemctl is-enabled $unit)" = disabled ]\n'
                 "done")
    assert enabled(root) == set((root.parent / "enabled").read_text().split())
