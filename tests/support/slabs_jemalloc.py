"""The builds of jemalloc that the tests of slab heaps run on."""

from slab_heaps import RUNTIMES, Build

LINKED_IN = ("-Wl,--whole-archive", "-l:libjemalloc_pic.a", "-Wl,--no-whole-archive", "-lstdc++",
             "-lm")
# Otherwise free pages go back while a test is comparing figures.
NO_DECAY = "dirty_decay_ms:-1,muzzy_decay_ms:-1"


def jemalloc(name, flags=("-ljemalloc",), options="", env=(), **more):
    return Build("jemalloc", name, flags, {"MALLOC_CONF": NO_DECAY + options, **dict(env)},
                 counts_caches=True, remedy="arena.4096.purge", **more)


def from_conda(package, **more):
    return jemalloc(package.split("-")[1], runtimes=True, thorough=True,
                    env={"LD_LIBRARY_PATH": str(RUNTIMES / package / "lib")}, **more)


SHARED = jemalloc("shared", thorough=True)
STRIPPED = jemalloc("stripped", (*LINKED_IN, "-s", "-Wl,--exclude-libs,ALL"),
                    ",cache_oblivious:false,retain:false,slab_sizes:1-512:3")
# Before 5.3 a thread keeps a table of arenas in a block, and replaces that when it meets more.
BUILDS = [SHARED, STRIPPED, from_conda("jemalloc-5.1.0", own_blocks=4),
          from_conda("libjemalloc-5.2.1", own_blocks=4), from_conda("libjemalloc-5.3.1")]
