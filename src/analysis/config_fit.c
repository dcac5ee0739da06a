/* Whether a config fits the run that it is applied to. A limit that guards nothing would pass for
 * ever, so every name in the config has to mean something. */
#include "nmtbpf/analysis/config.h"
#include "nmtbpf/model/processes.h"

#include <fnmatch.h>

static const struct rule *find_rule(const struct rule *rules, size_t count, const struct rule *like)
{
    for (size_t i = 0; i < count; i++) {
        if (rules[i].kind == like->kind && strcmp(rules[i].pattern, like->pattern) == 0 &&
            strcmp(rules[i].category, like->category) == 0)
            return &rules[i];
    }
    return NULL;
}

int config_compare_rules(const struct config *config, const struct report *report, const char *name,
                         struct error *err)
{
    static const char cure[] = "rules apply while tracking, so track again with this config; "
                               "[suppress] sets leaks aside without that";

    for (size_t i = 0; i < config->rules.count; i++) {
        const struct rule *rule = &config->rules.items[i];

        if (!find_rule(report->rules.items, report->rules.count, rule))
            return fail(err, -EINVAL, "%s:%d: %s was tracked without the rule '%s = %s' of %s; %s",
                        config->path, config->rule_lines.items[i], name,
                        KIND_NAME(rule_kinds, rule), rule->pattern, rule->category, cure);
    }
    vec_for_each (rule, &report->rules) {
        if (!find_rule(config->rules.items, config->rules.count, rule))
            return fail(err, -EINVAL,
                        "%s lacks the rule '%s = %s' of %s, which %s was tracked with; %s",
                        config->path, KIND_NAME(rule_kinds, rule), rule->pattern, rule->category,
                        name, cure);
    }
    /* Where two categories claim one frame, their order decides. */
    for (size_t i = 0; i < MIN(config->rules.count, report->rules.count); i++) {
        if (strcmp(config->rules.items[i].category, report->rules.items[i].category) != 0)
            return fail(err, -EINVAL, "%s:%d: %s was tracked with its rules in another order; %s",
                        config->path, config->rule_lines.items[i], name, cure);
    }
    return 0;
}

static bool names_process(const struct process_pattern *pattern, const struct report *process)
{
    return fnmatch(pattern->pattern, process->target.program, 0) == 0;
}

static bool selects_program(const struct config *config, const char *program)
{
    vec_for_each (pattern, &config->processes) {
        if (fnmatch(pattern->pattern, program, 0) == 0)
            return true;
    }
    return config->processes.count == 0;
}

bool config_selects(const struct config *config, const struct report *process)
{
    return selects_program(config, process->target.program);
}

bool config_limits_lost(const struct config *config, const char *program)
{
    vec_for_each (limit, &config->limits) {
        if (limit->key->is_lost && (limit->program ? fnmatch(limit->program, program, 0) == 0
                                                   : selects_program(config, program)))
            return true;
    }
    return false;
}

/* A list of names for an error, each once, as many as fit. */
struct name_list {
    char text[400];
    bool is_full;
};

static void list_name(struct name_list *list, const char *name)
{
    AUTO_FREE char *entry = mem_printf(", '%s'", name);
    size_t used = strlen(list->text), room = sizeof(list->text) - used;

    if (list->is_full || strstr(list->text, entry + 2))
        return;
    list->is_full = strlen(entry) + sizeof(", ...") > room;
    snprintf(list->text + used, room, "%s", (list->is_full ? ", ..." : entry) + (used ? 0 : 2));
}

static int check_process_pattern(const struct config *config, const struct process_pattern *pattern,
                                 const struct process_list *processes, struct error *err)
{
    struct name_list programs = {0};

    vec_for_each (process, processes) {
        if (names_process(pattern, *process))
            return 0;
        list_name(&programs, (*process)->target.program);
    }
    return fail(err, -EINVAL,
                "%s:%d: 'process = %s' matches none of the programs that were tracked: %s%s",
                config->path, pattern->line, pattern->pattern, programs.text,
                processes->count == 1 ? "; --follow tracks a command's children too" : "");
}

static int check_rule(const struct config *config, size_t index,
                      const struct process_list *processes, struct error *err)
{
    const struct rule *rule = &config->rules.items[index];

    vec_for_each (process, processes) {
        const struct rule *seen = find_rule((*process)->rules.items, (*process)->rules.count, rule);

        if (seen && seen->matched)
            return 0;
    }
    return fail(err, -EINVAL, "%s:%d: '%s = %s' matches %s", config->path,
                config->rule_lines.items[index], KIND_NAME(rule_kinds, rule), rule->pattern,
                rule_kinds[rule->kind].words);
}

static int check_category(const struct config *config, const struct limit *limit,
                          const struct process_list *processes, struct error *err)
{
    struct name_list categories = {0};

    vec_for_each (rule, &config->rules) {
        if (strcmp(rule->category, limit->category) == 0)
            return 0;
        list_name(&categories, rule->category);
    }
    vec_for_each (process, processes) {
        if (!config_selects(config, *process))
            continue;
        if (report_find_category(*process, limit->category))
            return 0;
        vec_for_each (category, &(*process)->categories)
            list_name(&categories, category->name);
    }
    return fail(err, -EINVAL,
                "%s:%d: a limit on the category '%s', which neither a rule nor the report defines; "
                "there are %s",
                config->path, limit->line, limit->category, categories.text);
}

int config_check_names(const struct config *config, const struct report *report, struct error *err)
{
    struct process_list processes = report_processes(report);
    int rc = 0;

    for (size_t i = 0; i < config->processes.count && !rc; i++)
        rc = check_process_pattern(config, &config->processes.items[i], &processes, err);
    for (size_t i = 0; i < config->rules.count && !rc; i++)
        rc = check_rule(config, i, &processes, err);
    for (size_t i = 0; i < config->limits.count && !rc; i++) {
        if (config->limits.items[i].category)
            rc = check_category(config, &config->limits.items[i], &processes, err);
    }
    vec_free(&processes);
    return rc;
}
