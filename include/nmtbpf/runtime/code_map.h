/* Which JIT code is at each address. Entries never overlap: new code evicts whatever it touches.
 * Freed code stays, with its name, until then, since a profile may hold samples in it. */
#pragma once

#include "nmtbpf/base/table.h"

#include <stdbool.h>

/* Past this many entries, new code is dropped and counted. */
#define CODE_MAP_MAX_ENTRIES (1 << 22)
/* Longer names are cut. */
#define CODE_NAME_MAX 1024

enum code_kind {
    CODE_MAPPING, /* executable memory whose contents are not understood */
    CODE_STUB,
    CODE_INTERPRETER,
    CODE_NATIVE_WRAPPER,
    CODE_C1,
    CODE_C2,
    CODE_BASELINE,
    CODE_MAGLEV,
    CODE_OPTIMIZED,
    CODE_REGEXP,
    CODE_FUNCTION,
    CODE_BLOCK,
    CODE_KIND_COUNT,
};

const char *code_kind_name(enum code_kind kind);

struct code {
    uint64_t start, size;
    uint64_t object;   /* the address by which the runtime's events refer to it, or 0 */
    uint64_t identity; /* the adapter's own: tells it from other code at the same address */
    int64_t since_ns;  /* when it was known to be here; older events are about other code */
    enum code_kind kind;
    uint8_t source;  /* which of the process's adapters found it */
    bool freed;      /* set by the map */
    bool unnamed;    /* the name gives only the kind; the adapter may yet find a better one */
    int64_t seen_ns; /* when a scan last found it */
    const char *name;
};

struct code_total {
    int64_t bytes, entries;
};

/* Zeroed, it is empty. */
struct code_map {
    void *tree;
    struct table by_object;
    size_t count, mapping_count; /* with freed ones; the second of CODE_MAPPING */
    struct code_total live[CODE_KIND_COUNT];
    uint64_t version; /* changes whenever an address changes its name */
    int64_t dropped;
};

/* Adds a copy of `code` as live, with its name cleaned. Empty or wrapping ranges are ignored. */
void code_map_add(struct code_map *map, const struct code *code);
/* Both accept NULL, and do nothing to code that was found after `time_ns`. */
void code_map_free(struct code_map *map, struct code *code, int64_t time_ns);
void code_map_move(struct code_map *map, struct code *code, int64_t delta, int64_t time_ns);
/* Marks code as live, and as seen by the scan that began at `time_ns`. */
void code_map_keep(struct code_map *map, struct code *code, int64_t time_ns);
/* Frees all of a source's code that was neither added nor kept since `time_ns`. */
void code_map_sweep(struct code_map *map, uint8_t source, int64_t time_ns);

/* The lowest entry, live or freed, that overlaps the range; or NULL. It lasts until the next add.
 */
struct code *code_map_find(const struct code_map *map, uint64_t start, uint64_t size);
struct code *code_map_find_object(const struct code_map *map, uint64_t object);
/* By address. `visit` adds and moves nothing. */
void code_map_for_each(const struct code_map *map, void (*visit)(struct code *code, void *context),
                       void *context);
void code_map_release(struct code_map *map);
