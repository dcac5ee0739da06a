# The end-to-end tests in guests, under QEMU's software emulation: see docs/testing.md.

GUESTS := 6.1 6.12 arm64
JIT_PACKAGES := qemu-user,binutils

.PHONY: test-vm test-vm-short $(GUESTS:%=test-vm-%)

# $(call guest_tests,[OPTIONS] GUEST,SUITES): tests/vm/suites.py defines the suites.
guest_tests = tests/vm/run --cpus 1 --timeout 7200 $(1) env NMTBPF_TEST_TIMEOUT=180 PYTHONPATH=tests/vm \
	python3 -m pytest -p suites -v $(addprefix --suite=,$(2)) $(PYTEST_ARGS)

# Every guest runs, even after one has failed.
test-vm:
	@status=0; for guest in $(GUESTS); do $(MAKE) test-vm-$$guest || status=1; done; exit $$status

test-vm-6.1 test-vm-6.12: test-vm-%:
	packaging/install-packages build cross vm
	$(MAKE) -j$$(nproc) static
	$(call guest_tests,--packages $(JIT_PACKAGES) $*,core x86)

$(BUILD)/runtimes/box64-newest:
	tests/runtimes/unpack-debian sid box64 $@ arm64

test-vm-arm64: $(BUILD)/runtimes/box64-newest
	packaging/install-packages build cross vm vm-arm64
	$(MAKE) -j$$(nproc) static-arm64
	$(call guest_tests,--add $</usr/bin/box64 arm64,core arm64)

# For CI. A guest keeps one core busy, so the cross-build runs beside it.
test-vm-short:
	packaging/install-packages build cross vm
	$(MAKE) -j$$(nproc) static
	$(MAKE) -j2 short-guest-run static-arm64

.PHONY: short-guest-run
short-guest-run:
	$(call guest_tests,6.1,short)
