# The versions of jemalloc that Debian lacks, and Arrow, which carries one of its own.

PACKAGE_pyarrow-18 := pyarrow-core=18
JEMALLOC_RUNTIMES := jemalloc-4.5.0 jemalloc-5.1.0 libjemalloc-5.2.1 libjemalloc-5.3.1 pyarrow-18

test-runtimes: $(JEMALLOC_RUNTIMES:%=$(BUILD)/runtimes/%/installed)
