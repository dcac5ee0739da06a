"""Unpacks Debian's packages into a cache folder. apt runs with a state of its own, so the host's
package sources, architectures and installed packages stay as they are."""

import fcntl
import hashlib
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

CACHE = Path(os.environ.get("NMTBPF_CACHE") or
             Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "nmtbpf").resolve()
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
INDEX_LIFETIME_SECONDS = 6 * 3600


def output(*command, **options):
    """Runs a command, and ends this program with the command's own words if it fails."""
    try:
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    except FileNotFoundError:
        sys.exit(f"{command[0]} is missing. On Debian: sudo packaging/install-packages cross vm"
                 " vm-arm64")
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


@contextmanager
def locked(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{path}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def cached(name, recipe, fill):
    """A folder that `fill(folder)` has filled, once for each `recipe`."""
    folder = CACHE / f"{name}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:8]}"
    with locked(folder):
        if not (folder / "complete").exists():
            print(f"Preparing {folder}", file=sys.stderr, flush=True)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            fill(folder)
            (folder / "complete").touch()
    return folder


def mirror():
    """Where the host's apt gets the host's own release."""
    if os.environ.get("DEBIAN_MIRROR"):
        return os.environ["DEBIAN_MIRROR"]
    host = platform.freedesktop_os_release()
    names = (host.get("VERSION_CODENAME"), "stable", "oldstable", "testing", "unstable", "sid")
    sources = output("apt-get", "indextargets", "--no-release-info", "--format",
                     "$(RELEASE) $(COMPONENT) $(REPO_URI)")
    for release, component, *address in map(str.split, sources.splitlines()):
        if host["ID"] == "debian" and release in names and component == "main":
            return address[0]
    sys.exit("This host's apt names no Debian mirror. Give the address of one in DEBIAN_MIRROR.")


class Archive:
    """The packages of one suite and architecture."""

    def __init__(self, suite, architecture):
        self.suite, self.architecture = suite, architecture
        self.state = CACHE / "apt" / f"{suite}-{architecture}"

    def apt(self, tool, *args, **options):
        return output(tool, "-c", self.state / "apt.conf", *args, **options)

    def configure(self):
        for folder in "lists/partial", "archives/partial", "empty":
            (self.state / folder).mkdir(parents=True, exist_ok=True)
        (self.state / "status").touch()
        (self.state / "sources.list").write_text(
            f"deb [signed-by={KEYRING}] {mirror()} {self.suite} main\n")
        # The host's other settings, such as a proxy, still apply.
        (self.state / "apt.conf").write_text(f"""
            #clear APT::Update;
            #clear APT::Architectures;
            #clear APT::Default-Release;
            APT {{ Architecture "{self.architecture}"; Architectures {{ "{self.architecture}"; }};
                   Install-Recommends "false"; }};
            Acquire {{ Languages "none"; Retries "3"; GzipIndexes "false"; }};
            Dir::State "{self.state}";
            Dir::State::status "{self.state}/status";
            Dir::Cache "{self.state}";
            Dir::Cache {{ pkgcache "pkgcache.bin"; srcpkgcache ""; }};
            Dir::Etc {{ sourcelist "{self.state}/sources.list"; sourceparts "{self.state}/empty";
                        preferences "{self.state}/none"; preferencesparts "{self.state}/empty"; }};
        """.replace("  ", ""))

    def update(self):
        stamp = self.state / "updated"
        with locked(self.state):
            if not stamp.exists() or time.time() - stamp.stat().st_mtime > INDEX_LIFETIME_SECONDS:
                self.configure()
                self.apt("apt-get", "update", "--error-on=any")
                stamp.touch()

    def with_dependencies(self, packages):
        self.update()
        plan = self.apt("apt-get", "install", "--simulate", *packages)
        return [line.split()[1] for line in plan.splitlines() if line.startswith("Inst ")]

    def dependencies(self, package):
        """The direct ones alone."""
        self.update()
        lines = self.apt("apt-cache", "depends", "--important", package).splitlines()
        return [line.split()[1] for line in lines if line.startswith("  Depends:")]

    def unpack(self, packages, root):
        """Extracts these packages' files under `root`. None of their scripts is run."""
        self.update()
        root.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as downloads:
            self.apt("apt-get", "download", *packages, cwd=downloads)
            for package in sorted(Path(downloads).iterdir()):
                output("dpkg-deb", "--extract", package, root)
        keep_links_inside(root)


def keep_links_inside(root):
    """An absolute symlink would lead to the host's file of that name."""
    for folder, folders, files in os.walk(root):
        for path in (Path(folder, name) for name in folders + files):
            if path.is_symlink() and (target := path.readlink()).is_absolute():
                path.unlink()
                path.symlink_to(os.path.relpath(root / target.relative_to("/"), folder))
