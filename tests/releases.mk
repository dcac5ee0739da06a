# Building, packaging and running on a newer Debian, in a folder that debootstrap fills.

DEBIAN_SUITE ?= trixie

.PHONY: test-debian

test-debian:
	packaging/install-packages release
	DEBIAN_SUITE=$(DEBIAN_SUITE) PYTHONPATH=tests/vm $(PYTHON) -m pytest tests/releases $(PYTEST_ARGS)
