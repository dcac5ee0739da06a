#include "gate.h"

#include "nmtbpf/output/report_json.h"

struct report *load_tracked_report(const char *path)
{
    struct report *report;
    struct error err;

    if (report_load(path, &report, &err)) {
        log_message("%s", err.text);
        return NULL;
    }
    if (report->heaps_alone) {
        log_message("%s comes from `nmtbpf heap` or `inspect`, and has no categories or sites; "
                    "save a report while tracking, with --json",
                    path);
        report_release(report);
        return NULL;
    }
    return report;
}

static enum exit_code refuse_config(const struct error *err)
{
    log_message("%s", err->text);
    return EXIT_USAGE;
}

/* All shards lie side by side under the first, however often a run is joined and saved. What any
 * of them has lost may have been a process that limits apply to. */
static void join_shard(struct report *run, struct report *shard)
{
    vec_for_each (loss, &shard->losses)
        report_add_loss(run, loss->cause, loss->count);
    run->complete &= shard->complete;
    shard->check = NULL;
    vec_push(&run->children, shard);
    vec_for_each (child, &shard->children)
        vec_push(&run->children, *child);
    shard->children.count = 0;
}

enum exit_code gate_load_run(const struct gate *gate, const char *const *paths, struct report **out)
{
    struct error err;

    for (*out = NULL; *paths; paths++) {
        struct report *shard = load_tracked_report(*paths);

        if (!shard)
            return EXIT_FAILED;
        if (*out)
            join_shard(*out, shard);
        else
            *out = shard;
        if (config_compare_rules(&gate->config, shard, *paths, &err))
            return refuse_config(&err);
    }
    return EXIT_DONE;
}

enum exit_code gate_open(struct gate *gate, const struct options *options)
{
    const struct config *config = &gate->config;
    bool has_baseline = options->baselines[0];
    struct error err;

    *gate = (struct gate){0};
    if (options->config && config_load(options->config, &gate->config, &err))
        return refuse_config(&err);
    if (config->limits.count == 0 &&
        (has_baseline || options_want_verdict(options) || options->command == COMMAND_CHECK)) {
        log_message("%s sets no limit; add one, such as 'malloc_peak = 100 MiB' under [total]",
                    config->path);
        return EXIT_USAGE;
    }
    vec_for_each (limit, &config->limits) {
        if (limit->is_growth && !has_baseline) {
            log_message("%s:%d: '%s = %s' limits growth; give --baseline FILE, an earlier report",
                        config->path, limit->line, limit->key->name, limit->text);
            return EXIT_USAGE;
        }
    }
    return gate_load_run(gate, options->baselines, &gate->baseline);
}

enum exit_code gate_judge(const struct gate *gate, struct report *report)
{
    static const enum exit_code codes[] = {[CHECK_PASS] = EXIT_DONE,
                                           [CHECK_INCONCLUSIVE] = EXIT_INCONCLUSIVE,
                                           [CHECK_FAIL] = EXIT_LIMIT_EXCEEDED};
    struct error err;
    bool misfits = config_check_names(&gate->config, report, &err);

    report->check = NULL;
    if (gate->config.limits.count == 0) {
        if (misfits)
            report_warn(report, "%s", err.text);
        return EXIT_DONE;
    }
    if (misfits)
        return refuse_config(&err);
    report->check = config_check(&gate->config, report, gate->baseline);
    return codes[report->check->status];
}

void gate_close(struct gate *gate)
{
    config_release(&gate->config);
    report_release(gate->baseline);
}

void gate_print_verdict(FILE *out, const struct report *report, bool quiet)
{
    if (report->check && (!quiet || summary_check_is_notable(report->check)))
        summary_print_check(out, report->check);
}
