/* Prints a first config, once it has read that back and seen the runs pass it. */
#include "gate.h"
#include "nmtbpf/analysis/proposal.h"

typedef VEC(struct report *) report_list;

static enum exit_code load_runs(const struct options *options, struct gate *gate, report_list *runs)
{
    for (const char *const *path = options->files; *path; path++) {
        struct report *run = load_tracked_report(*path);
        struct error err;

        if (!run)
            return EXIT_FAILED;
        vec_push(runs, run);
        for (size_t i = 0; runs->count == 1 && i < run->rules.count; i++) {
            vec_push(&gate->config.rules, run->rules.items[i]);
            vec_push(&gate->config.rule_lines, 0);
        }
        if (config_compare_rules(&gate->config, run, *path, &err)) {
            log_message("%s and %s were tracked with different rules, so no one config fits both",
                        options->files[0], *path);
            return EXIT_USAGE;
        }
    }
    return gate_load_run(gate, options->baselines, &gate->baseline);
}

static const char *first_reason(const struct check_result *check)
{
    for (size_t i = 0; i < check->item_count; i++) {
        if (check->items[i].reason)
            return check->items[i].reason;
    }
    return "no limit on it can be met";
}

static enum exit_code try_out(const struct options *options, const mem_text *text,
                              const report_list *runs, const struct report *baseline)
{
    AUTO_FREE char *copy = mem_strdup(text->items);
    enum exit_code status = EXIT_DONE;
    struct config config;
    struct error err;
    int rc = config_parse("the new config", copy, text->count, &config, &err);

    for (size_t i = 0; !rc && i < runs->count; i++) {
        const struct check_result *check = config_check(&config, runs->items[i], baseline);

        rc = config_check_names(&config, runs->items[i], &err);
        if (!rc && check->status != CHECK_PASS)
            rc = fail(&err, -EINVAL, "%s would not pass: %s", options->files[i],
                      first_reason(check));
    }
    if (rc) {
        log_message("%s", err.text);
        status = EXIT_INCONCLUSIVE;
    }
    config_release(&config);
    return status;
}

static enum exit_code propose(const struct options *options, const report_list *runs,
                              const struct report *baseline)
{
    mem_text text = {0};
    FILE *buffer = mem_text_open(&text);
    struct error err;
    int rc = config_propose(buffer, runs->items, runs->count, baseline, &err);

    fclose(buffer);
    if (rc)
        log_message("%s", err.text);

    enum exit_code status = rc ? EXIT_INCONCLUSIVE : try_out(options, &text, runs, baseline);

    if (!status)
        fputs(text.items, stdout);
    vec_free(&text);
    return status;
}

int cmd_limits(const struct options *options)
{
    struct gate gate = {.config = {.path = options->files[0]}};
    report_list runs = {0};
    enum exit_code status = load_runs(options, &gate, &runs);

    if (!status)
        status = propose(options, &runs, gate.baseline);
    gate_close(&gate);
    vec_for_each (run, &runs)
        report_release(*run);
    vec_free(&runs);
    return status;
}
