/* A config file's rules and limits, and holding a report against them. */
#pragma once

#include "nmtbpf/base/error.h"
#include "nmtbpf/model/check.h"

/* A figure that can be limited. */
struct limit_key {
    const char *name;
    size_t usage_offset;     /* of the figure, in a struct usage */
    const char *site_figure; /* the figure of a site that says most about it */
    size_t site_offset;      /* of that, in a struct site_figures */
    bool is_count;
    bool is_malloc;
    bool is_live; /* ignored blocks are left out */
    bool is_lost; /* it needs an inspection at the exit */
};

/* Ends with a NULL name. */
extern const struct limit_key limit_keys[];
/* The one of [family], which is no figure of a usage. */
extern const struct limit_key family_limit_key;

struct limit {
    const struct limit_key *key;
    const char *program;  /* the glob of its [program] section, or NULL */
    const char *category; /* NULL for the total */
    const char *text;
    int line;
    bool is_growth;     /* over the baseline: the larger of the two below */
    int64_t amount;     /* bytes or blocks */
    int64_t millionths; /* of the baseline's figure */
};

static inline int64_t limit_figure(const struct limit *limit, const struct usage *usage)
{
    return *(const int64_t *)((const char *)usage + limit->key->usage_offset);
}

/* The most that a limit on growth allows. */
static inline int64_t limit_allowance(const struct limit *limit, int64_t baseline)
{
    __int128 share = (__int128)baseline * limit->millionths / 1000000;
    __int128 allowed = baseline + MAX(share, limit->amount);

    return (int64_t)MIN(allowed, INT64_MAX);
}

struct suppression {
    enum rule_kind kind;
    const char *pattern;
    int line;
};

struct process_pattern {
    const char *pattern;
    int line;
};

/* Zeroed, it is empty. */
struct config {
    const char *path;
    VEC(struct rule) rules;
    VEC(int) rule_lines;
    VEC(struct limit) limits;
    VEC(const char *) ignored;             /* categories */
    VEC(struct process_pattern) processes; /* none: every process */
    VEC(const char *) own_pools; /* globs for the names of unseen heaps that are no malloc */
    VEC(struct suppression) suppressions;
    bool new_programs_pass; /* limits on growth, when the baseline lacks them */
    struct arena arena;
};

/* `text` has a NUL after its `size` bytes, and is changed. An error starts with "PATH:LINE: ". The
 * config is to be released either way. */
int config_parse(const char *path, char *text, size_t size, struct config *config,
                 struct error *err);
int config_load(const char *path, struct config *config, struct error *err);
void config_release(struct config *config);

/* Fails unless the report, which `name` stands for in the error, was tracked with the same rules.
 */
int config_compare_rules(const struct config *config, const struct report *report, const char *name,
                         struct error *err);

/* Fails at the first pattern that matched nothing in the run, or limit on a category that does not
 * exist. The report was tracked with the config's rules. */
int config_check_names(const struct config *config, const struct report *report, struct error *err);

/* Whether the limits of [total] and of categories apply to this process. */
bool config_selects(const struct config *config, const struct report *process);
/* Whether any limit on lost blocks applies to the program. Any thread may ask. */
bool config_limits_lost(const struct config *config, const char *program);

/* Holds every process against the limits that apply to it. The result is in the report's arena.
 * `baseline` may be NULL. */
const struct check_result *config_check(const struct config *config, struct report *report,
                                        const struct report *baseline);
