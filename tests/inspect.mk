# Inspections of many seeded programs and of busy ones, and of libc++'s containers.

PACKAGE_libcxx := libcxx=14

.PHONY: test-inspect

test-inspect: all
	packaging/install-packages test
	HOARD_COUNT=$(or $(HOARD_COUNT),25) BUSY_INSPECTIONS=$(or $(BUSY_INSPECTIONS),25) \
		$(PYTHON) -m pytest tests/e2e/test_inspect.py -k "mixed or busy" $(PYTEST_ARGS)

test-runtimes: $(BUILD)/runtimes/libcxx/installed
