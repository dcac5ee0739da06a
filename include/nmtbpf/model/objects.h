/* What an inspection found in a process's heaps: the used blocks by type and by holder, and those
 * that nothing reaches. Bytes are whole blocks, as in a heap_summary. Each list has the largest
 * first, and a long one ends in an entry that sums up the rest. */
#pragma once

#include "nmtbpf/model/report.h"

struct object_type {
    const char *name; /* "Session", "std::string buffer"; untyped blocks by their size: "48 B" */
    const char *hint; /* what untyped blocks hold: "text", "zeros", ...; or NULL */
    bool is_rest;     /* it stands for all the smaller entries of its list */
    int64_t count, bytes;
    /* Of those, the blocks that are older than the probes; FIGURE_UNKNOWN where that is not known.
     */
    int64_t before_attach_bytes;

    /* Under a holder: the types between it and most of these blocks, from the holder on, each with
     * the member that leads further if that is known: "Session.history". */
    const char *const *chain;
    size_t chain_length;
    /* Under a holder: the site that made most of those blocks that the probes saw being made. It is
     * inferred to have made the older ones too. */
    uint64_t maker_id; /* as in struct site, or 0; not saved */
    int64_t maker;     /* an index into the report's sites, or FIGURE_UNKNOWN */

    const char *const *previews; /* the first bytes of a few blocks, as text; only if asked for */
    size_t preview_count;
};

struct object_types {
    const struct object_type *items;
    size_t count;
};

struct object_holder {
    /* "sessions", "server.cache", "libfoo+0x4a10", "stack of thread worker". Unique in its list,
     * and the same in two inspections of one process. */
    const char *path;
    enum holder_kind kind;
    const char *other_kind;
    const char *module; /* that has the global; or NULL */
    bool is_rest;
    int64_t count, bytes; /* at any depth */
    int64_t before_attach_bytes;
    struct object_types types;
};

struct unreachable_objects {
    int64_t count, bytes;           /* FIGURE_UNKNOWN if they were not looked for */
    int64_t root_count, root_bytes; /* the part that no other lost block points to */
    struct object_types types;
    /* The roots alone, by type. Each counts with all that it holds. */
    struct object_types roots;
    /* No pointer to these was found, yet one may be hidden: they are not called lost. */
    int64_t uncertain_count, uncertain_bytes;
    const char *note; /* why; or NULL */
};

/* The blocks of one size class that the probes saw one site make, and that have one holder and
 * type.
 */
struct site_share {
    uint64_t site_id;
    uint32_t size_class;       /* of the whole blocks */
    const char *holder, *type; /* the former is NULL if no pointer to them was found */
    int64_t count, bytes;
};

struct object_summary {
    int64_t inspected_at_ms; /* on the clock of the report's duration_ms */
    int64_t inspect_ms;
    int64_t count, bytes; /* all used blocks: the sum of the types */
    int64_t typed_bytes;  /* of those whose type has a name */
    int64_t held_bytes;   /* the sum of the holders */
    struct object_types types;
    const struct object_holder *holders;
    size_t holder_count;
    struct unreachable_objects unreachable;
    const struct site_share *shares; /* in no order; not saved */
    size_t share_count;
};

/* The application's frame in the type's maker; NULL if none is known. */
const struct frame *object_type_maker(const struct report *report, const struct object_type *type);
/* Whether it is the row of the blocks whose callers are not known, and those have been inspected.
 */
bool category_opens_into_objects(const struct report *report, const char *category);
