# Unit tests, end-to-end tests, fuzzers and benchmarks. Each is found by its file name.

SANITIZE := -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
$(eval $(call flavour,sanitized,$$(CC) $$(SANITIZE)))
$(eval $(call flavour,fuzzed,$$(CLANG) $$(SANITIZE) -fsanitize=fuzzer-no-link))
$(eval $(call flavour,threaded,$$(CC) -O1 -g1 -fsanitize=thread))

UNIT_TESTS := $(patsubst tests/%.c,$(BUILD)/%,$(wildcard tests/unit/test_*.c))
FUZZERS := $(patsubst tests/%.c,$(BUILD)/%,$(wildcard tests/fuzz/fuzz_*.c))
DRIVERS := $(patsubst tests/%.c,$(BUILD)/%,$(wildcard tests/drivers/*.c))
BENCHMARKS ?= $(sort $(wildcard tests/bench/bench_*.py))
FUZZ_SECONDS ?= 30
TEST_WORKERS ?= 3

.PHONY: test test-unit test-e2e test-twin fuzz bench

$(BUILD)/unit/%: $(BUILD)/sanitized/tests/unit/%.o $(BUILD)/sanitized/libnmtbpf.a
	@mkdir -p $(@D)
	$(CC) $(SANITIZE) -o $@ $^ -lcmocka $(LDLIBS)

$(BUILD)/fuzz/%: $(BUILD)/fuzzed/tests/fuzz/%.o $(BUILD)/fuzzed/libnmtbpf.a
	@mkdir -p $(@D)
	$(CLANG) $(SANITIZE) -fsanitize=fuzzer -o $@ $^ $(LDLIBS)

# ThreadSanitizer needs its addresses free, which they may not be if the layout is random.
$(BUILD)/threaded/run: $(BUILD)/threaded/src/cli/main.o $(BUILD)/threaded/libnmtbpf.a
	$(CC) -fsanitize=thread -o $(@D)/nmtbpf $^ $(LDLIBS)
	printf '#!/bin/sh\nexec setarch -R "$${0%%/*}/nmtbpf" "$$@"\n' > $@
	chmod +x $@

# A driver calls into the program's own code, for a test or a benchmark of one stage.
$(BUILD)/drivers/%: $(BUILD)/obj/tests/drivers/%.o $(BUILD)/obj/libnmtbpf.a
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LDLIBS)

test:
	packaging/install-packages build test
	$(MAKE) -j$$(nproc) all $(UNIT_TESTS) $(DRIVERS) $(BUILD)/threaded/run
	$(MAKE) test-unit test-e2e

test-unit: $(UNIT_TESTS)
	@set -e; for test in $^; do $$test; done

# $(call pytest,MARKS,OPTIONS). Status 5 says that PYTEST_ARGS has left no test in this part.
ORDINARY := not runtimes and not guest$(if $(filter aarch64,$(ARCH)),, and not arm64)
pytest = $(PYTHON) -m pytest -m '$(1) and $(ORDINARY)' $(2) $(PYTEST_ARGS) $(if $(PYTEST_ARGS),|| [ $$? = 5 ])

# Tests spend most of their time waiting for the kernel to remove probes.
test-e2e: all $(DRIVERS) $(BUILD)/threaded/run
	$(call pytest,not alone,-n $(TEST_WORKERS) --dist loadfile)
	$(call pytest,alone)

test-twin: all
	packaging/install-packages test
	TWIN_COUNT=$(or $(TWIN_COUNT),500) $(PYTHON) -m pytest -n $(TEST_WORKERS) tests/e2e/test_twin.py $(PYTEST_ARGS)

# tests/fuzz/fuzz_NAME.seeds is a script that fills the folder it is given with first inputs.
fuzz:
	packaging/install-packages build test
	$(MAKE) -j$$(nproc) $(FUZZERS)
	@set -e; for fuzzer in $(FUZZERS); do \
		mkdir -p $$fuzzer.corpus; \
		seeds=tests/fuzz/$${fuzzer##*/}.seeds; \
		if [ -x $$seeds ]; then $$seeds $$fuzzer.corpus; fi; \
		echo "$$fuzzer"; \
		$$fuzzer -max_total_time=$(FUZZ_SECONDS) -timeout=10 -verbosity=0 -print_final_stats=1 \
			-artifact_prefix=$$fuzzer. $$fuzzer.corpus; \
	done

# Every benchmark runs, even after one has missed its target.
bench:
	packaging/install-packages build test bench
	$(MAKE) -j$$(nproc) all $(DRIVERS)
	@status=0; for bench in $(BENCHMARKS); do \
		PYTHONPATH=tests/support $(PYTHON) $$bench || status=1; \
	done; exit $$status
