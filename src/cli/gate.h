/* A config and its baseline, as `check` and the end of a run apply them. */
#pragma once

#include "commands.h"
#include "nmtbpf/analysis/config.h"

struct gate {
    struct config config; /* empty without --config */
    struct report *baseline;
};

/* Each prints its errors, and returns an exit code. The gate is to be closed either way. */
enum exit_code gate_open(struct gate *gate, const struct options *options);
/* Loads the shards of one run, up to a NULL path, as one report. That is to be released either
 * way. */
enum exit_code gate_load_run(const struct gate *gate, const char *const *paths,
                             struct report **out);
/* Sets report->check, unless there are no limits or the config does not fit the run. */
enum exit_code gate_judge(const struct gate *gate, struct report *report);
void gate_close(struct gate *gate);

/* With `quiet`, only a verdict other than a pass. */
void gate_print_verdict(FILE *out, const struct report *report, bool quiet);

/* Loads a report of a tracked process. Prints the error and returns NULL if that fails. */
struct report *load_tracked_report(const char *path);
