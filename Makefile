# The program. Tests, benchmarks and linters are in tests/*.mk.

VERSION := 0.1.0
PREFIX ?= /usr/local
BUILD := build

CLANG ?= clang
BPFTOOL ?= $(shell PATH="$$PATH:/usr/sbin:/sbin" command -v bpftool || echo bpftool)
PKG_CONFIG ?= pkg-config
PYTHON := /usr/bin/python3
ARCH := $(firstword $(subst -, ,$(shell $(CC) -dumpmachine 2>/dev/null)))

LIBRARIES := libbpf libdw libelf zlib liblzma capstone ncursesw libpng libevent_extra libevent_core
WARNINGS := -Wall -Wextra -Werror -Wshadow -Wformat=2
CFLAGS ?= -O2 -g
LIBRARY_INCLUDES := $(patsubst -I%,-isystem %,$(shell $(PKG_CONFIG) --cflags-only-I $(LIBRARIES) 2>/dev/null))
SOURCE_FLAGS := -std=gnu11 -D_GNU_SOURCE -DNMTBPF_VERSION='"$(VERSION)"' -Iinclude \
	-isystem $(BUILD)/bpf $(LIBRARY_INCLUDES) -pthread
LDLIBS := $(shell $(PKG_CONFIG) --libs $(if $(STATIC),--static) $(LIBRARIES) 2>/dev/null) \
	-liberty -lm -pthread $(if $(STATIC),-static-pie)
BPF_FLAGS := -target bpf -mcpu=v3 -O2 -g -Wall -Wextra -Werror -Wno-unused-parameter \
	-Iinclude -Ivmlinux -Ivmlinux/$(ARCH) -Ibpf/$(ARCH)

# A file named *_x86_64.c or *_aarch64.c is built for that architecture alone.
FOREIGN := $(addprefix %_,$(addsuffix .c,$(filter-out $(ARCH),x86_64 aarch64)))
SOURCES := $(filter-out $(FOREIGN),$(wildcard src/*/*.c src/*/*/*.c))
LIB_SOURCES := $(filter-out src/cli/main.c,$(SOURCES))
# Files that C sources pull in with .incbin.
ASSETS := $(wildcard src/output/page/*)

# Every bpf/*.bpf.c links into one object, so that its programs share maps.
BPF_SOURCES := $(wildcard bpf/*.bpf.c)
SKELETON := $(if $(BPF_SOURCES),$(BUILD)/bpf/probes.skel.h)

.DELETE_ON_ERROR:
.SECONDARY:
.PHONY: all static static-arm64 run install uninstall clean

all: $(BUILD)/nmtbpf

$(BUILD)/nmtbpf: $(BUILD)/obj/src/cli/main.o $(BUILD)/obj/libnmtbpf.a
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LDLIBS)

# One file that needs no library, as build/x86_64/nmtbpf or build/aarch64/nmtbpf.
static:
	$(MAKE) BUILD=$(BUILD)/$(ARCH) STATIC=1 all

# From an x86-64 host. GOALS may name other files under build/aarch64, such as a driver.
static-arm64:
	tools=$$($(PYTHON) tests/vm/cross.py)/bin/aarch64-linux-gnu && \
	$(MAKE) BUILD=$(BUILD)/aarch64 STATIC=1 CC=$$tools-gcc AR=$$tools-ar \
		PKG_CONFIG=$$tools-pkg-config $(or $(GOALS),all)

# $(call flavour,DIRECTORY,COMPILER AND FLAGS): every source as objects and as one archive.
define flavour
$(BUILD)/$(1)/%.o: %.c | $(BUILD)/tools-found $(SKELETON)
	@mkdir -p $$(@D)
	$(2) $$(SOURCE_FLAGS) $$(CPPFLAGS) $$(WARNINGS) -MD -MP -c -o $$@ $$<
$(BUILD)/$(1)/libnmtbpf.a: $(LIB_SOURCES:%.c=$(BUILD)/$(1)/%.o)
	@rm -f $$@ && $$(AR) rcs $$@ $$^
$(BUILD)/$(1)/src/output/html.o: $(ASSETS)
endef
$(eval $(call flavour,obj,$$(CC) $$(CFLAGS)))

$(BUILD)/bpf/%.bpf.o: bpf/%.bpf.c | $(BUILD)/tools-found
	@mkdir -p $(@D)
	$(CLANG) $(BPF_FLAGS) -MD -MP -c -o $@ $<

$(BUILD)/bpf/probes.skel.h: $(BPF_SOURCES:%.c=$(BUILD)/%.o)
	$(BPFTOOL) gen object $(BUILD)/bpf/probes.o $^
	$(BPFTOOL) gen skeleton $(BUILD)/bpf/probes.o name probes_bpf > $@

$(BUILD)/tools-found:
	@command -v $(CLANG) $(BPFTOOL) >/dev/null && $(PKG_CONFIG) --exists $(LIBRARIES) || { \
		echo "Build tools or libraries are missing. On Debian: sudo packaging/install-packages build"; \
		exit 1; } >&2
	@mkdir -p $(@D) && touch $@

$(BUILD)/leaky-demo: demo/leaky.c
	@mkdir -p $(@D)
	$(CC) -D_GNU_SOURCE $(CFLAGS) $(WARNINGS) -o $@ $< -lz

run:
	packaging/install-packages build
	$(MAKE) -j$$(nproc) all $(BUILD)/leaky-demo
	$(BUILD)/nmtbpf $(if $(PID),-p $(PID),--detail -- $(BUILD)/leaky-demo)

install: $(BUILD)/nmtbpf
	install -D -m 755 $< $(DESTDIR)$(PREFIX)/bin/nmtbpf
	install -D -m 644 -t $(DESTDIR)$(PREFIX)/share/doc/nmtbpf README.md $(wildcard docs/*.md docs/*.json)

uninstall:
	rm -rf $(DESTDIR)$(PREFIX)/bin/nmtbpf $(DESTDIR)$(PREFIX)/share/doc/nmtbpf

clean:
	rm -rf $(BUILD)

include $(wildcard tests/*.mk)
-include $(shell find $(addprefix $(BUILD)/,bpf obj sanitized fuzzed) -name '*.d' 2>/dev/null)
