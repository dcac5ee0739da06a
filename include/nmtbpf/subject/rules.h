/* Config rules, compiled into what BPF can test on each allocation. */
#pragma once

#include "nmtbpf/abi/abi.h"
#include "nmtbpf/symbolize/symbolize.h"
#include "nmtbpf/unwind/unwind.h"

#define MAX_RULE_CATEGORIES 128

struct rule_set {
    const struct rule *rules;
    size_t count;
    VEC(const char *) categories; /* their ids count from CATEGORY_ID_FIRST_RULE */
    /* Each in the order of `rules`. The second has all that are for functions or modules. */
    VEC(struct glob_rule) thread_rules, script_rules;
};

/* Fills a zeroed set. `rules` outlast it. */
int rule_set_compile(const struct rule *rules, size_t count, struct rule_set *set,
                     struct error *err);
void rule_set_release(struct rule_set *set);

/* Both set matched[i] for each rule that fits. The first returns the module's category, or 0; the
 * second marks the rows of the functions, splitting rows where it must. */
uint8_t rule_set_match_module(const struct rule_set *set, const char *module, bool *matched);
void rule_set_mark_functions(const struct rule_set *set, struct symbolizer *symbolizer,
                             struct unwind_table *table, bool *matched);
