/* The verdict on limits, as plain text. One process is told limit by limit, and a suite by cause.
 */
#include "words.h"

#include "nmtbpf/model/figure.h"

/* With --follow there may be thousands, and they would bury the failures. */
#define MOST_PASSES_LISTED 20
/* More than the stacks and buffers of a runtime that does nothing. */
#define NOTABLE_OUTSIDE_BYTES (16 << 20)
#define UNDER_ITEM "        "

static void print_culprits(FILE *out, const char *unit, const struct check_culprit *culprits,
                           size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const struct check_culprit *culprit = &culprits[i];

        fprintf(out, UNDER_ITEM "  %10s%s", amount_text(unit, culprit->amount).text,
                growth_phrase(unit, culprit->baseline, culprit->amount).text);
        if (culprit->where)
            fprintf(out, "  %s [%s]\n", culprit->where, culprit->category);
        else
            fprintf(out, "  %s\n", culprit->category);
    }
}

static void print_sites(FILE *out, const struct check_item *item)
{
    const char *which = item->baseline == FIGURE_UNKNOWN ? "largest" : "most grown";
    const char *figure = item->site_figure ?: "";

    if (item->category_count)
        fprintf(out, UNDER_ITEM "%s categories:\n", which);
    print_culprits(out, item->unit, item->categories, item->category_count);
    if (item->site_count && item->peak_at_ms >= 0)
        fprintf(out, UNDER_ITEM "%s sites, by what they held at the peak, after %s:\n", which,
                duration_text(item->peak_at_ms).text);
    else if (item->site_count)
        fprintf(out, UNDER_ITEM "%s sites, by %s:\n", which,
                starts_with(figure, "lost")   ? "what is lost of their blocks"
                : starts_with(figure, "live") ? "what they still hold"
                                              : "all that they allocated");
    print_culprits(out, item->unit, item->sites, item->site_count);
}

void print_excess(FILE *out, const struct check_item *item)
{
    if (item->reason)
        fprintf(out, UNDER_ITEM "%s: %s\n",
                item->status == CHECK_FAIL ? "note" : "cannot be judged", item->reason);
    if (item->status == CHECK_FAIL)
        fprintf(out, UNDER_ITEM "over by %s: %s against %s %s\n",
                amount_text(item->unit, figure_subtract(item->actual, item->allowed)).text,
                count_text(item->actual).text, count_text(item->allowed).text,
                strcmp(item->unit, "bytes") ? "blocks" : "bytes");
    if (item->baseline_command && check_item_is(item, PAIRING_GUESS))
        fprintf(out, UNDER_ITEM "its counterpart is a guess: %s\n",
                phrase("%s", item->baseline_command).text);
}

static void print_item(FILE *out, const struct check_item *item)
{
    fprintf(out, "%-7s %s (pid %s): %s: %s\n", check_statuses[item->status].words, item->program,
            count_text(item->pid).text, limit_phrase(item).text, figure_phrase(item).text);
    if (item->status != CHECK_PASS)
        print_excess(out, item);
}

static void print_rest(FILE *out, const char *margin, int64_t count, int64_t most, const char *what)
{
    if (count > most)
        fprintf(out, "%sand %s more%s\n", margin, count_text(count - most).text, what);
}

static void print_broken_limits(FILE *out, const struct check_result *check, size_t cause)
{
    struct item_groups limits = limits_of_cause(check, cause);

    for (size_t i = 0; i < MIN(limits.count, MOST_TESTS_SHOWN); i++)
        fprintf(out, UNDER_ITEM "over %s in %s\n", limit_phrase(limits.items[i].first).text,
                counted(limits.items[i].process_count, "test", "tests").text);
    print_rest(out, UNDER_ITEM, (int64_t)limits.count, MOST_TESTS_SHOWN, " limits");
    vec_free(&limits);
}

void print_cause(FILE *out, const struct check_cause *cause)
{
    struct stack_view view = cause_stack_view(cause);

    fprintf(out, "%s %s\n", cause->owner ? frame_phrase(cause->owner).text : cause->key,
            cause_phrase(cause).text);
    for (size_t i = view.first; i < view.end; i++)
        fprintf(out, UNDER_ITEM "  %c %s%s\n", i == view.owner ? '>' : ' ',
                frame_phrase(cause->frames[i]).text,
                i == view.owner && cause->is_new_call ? ", " NEW_CALL_WORDS : "");
    if (view.is_cut)
        fputs(UNDER_ITEM "    ...\n", out);
    if (cause->other_count)
        fputs(UNDER_ITEM "other lines, in the same tests:\n", out);
    print_culprits(out, cause->unit, cause->others, cause->other_count);
}

static void print_tests(FILE *out, const struct check_cause *cause)
{
    fputs(UNDER_ITEM "shown by:\n", out);
    for (size_t i = 0; i < MIN(cause->test_count, MOST_TESTS_SHOWN); i++)
        fprintf(out, UNDER_ITEM "  %10s  %s\n", test_phrase(cause, &cause->tests[i]).text,
                phrase("%s", cause->tests[i].command).text);
    print_rest(out, UNDER_ITEM "  ", (int64_t)cause->test_count, MOST_TESTS_SHOWN, "");
}

static void print_causes(FILE *out, const struct check_result *check, bool with_limits)
{
    for (size_t i = 0; i < MIN(check->cause_count, MOST_CAUSES_SHOWN); i++) {
        fprintf(out, "%-7s ", with_limits ? check_statuses[CHECK_FAIL].words : "cause");
        print_cause(out, &check->causes[i]);
        print_tests(out, &check->causes[i]);
        if (with_limits)
            print_broken_limits(out, check, i);
    }
    print_rest(out, "", (int64_t)check->cause_count, MOST_CAUSES_SHOWN,
               " causes, which --json lists");
}

static void print_doubts(FILE *out, const struct check_result *check)
{
    struct item_groups reasons = reasons_of_doubt(check);

    for (size_t i = 0; i < MIN(reasons.count, MOST_CAUSES_SHOWN); i++) {
        const struct item_group *group = &reasons.items[i];

        fprintf(out, "%-7s %s cannot be judged: %s\n", check_statuses[CHECK_INCONCLUSIVE].words,
                counted(group->process_count, "process", "processes").text,
                group->first->reason ?: "");
        for (int64_t test = 0; test < MIN(group->process_count, MOST_TESTS_SHOWN); test++)
            fprintf(out, UNDER_ITEM "%s\n", phrase("%s", group->commands[test]).text);
        print_rest(out, UNDER_ITEM, group->process_count, MOST_TESTS_SHOWN, "");
    }
    print_rest(out, "", (int64_t)reasons.count, MOST_CAUSES_SHOWN, " reasons, which --json lists");
    vec_free(&reasons);
}

/* Whether the limits of that status are all one process's. */
static bool is_one_process(const struct check_result *check, enum check_status status)
{
    const struct check_item *first = NULL;

    for (size_t i = 0; i < check->item_count; i++) {
        if (check->items[i].status != status)
            continue;
        first = first ?: &check->items[i];
        if (!check_items_share_process(&check->items[i], first))
            return false;
    }
    return true;
}

static void print_items(FILE *out, const struct check_result *check, enum check_status status)
{
    for (size_t i = 0; i < check->item_count; i++) {
        if (check->items[i].status == status)
            print_item(out, &check->items[i]);
    }
}

static bool has_new_call(const struct check_result *check)
{
    return check->cause_count && check->causes->is_new_call;
}

static void print_failures(FILE *out, const struct check_result *check)
{
    /* A family has no cause, and nor has a report of an earlier release. */
    bool by_site = !check->cause_count || (!check_has_several(check) && !has_new_call(check));
    bool by_item = by_site || is_one_process(check, CHECK_FAIL);

    array_for_each (item, check->items, check->item_count) {
        bool has_cause = !by_site && item->cause != FIGURE_UNKNOWN;

        if (item->status == CHECK_FAIL && (by_item || !has_cause))
            print_item(out, item);
        if (item->status == CHECK_FAIL && !has_cause)
            print_sites(out, item);
    }
    if (!by_site)
        print_causes(out, check, !by_item);
}

void print_remarks(FILE *out, const struct check_result *check)
{
    struct phrase pairs = pairs_phrase(check), outside = outside_phrase(check);

    for (size_t i = 0; i < check->suppression_count; i++) {
        const struct check_suppression *entry = &check->suppressions[i];

        if (entry->process_count > 0)
            fprintf(out, "Suppressed by %s = %s (line %s): %s\n", entry->key, entry->pattern,
                    count_text(entry->line).text, hidden_phrase(entry).text);
    }
    for (size_t i = 0; i < check->warning_count; i++)
        fprintf(out, "warning: %s\n", check->warnings[i]);
    if (*pairs.text)
        fprintf(out, "Baseline: %s\n", pairs.text);
    if (*outside.text)
        fprintf(out, "%s\n", outside.text);
}

bool summary_check_is_notable(const struct check_result *check)
{
    for (size_t i = 0; i < check->item_count; i++) {
        const struct check_item *item = &check->items[i];

        if (!item->category && starts_with(item->key, "malloc") && !strcmp(item->unit, "bytes") &&
            item->outside_malloc_bytes > MAX(item->allowed, NOTABLE_OUTSIDE_BYTES))
            return true;
    }
    return check->status != CHECK_PASS || check->warning_count;
}

void summary_print_check(FILE *out, const struct check_result *check)
{
    size_t passes = 0;

    for (size_t i = 0; i < check->item_count; i++)
        passes += check->items[i].status == CHECK_PASS;
    /* The worst come last, next to the verdict. */
    if (passes <= MOST_PASSES_LISTED)
        print_items(out, check, CHECK_PASS);
    if (is_one_process(check, CHECK_INCONCLUSIVE))
        print_items(out, check, CHECK_INCONCLUSIVE);
    else
        print_doubts(out, check);
    print_failures(out, check);
    print_remarks(out, check);
    fprintf(out, "Limits: %s\n", status_phrase(check).text);
}
