# Linters, over the program and its tests alike. A stamp under build/tidy marks each clean file.

tree = $(shell find $(wildcard bpf demo include packaging src tests vmlinux) -type f \( $(1) \))
FORMATTED = $(call tree,-name '*.[ch]' -o -name '*.cpp' -o -name '*.js')
TIDIED = $(filter-out $(FOREIGN),$(call tree,-name '*.c' -o -name '*.cpp'))
SCRIPTS = $(shell grep -rlE '^.!/(usr/)?bin/(env )?(ba)?sh' .ci packaging tests)

# Steps of the path analyser in each function. Its own default, 225000, takes eight times as long.
ANALYSER_STEPS ?= 20000

# These are older than the check by ESLint.
OLD_JAVASCRIPT := tests/targets/jit/jit_target.js tests/targets/late/service.js
PAGE_SCRIPTS := $(wildcard src/output/page/*.js)
JAVASCRIPT = $(filter-out $(OLD_JAVASCRIPT) $(PAGE_SCRIPTS),$(call tree,-name '*.js'))
ACYCLIC := $(filter src/control/% src/collect/% src/account/%,$(SOURCES))

.PHONY: lint lint-tidy lint-layers lint-circles lint-js format

lint: lint-layers lint-circles lint-js lint-tidy
	clang-format --dry-run -Werror $(FORMATTED)
	$(PYTHON) -m flake8 tests
	shellcheck $(SCRIPTS)

lint-layers:
	$(PYTHON) tests/lint/layers.py

lint-circles: $(ACYCLIC:%.c=$(BUILD)/obj/%.o)
	$(PYTHON) tests/lint/circles.py $^

# Only Debian's own node looks for Debian's modules unasked.
ESLINT := NODE_PATH=/usr/share/nodejs eslint --format unix --no-eslintrc --config tests/lint/eslint.json

# The page's files run as one script, and are checked as one.
lint-js:
	cat $(PAGE_SCRIPTS) | $(ESLINT) --stdin --stdin-filename page.js
	$(if $(JAVASCRIPT),$(ESLINT) $(JAVASCRIPT))

lint-tidy: $(TIDIED:%=$(BUILD)/tidy/%.ok)

$(BUILD)/tidy/%.bpf.c.ok: TIDY_FLAGS = $(BPF_FLAGS)
$(BUILD)/tidy/%.cpp.ok: TIDY_FLAGS = -std=c++17 -fsized-deallocation
$(BUILD)/tidy/%/embeds_python.c.ok: TIDY_FLAGS = $(patsubst -I%,-isystem %,$(shell $(PKG_CONFIG) --cflags python3))
TIDY_FLAGS = $(SOURCE_FLAGS)

$(BUILD)/tidy/%.ok: % .clang-tidy | $(SKELETON)
	@mkdir -p $(@D)
	@clang-tidy --quiet $< -- $(TIDY_FLAGS) \
		-Xclang -analyzer-config -Xclang max-nodes=$(ANALYSER_STEPS) > $@.log 2>&1 || { cat $@.log; exit 1; }
	@touch $@

format:
	clang-format -i $(FORMATTED)
