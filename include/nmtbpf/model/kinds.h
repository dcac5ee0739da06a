/* The lists of kinds in a report, each with its one table. A table is indexed by its enum, and ends
 * in an entry with no name. A saved report may have a kind that a later release added: where that
 * is worth showing it is read as *_OTHER, with its name beside it. */
#pragma once

struct kind {
    const char *name; /* in JSON, metrics and configs */
    const char *words;
};

enum site_kind {
    SITE_MALLOC,
    SITE_MMAP,
    SITE_OTHER,
};

/* Their words name one allocation. */
extern const struct kind site_kinds[];

enum stack_state {
    STACK_COMPLETE,  /* reaches the start of the thread */
    STACK_TRUNCATED, /* cut at --depth */
    STACK_BROKEN,    /* unwinding failed part of the way */
    STACK_DROPPED,   /* the site table was full: no frames */
    STACK_STATES,
};

/* Their words say how the stack ends. */
extern const struct kind stack_states[];

enum finding_kind {
    FINDING_LEAK,
    FINDING_RETENTION,
    FINDING_FRAGMENTATION,
    FINDING_GROWTH,
    FINDING_BLOAT,
    FINDING_UNREACHABLE,
    FINDING_UNSHARED,
    FINDING_OTHER,
};

/* Their words mark the finding's site in a list. */
extern const struct kind finding_kinds[];

enum holder_kind {
    HOLDER_GLOBAL,
    HOLDER_THREAD,  /* its stack, or its thread-local storage */
    HOLDER_MAPPING, /* any other writable memory */
    HOLDER_MANAGED, /* an object or a variable of a runtime */
    HOLDER_OTHER,
};

/* Their words say what such a holder is. */
extern const struct kind holder_kinds[];

enum rule_kind {
    RULE_FUNCTION,
    RULE_MODULE,
    RULE_THREAD,
    RULE_OTHER,
};

/* Their words follow "matches", where a rule matches nothing. */
extern const struct kind rule_kinds[];

enum check_status {
    CHECK_PASS,
    CHECK_INCONCLUSIVE,
    CHECK_FAIL, /* the worst: a limit that was seen to be exceeded fails whatever else is unknown */
    CHECK_STATUSES,
};

/* Their words mark one limit. */
extern const struct kind check_statuses[];

/* The name of an item that has the members `kind` and `other_kind`. */
#define KIND_NAME(table, item) ((table)[(item)->kind].name ?: (item)->other_kind)
