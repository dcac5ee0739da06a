# Every row of the ledger against a seeded program's own account: see docs/testing.md.

.PHONY: test-scattered

test-scattered: all
	packaging/install-packages test
	SCATTERED_COUNT=$(or $(SCATTERED_COUNT),200) $(PYTHON) -m pytest tests/e2e/test_scattered.py $(PYTEST_ARGS)
