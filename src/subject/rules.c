#include "nmtbpf/subject/rules.h"

#include <fnmatch.h>

#define MAX_GLOB_CHARACTERS 63

_Static_assert(CATEGORY_ID_FIRST_RULE + MAX_RULE_CATEGORIES <= 256, "a row has a byte");

/* The length of the piece of a glob that matches one character. */
static size_t token_length(const char *pattern)
{
    if (pattern[0] == '\\' && pattern[1])
        return 2;
    if (pattern[0] != '[')
        return 1;

    const char *at = pattern + 1 + (pattern[1] == '!' || pattern[1] == '^');

    for (at += *at == ']'; *at && *at != ']'; at++) {
        const char *class_end = starts_with(at, "[:") ? strstr(at, ":]") : NULL;

        at = class_end ? class_end + 1 : at;
    }
    return *at ? (size_t)(at + 1 - pattern) : 1;
}

/* Takes `most` characters of the glob. Returns whether that is all of it. */
static bool compile_glob(const char *pattern, unsigned most, struct glob_rule *rule)
{
    unsigned state = 0;

    while (*pattern && state < most) {
        size_t length = token_length(pattern);
        AUTO_FREE char *token = mem_printf("%.*s", (int)length, pattern);

        pattern += length;
        if (token[0] == '*') {
            rule->stay |= 1ULL << state;
            continue;
        }
        for (int byte = 1; byte < 256; byte++) {
            const char text[] = {(char)byte, '\0'};

            if (token[0] == '?' || (length == 1 ? *token == *text : fnmatch(token, text, 0) == 0))
                rule->advance[byte] |= 1ULL << state;
        }
        state++;
    }
    rule->start = 1;
    rule->accept = 1ULL << state;
    return !*pattern;
}

/* A thread's name has 15 bytes at most, so a longer glob is cut too. A function's class may be left
 * out, and a package covers its modules. */
static struct glob_rule compile_rule(const struct rule *rule, uint8_t category)
{
    struct glob_rule glob = {.category = category, .is_for_modules = rule->kind == RULE_MODULE};
    AUTO_FREE char *pattern = mem_printf(glob.is_for_modules ? "%s.*" : "*.%s", rule->pattern);

    if (rule->kind == RULE_THREAD)
        compile_glob(rule->pattern, THREAD_NAME_BYTES - 1, &glob);
    else if (!compile_glob(pattern, MAX_GLOB_CHARACTERS, &glob))
        glob.accept = 0;
    else if (glob.is_for_modules)
        glob.accept |= glob.accept >> 1;
    else
        glob.start |= glob.start << 1;
    return glob;
}

/* 0 if the set has no such category yet. */
static uint8_t category_id(const struct rule_set *set, const char *name)
{
    for (size_t i = 0; i < set->categories.count; i++) {
        if (strcmp(set->categories.items[i], name) == 0)
            return CATEGORY_ID_FIRST_RULE + i;
    }
    return 0;
}

int rule_set_compile(const struct rule *rules, size_t count, struct rule_set *set,
                     struct error *err)
{
    set->rules = rules;
    set->count = count;
    for (size_t i = 0; i < count; i++) {
        if (!category_id(set, rules[i].category))
            vec_push(&set->categories, rules[i].category);
        vec_push(rules[i].kind == RULE_THREAD ? &set->thread_rules : &set->script_rules,
                 compile_rule(&rules[i], category_id(set, rules[i].category)));
        if (set->categories.count > MAX_RULE_CATEGORIES ||
            set->thread_rules.count > MAX_THREAD_RULES)
            return fail(err, -E2BIG,
                        "too many rules: use at most %d categories and %d thread patterns",
                        MAX_RULE_CATEGORIES, MAX_THREAD_RULES);
    }
    return 0;
}

void rule_set_release(struct rule_set *set)
{
    vec_free(&set->categories);
    vec_free(&set->thread_rules);
    vec_free(&set->script_rules);
}

/* The category of the first rule of that kind to fit `name`, or 0. */
static uint8_t match(const struct rule_set *set, enum rule_kind kind, const char *name,
                     bool *matched)
{
    uint8_t category = 0;

    for (size_t i = 0; i < set->count; i++) {
        const struct rule *rule = &set->rules[i];

        if (rule->kind != kind || !(kind == RULE_FUNCTION ? function_matches(rule->pattern, name)
                                                          : fnmatch(rule->pattern, name, 0) == 0))
            continue;
        matched[i] = true;
        category = category ? category : category_id(set, rule->category);
    }
    return category;
}

uint8_t rule_set_match_module(const struct rule_set *set, const char *module, bool *matched)
{
    return match(set, RULE_MODULE, module, matched);
}

struct marked_range {
    uint32_t start, end;
    unsigned depth;
    uint8_t category;
};

struct marking {
    const struct rule_set *set;
    bool *matched;
    VEC(struct marked_range) ranges;
    VEC(uint32_t) bounds;
};

static void consider_function(const struct function_range *range, void *context)
{
    struct marking *marking = context;
    uint8_t category = match(marking->set, RULE_FUNCTION, range->name, marking->matched);

    if (!category || range->start >= range->end || range->end > UINT32_MAX)
        return;
    vec_push(&marking->ranges,
             (struct marked_range){range->start, range->end, range->depth, category});
    vec_push(&marking->bounds, range->start);
    vec_push(&marking->bounds, range->end);
}

static int by_value(const void *left, const void *right)
{
    return COMPARE(*(const uint32_t *)left, *(const uint32_t *)right);
}

static int outermost_first(const void *left, const void *right)
{
    const struct marked_range *a = left, *b = right;

    return a->depth != b->depth ? COMPARE(a->depth, b->depth) : COMPARE(b->category, a->category);
}

/* Makes a row start at each of the sorted bounds. */
static void split_rows(struct unwind_table *table, const struct marking *marking)
{
    struct unwind_table split = {0};
    size_t next = 0;

    vec_for_each (bound, &marking->bounds) {
        while (next < table->rows.count && table->rows.items[next].vaddr <= *bound)
            vec_push(&split.rows, table->rows.items[next++]);

        struct unwind_row row = split.rows.count ? *vec_last(&split.rows) : (struct unwind_row){0};

        if (!split.rows.count || row.vaddr != *bound) {
            row.vaddr = *bound;
            vec_push(&split.rows, row);
        }
    }
    while (next < table->rows.count)
        vec_push(&split.rows, table->rows.items[next++]);
    vec_free(&table->rows);
    *table = split;
}

void rule_set_mark_functions(const struct rule_set *set, struct symbolizer *symbolizer,
                             struct unwind_table *table, bool *matched)
{
    struct marking marking = {.set = set, .matched = matched};
    bool wanted = false;

    for (size_t i = 0; i < set->count; i++)
        wanted |= set->rules[i].kind == RULE_FUNCTION;
    if (!wanted)
        return;
    symbolizer_for_each_function(symbolizer, consider_function, &marking);
    vec_sort(&marking.bounds, by_value);
    vec_sort(&marking.ranges, outermost_first);
    split_rows(table, &marking);
    vec_for_each (range, &marking.ranges) {
        /* A row begins with its vaddr, and one starts at each end of the range. */
        struct unwind_row *row =
            bsearch(&range->start, table->rows.items, table->rows.count, sizeof(*row), by_value);

        for (; row && row->vaddr < range->end; row++)
            row->category = range->category;
    }
    vec_free(&marking.ranges);
    vec_free(&marking.bounds);
}
