/* The command line, parsed. */
#pragma once

#include "nmtbpf/control/tracker.h"
#include "nmtbpf/output/http.h"
#include "nmtbpf/output/summary.h"
#include "nmtbpf/record/recorder.h"
#include "nmtbpf/record/recording.h"

enum command {
    COMMAND_TRACK,
    COMMAND_REPORT,
    COMMAND_DIFF,
    COMMAND_CHECK,
    COMMAND_LIMITS,
    COMMAND_HEAP,
    COMMAND_INSPECT,
    COMMAND_DOCTOR,
    COMMAND_TOP,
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
    OUTPUT_MARKDOWN,
    OUTPUT_JUNIT,
    OUTPUT_FORMATS,
};

static inline bool output_is_verdict(enum output_format format)
{
    return format == OUTPUT_MARKDOWN || format == OUTPUT_JUNIT;
}

/* Of one run's shards, or of the runs that limits are made from. */
#define MAX_REPORT_FILES 1024

/* Strings point into argv, and are NULL where the option was not given. */
struct options {
    enum command command;
    /* The operands, and each --baseline. Both end in NULL. */
    const char *files[MAX_REPORT_FILES + 1], *baselines[MAX_REPORT_FILES + 1];
    const char *outputs[OUTPUT_FORMATS];
    const char *config, *user, *ready_file;
    bool batch, quiet;
    bool reads_recording; /* the one operand is a folder */
    struct when at, from, to;
    struct recorder_options record;
    union http_address listen;
    struct summary_options summary;
    /* `pid` is also that of heap, inspect and doctor, and `preview` that of inspect. The rules,
     * user and listener are left to be set. */
    struct tracker_options tracker;
};

/* Checks that the options suit the command and each other. An error is one of usage. */
int options_parse(int argc, char **argv, struct options *options, struct error *err);

/* Gives `settings`, a copy of options->tracker, the default mode and overhead where the options set
 * none. An error is one of usage. */
int options_choose_mode(const struct options *options, bool has_limits,
                        struct tracker_options *settings, struct error *err);

bool options_want_verdict(const struct options *options);
/* True if an output goes to stdout, which then carries nothing else. */
bool options_take_stdout(const struct options *options);

void options_print_help(FILE *out);
