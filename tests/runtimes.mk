# Tests against versions of runtimes that Debian lacks. micromamba gets them from conda-forge.

RUNTIMES := openjdk-21 openjdk-25 nodejs-20 nodejs-22 nodejs-24 nodejs-26
PACKAGE_glibc-oldest := sysroot_linux-64=2.28
MICROMAMBA ?= micromamba

.PHONY: test-runtimes

$(BUILD)/runtimes/%/installed:
	@command -v $(MICROMAMBA) >/dev/null || { \
		echo "make test-runtimes needs micromamba: install it, or name it in MICROMAMBA=" >&2; \
		exit 1; }
	$(MICROMAMBA) create --quiet --yes --override-channels -c conda-forge \
		-p $(abspath $(@D)) $(or $(PACKAGE_$*),$(subst -,=,$*))
	@touch $@

$(BUILD)/runtimes/glibc-newest:
	tests/runtimes/unpack-newest-glibc $@

test-runtimes: $(RUNTIMES:%=$(BUILD)/runtimes/%/installed) $(BUILD)/runtimes/glibc-newest \
		$(BUILD)/runtimes/glibc-oldest/installed
	packaging/install-packages build test
	$(MAKE) -j$$(nproc) all $(DRIVERS)
	$(PYTHON) -m pytest -m runtimes $(PYTEST_ARGS)

# It feeds the adapters damaged memory, so it needs the sanitizers.
$(BUILD)/drivers/jit_damaged_scan: $(BUILD)/sanitized/tests/drivers/jit_damaged_scan.o \
		$(BUILD)/sanitized/libnmtbpf.a
	@mkdir -p $(@D)
	$(CC) -fsanitize=address,undefined -o $@ $^ $(LDLIBS)
