# The program. Installing it is in packaging/install.mk; tests, benchmarks and linters in tests/*.mk.

VERSION := 0.2.0
BUILD := build

CLANG ?= clang
BPFTOOL ?= $(shell packaging/find-bpftool)
PKG_CONFIG ?= pkg-config
PYTHON := /usr/bin/python3
ARCH := $(firstword $(subst -, ,$(shell $(CC) -dumpmachine 2>/dev/null)))

LIBRARIES := libbpf libdw libelf zlib liblzma capstone ncursesw libpng libevent_extra libevent_core
# Empty, it lets a compiler that is newer than Debian's warn without ending the build.
WERROR ?= -Werror
WARNINGS := -Wall -Wextra $(WERROR) -Wshadow -Wformat=2
CFLAGS ?= -O2 -g
LIBRARY_INCLUDES := $(patsubst -I%,-isystem %,$(shell $(PKG_CONFIG) --cflags-only-I $(LIBRARIES) 2>/dev/null))
SOURCE_FLAGS := -std=gnu11 -D_GNU_SOURCE -DNMTBPF_VERSION='"$(VERSION)"' -Iinclude \
	-isystem $(BUILD)/bpf $(LIBRARY_INCLUDES) -pthread -fPIE
link_flags = $(shell $(PKG_CONFIG) --libs $(1) $(LIBRARIES) 2>/dev/null) -liberty -lunistring -lm -pthread \
	-Wl,-z,relro,-z,now
# The linker warns of every lookup of a user or a host. packaging/static.c makes those safe.
# zlib comes first, since some archives of libelf have a crc32 of their own.
STATIC_LDLIBS = -lz $(call link_flags,--static) -static-pie
LDLIBS := $(if $(STATIC),$(STATIC_LDLIBS),$(call link_flags))
BPF_FLAGS := -target bpf -mcpu=v3 -O2 -g -Wall -Wextra $(WERROR) -Wno-unused-parameter \
	-Iinclude -Ivmlinux -Ivmlinux/$(ARCH) -Ibpf/$(ARCH)

# A file named *_x86_64.c or *_aarch64.c is built for that architecture alone.
FOREIGN := $(addprefix %_,$(addsuffix .c,$(filter-out $(ARCH),x86_64 aarch64)))
SOURCES := $(filter-out $(FOREIGN),$(wildcard src/*/*.c src/*/*/*.c))
LIB_SOURCES := $(filter-out src/cli/main.c,$(SOURCES))
# Files that C sources pull in with .incbin.
ASSETS := $(wildcard src/output/page/*)
VERSIONED := $(shell grep -l NMTBPF_VERSION $(SOURCES))

# Every bpf/*.bpf.c links into one object, so that its programs share maps. One in bpf/alone/ is
# loaded without them.
BPF_SOURCES := $(wildcard bpf/*.bpf.c)
SKELETON := $(if $(BPF_SOURCES),$(BUILD)/bpf/probes.skel.h) \
	$(patsubst %.bpf.c,$(BUILD)/bpf/%.skel.h,$(notdir $(wildcard bpf/alone/*.bpf.c)))

.DELETE_ON_ERROR:
.SECONDARY:
.PHONY: all static static-arm64 run clean

all: $(BUILD)/nmtbpf

OBJECTS := $(BUILD)/obj/src/cli/main.o $(BUILD)/obj/libnmtbpf.a
STATIC_OBJECTS := $(BUILD)/obj/packaging/static.o $(OBJECTS)

$(BUILD)/nmtbpf: $(if $(STATIC),$(STATIC_OBJECTS),$(OBJECTS))
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LDLIBS)

# One file that needs no library, as build/x86_64/nmtbpf or build/aarch64/nmtbpf.
static: $(BUILD)/$(ARCH)/nmtbpf

$(BUILD)/$(ARCH)/nmtbpf: $(STATIC_OBJECTS)
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(STATIC_LDLIBS)

# From an x86-64 host. GOALS may name another target, such as a driver in build/aarch64.
static-arm64:
	tools=$$($(PYTHON) tests/vm/cross.py)/bin/aarch64-linux-gnu && \
	$(MAKE) BUILD=$(BUILD)/aarch64 STATIC=1 CC=$$tools-gcc AR=$$tools-ar STRIP=$$tools-strip \
		PKG_CONFIG=$$tools-pkg-config $(or $(GOALS),all)

# $(call flavour,DIRECTORY,COMPILER AND FLAGS): every source as objects and as one archive.
# Lists of dependencies are moved into place, since another make may be reading them.
define flavour
$(BUILD)/$(1)/%.o: %.c | $(BUILD)/tools-found $(SKELETON)
	@mkdir -p $$(@D)
	$(2) $$(SOURCE_FLAGS) $$(CPPFLAGS) $$(WARNINGS) -MD -MP -MF $$@.deps -c -o $$@ $$<
	@mv $$@.deps $$(@:.o=.d)
$(BUILD)/$(1)/libnmtbpf.a: $(LIB_SOURCES:%.c=$(BUILD)/$(1)/%.o)
	@rm -f $$@ && $$(AR) rcs $$@ $$^
$(BUILD)/$(1)/src/output/html.o: $(ASSETS)
$(VERSIONED:%.c=$(BUILD)/$(1)/%.o): Makefile
endef
$(eval $(call flavour,obj,$$(CC) $$(CFLAGS)))

$(BUILD)/bpf/%.bpf.o: bpf/%.bpf.c | $(BUILD)/tools-found
	@mkdir -p $(@D)
	$(CLANG) $(BPF_FLAGS) -MD -MP -MF $@.deps -c -o $@ $<
	@mv $@.deps $(@:.o=.d)

$(BUILD)/bpf/probes.skel.h: $(BPF_SOURCES:%.c=$(BUILD)/%.o)
	$(BPFTOOL) gen object $(BUILD)/bpf/probes.o $^
	$(BPFTOOL) gen skeleton $(BUILD)/bpf/probes.o name probes_bpf > $@

$(BUILD)/bpf/%.skel.h: $(BUILD)/bpf/alone/%.bpf.o
	$(BPFTOOL) gen object $(@:.skel.h=.o) $<
	$(BPFTOOL) gen skeleton $(@:.skel.h=.o) name $*_bpf > $@

$(BUILD)/tools-found:
	@command -v $(CLANG) >/dev/null && $(PKG_CONFIG) --exists $(LIBRARIES) || { \
		echo "Build tools or libraries are missing. On Debian: sudo packaging/install-packages build"; \
		exit 1; } >&2
	@command -v "$(BPFTOOL)" >/dev/null || { \
		echo "No working bpftool. Install it (on Ubuntu: linux-tools-generic), or set BPFTOOL=PATH."; \
		exit 1; } >&2
	@mkdir -p $(@D) && touch $@

$(BUILD)/leaky-demo: demo/leaky.c
	@mkdir -p $(@D)
	$(CC) -D_GNU_SOURCE $(CFLAGS) $(WARNINGS) -o $@ $< -lz

run:
	packaging/install-packages build
	$(MAKE) -j$$(nproc) all $(BUILD)/leaky-demo
	$(BUILD)/nmtbpf $(if $(PID),-p $(PID),--detail -- $(BUILD)/leaky-demo)

clean:
	rm -rf $(BUILD)

include packaging/install.mk $(wildcard tests/*.mk)
-include $(shell find $(addprefix $(BUILD)/,bpf obj sanitized fuzzed threaded) -name '*.d' 2>/dev/null)
