"""install-packages leaves no service enabled or running, and the user's own as they were.
`make test-debian` does the same with the real servers."""

import hashlib
import os
import shutil
import subprocess

import pytest

from harness import ROOT, run
from overlay import on_a_copy_of_the_system

UNIT = "[Service]\nExecStart=/bin/true\n[Install]\nWantedBy={}.target\n"
# The calls that debhelper puts into a server's package.
POSTINST = """#!/bin/sh -e
deb-systemd-helper enable toy.service
update-rc.d toy defaults
invoke-rc.d toy start
exit ${STATUS:-0}
"""
INIT_SCRIPT = """#!/bin/sh
### BEGIN INIT INFO
# Provides: toy
# Default-Start: 2 3 4 5
# Default-Stop: 0 1 6
### END INIT INFO
echo "toy: $1"
"""
BEFORE = """
rm -f /usr/sbin/policy-rc.d
mkdir -p /etc/systemd/system/graphical.target.wants
ln -s /opt/toy.service /etc/systemd/system/graphical.target.wants/toy.service
ln -s ../init.d/own /etc/rc2.d/S01own
"""
USERS_OWN = {"/etc/systemd/system/graphical.target.wants/toy.service", "/etc/rc2.d/S01own"}
AFTER = """
echo "status $?"
find /etc/systemd /etc/rc?.d -type l '(' -name 'toy*' -o -name 'S??toy' -o -name 'S??own' ')'
cat /usr/sbin/policy-rc.d* 2>/dev/null || echo no policy
"""


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """With the package `toy`, and a copy of install-packages that has a group for it."""
    folder = tmp_path_factory.mktemp("archive")
    control = "Package: toy\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: toy\n"
    for name, text in {
            "toy/DEBIAN/control": control, "toy/DEBIAN/postinst": POSTINST,
            "toy/etc/init.d/toy": INIT_SCRIPT,
            "toy/lib/systemd/system/toy.service": UNIT.format("multi-user"),
            "packages.d/toy.txt": "toy: toy\n", "lists/partial/empty": "",
            "sources.list": f"deb [trusted=yes] file:{folder} ./\n",
            "apt.conf": f'Dir::Etc {{ SourceList "{folder}/sources.list"; SourceParts "-"; }};\n'
                        f'Dir::State::Lists "{folder}/lists"; APT::Sandbox::User "root";\n'
                        'Dir::Etc::Parts "-"; DPkg::Options { "--force-unsafe-io"; };\n'}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    run("dpkg-deb", "--build", folder / "toy", folder / "toy.deb")
    package = (folder / "toy.deb").read_bytes()
    (folder / "Packages").write_text(f"{control}Filename: ./toy.deb\nSize: {len(package)}\n"
                                     f"SHA256: {hashlib.sha256(package).hexdigest()}\n")
    shutil.copy(ROOT / "packaging/install-packages", folder)
    return folder


def install(archive, folder, commands):
    """The lines that are printed, and the links that start a service at boot."""
    lines = run(*on_a_copy_of_the_system(folder, "sh", "-c", BEFORE + commands + AFTER),
                env={**os.environ, "APT_CONFIG": f"{archive}/apt.conf", "RUNLEVEL": "2"},
                cwd=archive, stdin=subprocess.DEVNULL, stderr=subprocess.STDOUT).splitlines()
    return lines, {line for line in lines if line.startswith("/etc/")}


def test_apt_alone_enables_and_starts_the_service(archive, tmp_path):
    lines, links = install(archive, tmp_path, "apt-get -qq update; apt-get -qq install toy")
    assert "toy: start" in lines and "status 0" in lines
    assert links > {"/etc/systemd/system/multi-user.target.wants/toy.service", "/etc/rc2.d/S01toy"}


def test_no_service_is_left_enabled_or_running(archive, tmp_path):
    lines, links = install(archive, tmp_path, "./install-packages toy")
    assert "status 0" in lines and (tmp_path / "etc/init.d/toy").exists(), lines
    assert links == USERS_OWN and "toy: start" not in lines and lines[-1] == "no policy"


def test_nor_after_a_failure_under_a_policy_that_starts_services(archive, tmp_path):
    lines, links = install(archive, tmp_path, "echo 'exit 0' > /usr/sbin/policy-rc.d\n"
                           "chmod +x /usr/sbin/policy-rc.d; STATUS=1 ./install-packages toy")
    assert "status 100" in lines and (tmp_path / "etc/init.d/toy").exists(), lines
    assert links == USERS_OWN and "toy: start" not in lines and lines[-1] == "exit 0"
