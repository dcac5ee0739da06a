# The program. Tests, benchmarks and linters are in tests/*.mk.

VERSION := 0.1.0
PREFIX ?= /usr/local
BUILD := build

CLANG ?= clang
BPFTOOL ?= $(shell PATH="$$PATH:/usr/sbin:/sbin" command -v bpftool || echo bpftool)
PYTHON := /usr/bin/python3
ARCH := $(firstword $(subst -, ,$(shell $(CC) -dumpmachine 2>/dev/null)))

LIBRARIES := libbpf libdw libelf zlib liblzma capstone ncursesw libpng
WARNINGS := -Wall -Wextra -Werror -Wshadow -Wformat=2
CFLAGS ?= -O2 -g
LIBRARY_INCLUDES := $(patsubst -I%,-isystem %,$(shell pkg-config --cflags-only-I $(LIBRARIES) 2>/dev/null))
SOURCE_FLAGS := -std=gnu11 -D_GNU_SOURCE -DNMTBPF_VERSION='"$(VERSION)"' -Iinclude \
	-isystem $(BUILD)/bpf $(LIBRARY_INCLUDES) -pthread
LDLIBS := $(shell pkg-config --libs $(LIBRARIES) 2>/dev/null) -liberty -lm -pthread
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
.PHONY: all run install uninstall clean

all: $(BUILD)/nmtbpf

$(BUILD)/nmtbpf: $(BUILD)/obj/src/cli/main.o $(BUILD)/obj/libnmtbpf.a
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LDLIBS)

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
	@command -v $(CLANG) $(BPFTOOL) >/dev/null && pkg-config --exists $(LIBRARIES) || { \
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
-include $(shell find $(BUILD) -name '*.d' -type f 2>/dev/null)
