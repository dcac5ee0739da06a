/* The commands. Each prints its own errors and returns the exit code. */
#pragma once

#include "nmtbpf/base/file.h"
#include "options.h"

enum exit_code {
    EXIT_DONE = 0,
    EXIT_FAILED = 1,
    EXIT_USAGE = 2, /* or a bad config */
    EXIT_LIMIT_EXCEEDED = 3,
    EXIT_INCONCLUSIVE = 4,
    EXIT_LAUNCH_FAILED = 125, /* nmtbpf's own failure, told apart from the command's */
};

int cmd_track(const struct options *options);
int cmd_report(const struct options *options);
int cmd_diff(const struct options *options);
/* The same two, where the operand is a recording. */
int cmd_report_recording(const struct options *options);
int cmd_diff_recording(const struct options *options);
int cmd_check(const struct options *options);
int cmd_limits(const struct options *options);
/* Of options->tracker.pid, or else of options->files[0]. */
int cmd_heap(const struct options *options);
int cmd_inspect(const struct options *options);
int cmd_top(const struct options *options);
/* `pid` is 0 for none. */
int cmd_doctor(pid_t pid);

/* What they share. Each prints its own errors. */
enum exit_code show_saved_report(const struct options *options, const struct report *report);
bool save_json(const char *path, output_writer writer, const void *context);
