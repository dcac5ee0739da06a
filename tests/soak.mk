# A long run, outside CI.

SOAK_MINUTES ?= 20

.PHONY: soak

soak: all
	packaging/install-packages test
	PYTHONPATH=tests/support $(PYTHON) tests/bench/soak.py $(SOAK_MINUTES)
