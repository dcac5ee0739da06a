/* What the verdict says alike as text, as Markdown and for JUnit. */
#pragma once

#include "../text/parts.h"
#include "nmtbpf/model/check.h"

/* A suite may have thousands of failures. The JSON has them all. */
#define MOST_CAUSES_SHOWN 10
#define MOST_TESTS_SHOWN 5

#define NEW_CALL_WORDS "a call that the baseline did not make"
#define NO_VERDICT_WORDS "No limit was applied to any process; the log says why."

/* A text that is cut, with "...", where it gets too long. */
struct phrase {
    char text[400];
};

__attribute__((format(printf, 1, 2))) struct phrase phrase(const char *format, ...);

/* "1.5 KB" or "12", by the unit. */
struct size_text amount_text(const char *unit, int64_t amount);
/* " (+1.0 KB, +50.0%)"; empty if either is unknown. */
struct phrase growth_phrase(const char *unit, int64_t before, int64_t after);
/* "+1.0 KB"; or without a baseline, "3.0 KB". */
struct size_text change_text(const char *unit, int64_t before, int64_t after);
/* "1 test", "2 tests" */
struct size_text counted(int64_t count, const char *one, const char *many);

/* "[total] malloc_peak = +5% (line 3)" */
struct phrase limit_phrase(const struct check_item *item);
/* "1.4 MB, was 1.0 MB (+0.4 MB, +40.0%), not counting 4.0 KB ignored" */
struct phrase figure_phrase(const struct check_item *item);

/* "parse (parser.c:12)" */
struct phrase frame_phrase(const struct frame *frame);
/* "left 1.0 KB more at exit, in 20 tests", to follow the frame. Or to follow the key, without one.
 */
struct phrase cause_phrase(const struct check_cause *cause);
/* "+1.0 KB", with the key where that is not the cause's. */
struct phrase test_phrase(const struct check_cause *cause, const struct check_test *test);

/* The frames to show: a few that the owner called, and its callers out to main. */
struct stack_view {
    size_t first, owner, end;
    bool is_cut;
};

struct stack_view cause_stack_view(const struct check_cause *cause);

/* The limits that a cause has broken, or that one reason keeps from being judged. */
struct item_group {
    const struct check_item *first, *last;
    int64_t process_count;
    const char *commands[MOST_TESTS_SHOWN];
};

struct item_groups {
    struct item_group *items;
    size_t count, capacity;
};

/* By their line in the config. The caller frees them with vec_free, as the next. */
struct item_groups limits_of_cause(const struct check_result *check, size_t cause);
struct item_groups reasons_of_doubt(const struct check_result *check);

/* "1.2 KB in 30 blocks, in 20 processes" */
struct phrase hidden_phrase(const struct check_suppression *suppression);
/* "213 paired, 1 new, 2 not run"; empty for one process, or with no limit on growth. */
struct phrase pairs_phrase(const struct check_result *check);
/* "Outside malloc, app (pid 1) grew by 1.0 KB"; empty if that is not known. */
struct phrase outside_phrase(const struct check_result *check);
/* "FAIL (1 exceeded, 0 not judged, 1 met)" */
struct phrase status_phrase(const struct check_result *check);

/* Whether the limits applied to more than one process. */
bool check_has_several(const struct check_result *check);

/* These three are in text.c. A cause with its stack, and the other lines that grew. */
void print_cause(FILE *out, const struct check_cause *cause);
/* The lines beneath a limit that is not met: by how much, and against what. */
void print_excess(FILE *out, const struct check_item *item);
/* What was suppressed, the warnings, and how the baseline was paired. */
void print_remarks(FILE *out, const struct check_result *check);
