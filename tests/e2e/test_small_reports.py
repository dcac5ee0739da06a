"""Compressed reports."""

import gzip
import json
import os
import stat

import pytest

import made_reports as made
from harness import MIB, nmtbpf
from made_reports import save, site

APP = made.report(site("app", 3 * MIB, "load_index", "main"), site("libz", MIB, "inflate", "main"))
PACKED = gzip.compress(json.dumps(APP).encode())


def output(*args, **options):
    done = nmtbpf(*args, **options)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.mark.parametrize("command, files", [("report", 1), ("diff", 2)])
def test_a_name_that_ends_in_gz_is_compressed(tmp_path, command, files):
    given = [save(tmp_path, "app.json", APP)] * files
    output(command, *given, "--json", tmp_path / "out.json.gz")
    assert gzip.decompress((tmp_path / "out.json.gz").read_bytes()).decode() == output(
        command, *given, "--json", "-")


def test_every_command_reads_gzip_whatever_the_name(tmp_path):
    plain, packed = save(tmp_path, "plain.gz", APP), tmp_path / "packed.json"
    packed.write_bytes(PACKED)
    config = tmp_path / "limits.ini"
    config.write_text("[total]\nmalloc_live = +1%\n")
    with packed.open("rb") as stdin:
        assert output("report", "-", "--detail", stdin=stdin) == output("report", plain, "--detail")
    assert output("diff", packed, packed) == output("diff", plain, plain)
    assert output("limits", packed) == output("limits", plain)
    assert output("check", packed, "--baseline", packed, "--config", config) == output(
        "check", plain, "--baseline", plain, "--config", config)


@pytest.mark.parametrize("data, word", [
    (PACKED[:5], "truncated"), (PACKED[:len(PACKED) // 2], "truncated"), (PACKED[:-1], "truncated"),
    (PACKED[:-8] + bytes(4) + PACKED[-4:], "damaged"), (PACKED[:40] + PACKED[50:] * 9, "damaged"),
], ids=["head", "middle", "tail", "checksum", "bytes"])
def test_bad_gzip_gets_a_clear_error(tmp_path, data, word):
    (tmp_path / "bad.gz").write_bytes(data)
    done = nmtbpf("report", tmp_path / "bad.gz")
    assert (done.returncode, done.stdout) == (1, "")
    assert f"bad.gz: its compressed data are {word}; copy or save it again" in done.stderr


def test_a_full_disk_is_noticed(tmp_path):
    packed = tmp_path / "full.gz"
    os.mknod(packed, stat.S_IFCHR | 0o600, os.stat("/dev/full").st_rdev)
    done = nmtbpf("report", save(tmp_path, "app.json", APP), "--json", packed)
    assert done.returncode == 1 and "full.gz: No space left" in done.stderr
