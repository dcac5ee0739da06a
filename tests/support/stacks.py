"""What the tests of stacks, names and leaks share."""

import socket
import subprocess

from harness import BUILD, TARGETS, TIMEOUT


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def run(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True,
                          timeout=TIMEOUT, **options).stdout


def build_rust(source, *flags):
    program = BUILD / "targets" / ("rust" + "".join(flags)) / source.removesuffix(".rs")
    if not program.exists() or program.stat().st_mtime < (TARGETS / source).stat().st_mtime:
        program.parent.mkdir(parents=True, exist_ok=True)
        run("/usr/bin/rustc", "-O", "-Cforce-frame-pointers=no", *flags, "-o", program,
            TARGETS / source)
    return program


def malloc_sites(report):
    return [site for site in report["sites"] if site["kind"] == "malloc"]


def site_holding(report, size):
    """The one site that holds exactly `size` bytes."""
    (site,) = [site for site in malloc_sites(report) if site["live_bytes"] == size]
    return site


def leaks(report):
    return [finding for finding in report["findings"] if finding["kind"] == "leak"]


def leakers(report):
    """Who the leak findings blame."""
    return {finding["text"].split(" holds ")[0].split(" left ")[0] for finding in leaks(report)}
