# The versions of jemalloc that Debian lacks, and two programs that carry one of their own.

PACKAGE_pyarrow-18 := pyarrow-core=18
JEMALLOC_RUNTIMES := jemalloc-4.5.0 jemalloc-5.1.0 libjemalloc-5.2.1 libjemalloc-5.3.1 pyarrow-18 \
	ruff-0.16.9

test-runtimes: $(JEMALLOC_RUNTIMES:%=$(BUILD)/runtimes/%/installed)
