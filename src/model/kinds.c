#include "nmtbpf/model/kinds.h"

#include "nmtbpf/base/util.h"

#define KINDS(table, count, ...)                                                                   \
    const struct kind table[] = {__VA_ARGS__, {0}};                                                \
    _Static_assert(ARRAY_SIZE(table) == (count) + 1, "one entry for each kind")

/* In the order of each enum, and with no designators, which would let a gap pass. */

KINDS(site_kinds, SITE_OTHER, {"malloc", "block"}, {"mmap", "mapping"});

KINDS(stack_states, STACK_STATES, {"complete", NULL},
      {"truncated", "cut short; a larger --depth shows more"},
      {"broken", "the callers beyond these could not be found"},
      {"dropped", "none was kept, because the table of sites was full"});

KINDS(finding_kinds, FINDING_OTHER, {"leak", "LEAK"}, {"retention", "PINS"},
      {"fragmentation", "PINS"}, {"growth", "GROWS"}, {"bloat", "BLOAT"}, {"unreachable", "LOST"},
      {"unshared", "COPIES"});

KINDS(holder_kinds, HOLDER_OTHER, {"global", "a global variable"},
      {"thread", "a thread's own memory"}, {"mapping", "memory outside the heap"},
      {"managed", "the runtime's own objects"});

KINDS(rule_kinds, RULE_OTHER,
      {"function", "no function; correct it, or give the program its symbols"},
      {"module", "no module; a module's name is its file's, cut at .so"},
      {"thread", "no thread that allocated; a thread's name has at most 15 characters"});

KINDS(check_statuses, CHECK_STATUSES, {"pass", "ok"}, {"inconclusive", "UNSURE"}, {"fail", "FAIL"});
