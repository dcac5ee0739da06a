"""Installed, from the .deb or from a clone, nmtbpf does its job with the checkout out of reach."""

import filecmp
import json
import platform
import shutil
import subprocess
from pathlib import Path

from harness import BUILD, ROOT, TIMEOUT, Process, build, category, environment, wait_for
from puppets import live, started

SHIPPED = {"bin/nmtbpf", "lib/systemd/system/nmtbpf@.service", "share/nmtbpf/alerts.yml",
           "share/nmtbpf/report.schema.json", "share/bash-completion/completions/nmtbpf",
           "share/doc/nmtbpf/docs/install.md"}


def run(*command, env=None, **options):
    # The make that runs the tests must not pass its own settings on.
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False,
                          env=environment({"MAKEFLAGS": "", **(env or {})}),
                          timeout=5 * TIMEOUT, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def without_checkout(*command):
    """The command, in a mount namespace of its own where the checkout is an empty folder."""
    return ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && cd / && exec "$@"',
            ROOT, *command]


def assert_does_its_job(program, folder):
    ready, saved, page = folder / "ready", folder / "report.json", folder / "page.html"
    with started(shutil.copy(build("allocs.c"), folder)) as target, Process(*without_checkout(
            program, "-b", "-i", "1h", "--mode", "exact", "--json", saved, "--html", page,
            "--ready-file", ready, "-p", target.pid)) as tracker:
        wait_for(lambda: ready.exists() or tracker.popen.poll() is not None, "nmtbpf to be ready")
        target.ask("hold 30 1000")
        tracker.popen.terminate()
        summary = tracker.popen.stdout.read().decode()
        assert tracker.wait() == 0
    report = json.loads(saved.read_text())
    assert live(category(report, "allocs")) == (30000, 30) and report["complete"]
    assert "allocs (reserved=" in summary
    assert (ROOT / "src/output/page/page.css").read_text().strip() in page.read_text()


def assert_has_manual(prefix):
    assert "--ready-file" in run("man", "-M", prefix / "share/man", "nmtbpf", env={"LC_ALL": "C"})


def clone_with_objects(folder):
    """A clone of the last commit, with the checkout's objects to save compiling them again. A file
    that differs from the checkout's stays newer than they are, and one that is missing stays so."""
    clone, settings = folder / "clone", folder / "gitconfig"
    settings.write_text("[safe]\ndirectory = *\n")  # under sudo, another user owns the checkout
    run("git", "clone", "--quiet", "--no-hardlinks", ROOT, clone,
        env={"GIT_CONFIG_GLOBAL": str(settings)})
    for name in run("git", "ls-files", cwd=clone).splitlines():
        if (ROOT / name).exists() and filecmp.cmp(ROOT / name, clone / name, shallow=False):
            shutil.copystat(ROOT / name, clone / name)
    for name in "bpf", "obj/src":
        shutil.copytree(BUILD / name, clone / "build" / name)
    return clone


def test_make_install_from_a_clone(tmp_path):
    clone, stage = clone_with_objects(tmp_path), tmp_path / "stage"
    prefix, settings = stage / "opt/tools", [f"DESTDIR={stage}", "PREFIX=/opt/tools"]
    run("make", "-j2", "install", *settings, cwd=clone)
    assert files_in(prefix) >= SHIPPED | {"share/zsh/site-functions/_nmtbpf"}
    assert len(files_in(stage)) == len(files_in(prefix))
    assert run("git", "status", "--porcelain", cwd=clone) == ""
    assert_has_manual(prefix)

    shutil.rmtree(clone / "build")
    assert_does_its_job(prefix / "bin/nmtbpf", tmp_path)

    (prefix / "bin/neighbour").touch()
    run("make", "uninstall", *settings, cwd=clone)
    assert files_in(prefix) == {"bin/neighbour"}


def system_like_this_one(folder):
    """A root for dpkg that has this host's list of packages, so that it checks dependencies."""
    state = folder / "system/var/lib/dpkg"
    (state / "info").mkdir(parents=True)
    for name in "status", "info/format":
        shutil.copy(Path("/var/lib/dpkg", name), state / name)
    return folder / "system"


def test_the_deb(tmp_path):
    run("make", "deb", cwd=ROOT)
    version = run(BUILD / "nmtbpf", "--version").split()[1]
    package = BUILD / f"nmtbpf_{version}_{run('dpkg', '--print-architecture').strip()}.deb"
    assert "libbpf1" in run("dpkg-deb", "--field", package, "Depends")
    assert {line.split()[1] for line in run("dpkg-deb", "--contents", package).splitlines()} == {
        "root/root"}

    system = system_like_this_one(tmp_path)
    dpkg = ["dpkg", f"--root={system}", f"--log={tmp_path / 'dpkg.log'}"]
    run(*dpkg, "--install", package)
    assert files_in(system / "usr") >= SHIPPED | {"share/zsh/vendor-completions/_nmtbpf"}
    assert_has_manual(system / "usr")
    assert_does_its_job(system / "usr/bin/nmtbpf", tmp_path)
    run(*dpkg, "--purge", "nmtbpf")
    assert not files_in(system / "usr")


def test_the_static_binary_needs_no_file(tmp_path):
    run("make", "static", cwd=ROOT)
    shutil.copy(BUILD / platform.machine() / "nmtbpf", tmp_path)
    assert run("/usr/sbin/chroot", tmp_path, "/nmtbpf", "--version").startswith("nmtbpf ")
    assert_does_its_job(tmp_path / "nmtbpf", tmp_path)


def test_the_static_binary_knows_the_locale():
    run("make", "static", cwd=ROOT)
    with started(build("lifecycle.c")) as target:
        target.ask("hold 100 1000")
        for locale in "C", "C.UTF-8":
            said = run(BUILD / platform.machine() / "nmtbpf", "heap", "-p", target.pid,
                       env={"LC_ALL": locale})
            assert said.isascii() == (locale == "C")
