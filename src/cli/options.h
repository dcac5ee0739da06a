/* The command line, parsed. */
#pragma once

#include "nmtbpf/control/tracker.h"
#include "nmtbpf/output/http.h"
#include "nmtbpf/output/summary.h"

enum command {
    COMMAND_TRACK,
    COMMAND_REPORT,
    COMMAND_DIFF,
    COMMAND_CHECK,
    COMMAND_HEAP,
    COMMAND_DOCTOR,
    COMMAND_HELP,
    COMMAND_VERSION,
};

enum output_format {
    OUTPUT_JSON,
    OUTPUT_PPROF,
    OUTPUT_FOLDED,
    OUTPUT_HTML,
    OUTPUT_PNG,
    OUTPUT_METRICS,
    OUTPUT_FORMATS,
};

/* Strings point into argv, and are NULL where the option was not given. */
struct options {
    enum command command;
    const char *files[2]; /* the operands of report, diff, check and heap */
    const char *outputs[OUTPUT_FORMATS];
    const char *config, *baseline, *user, *ready_file;
    bool batch, quiet;
    union http_address listen;
    struct summary_options summary;
    /* `pid` is also that of heap and doctor. The rules, user and listener are left to be set. */
    struct tracker_options tracker;
};

/* Checks that the options suit the command and each other. An error is one of usage. */
int options_parse(int argc, char **argv, struct options *options, struct error *err);

/* Gives `settings`, a copy of options->tracker, the default mode and overhead where the options set
 * none. An error is one of usage. */
int options_choose_mode(const struct options *options, bool has_limits,
                        struct tracker_options *settings, struct error *err);

/* True if an output goes to stdout, which then carries nothing else. */
bool options_take_stdout(const struct options *options);

void options_print_help(FILE *out);
