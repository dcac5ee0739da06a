/* What a config file's sections, keys and values mean. docs/ci.md describes them. */
#include "nmtbpf/analysis/config.h"

#include "ini.h"
#include "nmtbpf/base/file.h"
#include "nmtbpf/base/text.h"
#include "nmtbpf/subject/rules.h"

#include <ctype.h>
#include <fcntl.h>
#include <math.h>

#define MAX_CONFIG_BYTES (1 << 20)
#define MAX_ENTRIES 4096 /* of each kind: patterns, limits, processes, ignored categories */
#define LARGEST_AMOUNT 0x1p62L

enum section {
    NO_SECTION,
    TOTAL,
    CATEGORY,
    PROGRAM,
    FAMILY,
    SUPPRESS
};

static const struct {
    const char *word, *header;
    const char *keys; /* besides limits */
} sections[] = {
    [TOTAL] = {"total", "[total]", "process, own_pools, new_programs"},
    [CATEGORY] = {"category", "[category NAME]", "function, module, thread, ignore"},
    [PROGRAM] = {"program", "[program GLOB]", ""},
    [FAMILY] = {"family", "[family]", LIMIT_PSS_PEAK},
    [SUPPRESS] = {"suppress", "[suppress]", "function, module"},
};

struct parser {
    struct config *config;
    int line;
    enum section section;
    const char *category;       /* NULL in any other section */
    VEC(const char *) programs; /* the globs of a [program] section; else one NULL */
    size_t rule_categories, thread_rules;
    int new_programs_line;
};

static int name_programs(struct parser *parser, char *list, struct error *err)
{
    parser->programs.count = 0;
    for (char *glob; (glob = ini_next_item(&list));) {
        if (strchr(glob, '/'))
            return fail(err, -EINVAL, "'%.60s' has a folder; a program is its file's name alone",
                        glob);
        if (*glob)
            vec_push(&parser->programs, arena_strdup(&parser->config->arena, glob));
    }
    if (!parser->programs.count)
        return fail(err, -EINVAL, "the section names no program; write [program GLOB]");
    return 0;
}

static int enter_section(struct parser *parser, char *header, struct error *err)
{
    header = ini_unquote(header);

    size_t length = strcspn(header, " ");
    enum section section = SUPPRESS;

    while (section != NO_SECTION && (length != strlen(sections[section].word) ||
                                     strncasecmp(header, sections[section].word, length) != 0))
        section--;
    if (section == NO_SECTION || (header[length] && section != CATEGORY && section != PROGRAM))
        return fail(err, -EINVAL,
                    "unknown section [%.60s]; use [total], [category NAME], [program GLOB], "
                    "[family] or [suppress]",
                    header);
    parser->section = section;
    parser->category = NULL;
    if (section == PROGRAM)
        return name_programs(parser, header + length, err);
    parser->programs.count = 0;
    vec_push(&parser->programs, NULL);
    if (section != CATEGORY)
        return 0;
    parser->category = arena_strdup(&parser->config->arena, ini_unquote(header + length));
    if (!*parser->category)
        return fail(err, -EINVAL, "the category has no name; write [category NAME]");
    return 0;
}

static bool same_name(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

static int check_size(const struct config *config, struct error *err)
{
    size_t patterns = MAX(config->rules.count, config->suppressions.count);

    if (MAX(MAX(patterns, config->limits.count),
            MAX(config->processes.count, config->ignored.count)) > MAX_ENTRIES)
        return fail(err, -E2BIG, "more than %d patterns or limits; merge some with '*'",
                    MAX_ENTRIES);
    return 0;
}

/* Reads "64 KiB", "1000" or "5%" into the limit. */
static int parse_term(char *term, struct limit *limit, bool *is_percent, struct error *err)
{
    char *unit;
    long double number = strtold(term, &unit);
    bool is_whole = unit == term + strspn(term, "0123456789");

    /* strtold alone would also take signs, exponents, hex and "inf". */
    if (unit == term || unit != term + strspn(term, "0123456789."))
        return fail(err, -EINVAL, "'%.60s' is not %s", term,
                    limit->key->is_count ? "a count such as 1000 or +5%"
                                         : "a size such as 0, 64 KiB, 1.5 GB or +5%");
    unit += strspn(unit, " ");
    *is_percent = strcmp(unit, "%") == 0;

    long double factor = *is_percent ? 10000 : size_unit_bytes(unit);

    if (limit->key->is_count && !*is_percent && *unit)
        return fail(err, -EINVAL, "'%.60s' is not a count; write digits alone, such as 10000",
                    term);
    if (factor == 0)
        return fail(err, -EINVAL, "unknown unit '%.20s' in '%.60s'; use B, KB, MB or GB", unit,
                    term);
    if (factor == 1 && !is_whole)
        return fail(err, -EINVAL, "'%.60s' is not a whole number; write digits alone%s", term,
                    limit->key->is_count ? "" : ", or add a unit");
    if (number * factor > LARGEST_AMOUNT)
        return fail(err, -EINVAL, "'%.60s' is too large", term);
    if (*is_percent)
        limit->millionths = llroundl(number * factor);
    else
        limit->amount = (int64_t)(number * factor);
    return 0;
}

static bool has_comma_in_number(const char *text)
{
    for (const char *comma = text; (comma = strchr(comma, ',')); comma++) {
        if (comma > text && isdigit((unsigned char)comma[-1]) && isdigit((unsigned char)comma[1]))
            return true;
    }
    return false;
}

static int parse_limit(char *value, struct limit *limit, struct error *err)
{
    int amounts = 0, percentages = 0;

    if (has_comma_in_number(value))
        return fail(err, -EINVAL,
                    "the comma in '%.60s' could mean thousands or decimals; write 1500 or 1.5",
                    value);
    for (char *term; (term = ini_next_item(&value));) {
        bool is_percent;

        limit->is_growth |= *term == '+';

        int rc = parse_term(ini_unquote(term + (*term == '+')), limit, &is_percent, err);

        if (rc)
            return rc;
        percentages += is_percent;
        amounts += !is_percent;
    }
    if (amounts > 1 || percentages > 1)
        return fail(err, -EINVAL, "a limit is one amount, or growth such as '+5%%, 64 KiB'");
    if (percentages && !limit->is_growth)
        return fail(err, -EINVAL, "a percentage is growth over --baseline; write it with a '+'");
    return 0;
}

static int add_limit(struct parser *parser, const struct limit_key *key, char *value,
                     struct error *err)
{
    struct config *config = parser->config;
    struct limit limit = {.key = key, .category = parser->category, .line = parser->line};

    value = ini_unquote(value);
    limit.text = arena_strdup(&config->arena, value);

    int rc = parse_limit(value, &limit, err);

    for (size_t i = 0; !rc && i < parser->programs.count; i++) {
        limit.program = parser->programs.items[i];
        vec_for_each (earlier, &config->limits) {
            if (earlier->key == key && same_name(earlier->category, limit.category) &&
                same_name(earlier->program, limit.program))
                return fail(err, -EINVAL, "%s is already set on line %d; keep one", key->name,
                            earlier->line);
        }
        vec_push(&config->limits, limit);
        rc = check_size(config, err);
    }
    return rc;
}

static int add_rule(struct parser *parser, enum rule_kind kind, const char *pattern,
                    struct error *err)
{
    struct config *config = parser->config;
    bool is_new_category = true;

    vec_for_each (rule, &config->rules) {
        if (strcmp(rule->category, parser->category) != 0)
            continue;
        if (rule->kind == kind && strcmp(rule->pattern, pattern) == 0)
            return 0;
        is_new_category = false;
    }
    if (is_new_category && ++parser->rule_categories > MAX_RULE_CATEGORIES)
        return fail(err, -E2BIG, "more than %d categories have rules; merge some",
                    MAX_RULE_CATEGORIES);
    if (kind == RULE_THREAD && ++parser->thread_rules > MAX_THREAD_RULES)
        return fail(err, -E2BIG, "more than %d thread patterns; merge some with '*'",
                    MAX_THREAD_RULES);
    vec_push(&config->rules,
             (struct rule){.category = parser->category, .kind = kind, .pattern = pattern});
    vec_push(&config->rule_lines, parser->line);
    return 0;
}

/* `kind` is that of the rules or suppressions, or NULL for patterns of processes. */
static int add_patterns(struct parser *parser, const enum rule_kind *kind, char *list,
                        struct error *err)
{
    struct config *config = parser->config;
    bool has_any = false;

    for (char *item; (item = ini_next_item(&list));) {
        if (!*item)
            continue;

        const char *pattern = arena_strdup(&config->arena, item);
        int rc = 0;

        if (!kind)
            vec_push(&config->processes, (struct process_pattern){pattern, parser->line});
        else if (parser->section == SUPPRESS)
            vec_push(&config->suppressions, (struct suppression){*kind, pattern, parser->line});
        else
            rc = add_rule(parser, *kind, pattern, err);
        if (rc || (rc = check_size(config, err)))
            return rc;
        has_any = true;
    }
    return has_any ? 0 : fail(err, -EINVAL, "the list has no pattern");
}

static int add_own_pools(struct config *config, char *list, struct error *err)
{
    for (char *item; (item = ini_next_item(&list));) {
        if (config->own_pools.count == MAX_ENTRIES)
            return fail(err, -E2BIG, "more than %d pools; merge some with '*'", MAX_ENTRIES);
        vec_push(&config->own_pools, arena_strdup(&config->arena, item));
    }
    return 0;
}

static int set_ignore(struct parser *parser, char *value, struct error *err)
{
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on", "0", "1"};
    struct config *config = parser->config;

    value = ini_unquote(value);
    vec_for_each (ignored, &config->ignored) {
        if (strcmp(*ignored, parser->category) == 0)
            return fail(err, -EINVAL, "ignore is already set for this category; keep one");
    }
    for (size_t i = 0; i < ARRAY_SIZE(words); i++) {
        if (strcasecmp(value, words[i]) != 0)
            continue;
        if (i % 2)
            vec_push(&config->ignored, parser->category);
        return 0;
    }
    return fail(err, -EINVAL, "ignore takes true or false, not '%.60s'", value);
}

static int set_new_programs(struct parser *parser, char *value, struct error *err)
{
    if (parser->new_programs_line)
        return fail(err, -EINVAL, "new_programs is already set on line %d; keep one",
                    parser->new_programs_line);
    parser->new_programs_line = parser->line;
    value = ini_unquote(value);
    parser->config->new_programs_pass = strcasecmp(value, "pass") == 0;
    if (!parser->config->new_programs_pass && strcasecmp(value, "inconclusive") != 0)
        return fail(err, -EINVAL, "new_programs takes pass or inconclusive, not '%.60s'", value);
    return 0;
}

static int unknown_key(const struct parser *parser, const char *name, struct error *err)
{
    AUTO_FREE char *known = mem_strdup(sections[parser->section].keys);

    for (const struct limit_key *key = limit_keys; key->name && parser->section < FAMILY; key++) {
        char *longer = mem_printf("%s%s%s", known, *known ? ", " : "", key->name);

        free(known);
        known = longer;
    }
    return fail(err, -EINVAL, "unknown key '%.60s'; %s takes %s", name,
                sections[parser->section].header, known);
}

static int set_key(struct parser *parser, const char *name, char *value, struct error *err)
{
    enum section section = parser->section;

    if (section == NO_SECTION)
        return fail(err, -EINVAL,
                    "'%.60s' is in no section; put [total] or [category NAME] above it", name);
    if (!value[strspn(value, " \"'")])
        return fail(err, -EINVAL, "'%.60s' has no value", name);
    for (const struct limit_key *key = limit_keys; key->name && section < FAMILY; key++) {
        if (strcasecmp(name, key->name) == 0)
            return add_limit(parser, key, value, err);
    }
    for (enum rule_kind kind = 0; rule_kinds[kind].name; kind++) {
        /* A report does not say which thread allocated. */
        if (strcasecmp(name, rule_kinds[kind].name) == 0 &&
            (section == CATEGORY || (section == SUPPRESS && kind != RULE_THREAD)))
            return add_patterns(parser, &kind, value, err);
    }
    if (section == FAMILY && strcasecmp(name, family_limit_key.name) == 0)
        return add_limit(parser, &family_limit_key, value, err);
    if (section == CATEGORY && strcasecmp(name, "ignore") == 0)
        return set_ignore(parser, value, err);
    if (section == TOTAL && strcasecmp(name, "own_pools") == 0)
        return add_own_pools(parser->config, value, err);
    if (section == TOTAL && strcasecmp(name, "process") == 0)
        return add_patterns(parser, NULL, value, err);
    if (section == TOTAL && strcasecmp(name, "new_programs") == 0)
        return set_new_programs(parser, value, err);
    return unknown_key(parser, name, err);
}

int config_parse(const char *path, char *text, size_t size, struct config *config,
                 struct error *err)
{
    struct parser parser = {.config = config};
    struct ini_entry entry;
    struct ini ini;
    int rc = ini_open(&ini, text, size, err);

    *config = (struct config){.path = path};
    while (!rc && (rc = ini_next(&ini, &entry, err)) > 0) {
        parser.line = ini.line;
        rc = entry.section ? enter_section(&parser, entry.section, err)
                           : set_key(&parser, entry.key, entry.value, err);
        if (!rc)
            rc = check_size(config, err);
    }
    vec_free(&parser.programs);
    if (rc)
        error_prefix(err, "%s:%d", path, ini.line);
    else if (config->rules.count + config->limits.count == 0)
        rc = fail(err, -EINVAL, "%s has neither a rule nor a limit", path);
    return rc;
}

int config_load(const char *path, struct config *config, struct error *err)
{
    AUTO_FREE char *text = NULL;
    size_t size;
    int rc = file_read(AT_FDCWD, path, MAX_CONFIG_BYTES, &text, &size);

    *config = (struct config){0};
    if (rc)
        return fail(err, rc, "cannot read the config file %s: %s", path,
                    rc == -EFBIG ? "it is larger than 1 MiB" : strerror(-rc));
    return config_parse(path, text, size, config, err);
}

void config_release(struct config *config)
{
    vec_free(&config->rules);
    vec_free(&config->rule_lines);
    vec_free(&config->limits);
    vec_free(&config->ignored);
    vec_free(&config->processes);
    vec_free(&config->own_pools);
    vec_free(&config->suppressions);
    arena_release(&config->arena);
}
