"""musl's malloc, found by its code, against the symbols that were stripped."""

import subprocess

import pytest

from harness import BUILD, TIMEOUT, build, run

INNER = {"malloc": "__libc_malloc_impl", "__libc_malloc_impl": "__libc_malloc_impl",
         "free": "__libc_free", "realloc": "__libc_realloc", "aligned_alloc": "aligned_alloc"}


def find(tmp_path, use, given=("malloc", "free"), compiler="musl-gcc"):
    """The program's symbols, and what is found in a stripped copy; None if it is refused."""
    program = build("few_calls.c", "-static", f"-DUSE={use}", compiler=compiler)
    symbols = {line.split()[-1]: int(line.split()[0], 16)
               for line in run("nm", "--defined-only", program).splitlines()}
    run("strip", "-o", tmp_path / "stripped", program)
    done = subprocess.run([BUILD / "drivers/stripped_malloc", tmp_path / "stripped",
                           *(f"{symbols[name]:x}" for name in given)],
                          capture_output=True, text=True, timeout=TIMEOUT)
    found = {line.split()[0]: int(line.split()[1], 16) for line in done.stdout.splitlines()}
    assert done.returncode == (0 if found else 1)
    return symbols, found or None


@pytest.mark.parametrize("use, others", [
    ("calloc(3, 5)", []),
    ("realloc(block, 9)", ["realloc"]),
    ("memalign(64, 9)", ["aligned_alloc"]),
    ("reallocarray(aligned_alloc(64, 64), 9, 9)", ["realloc", "aligned_alloc"])])
def test_musls_functions_are_found_where_its_symbols_say(tmp_path, use, others):
    symbols, found = find(tmp_path, use)
    assert found == {name: symbols[INNER[name]]
                     for name in ["malloc", "__libc_malloc_impl", "free", *others]}


@pytest.mark.parametrize("options", [
    {"use": "__libc_malloc_impl(9)"},  # a caller that is not understood
    {"use": "block", "given": ("free", "malloc")},
    {"use": "block", "given": ("main", "free")},
    {"use": "block", "given": ("malloc", "malloc")},
    {"use": "realloc(block, 9)", "given": ("malloc", "realloc")},
    {"use": "block", "compiler": "gcc"}],
    ids=["caller", "swapped", "other", "twice", "realloc", "glibc"])
def test_what_is_not_certain_gets_no_symbol(tmp_path, options):
    assert find(tmp_path, **options)[1] is None
