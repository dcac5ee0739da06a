/* The verdict on limits. */
#include "nmtbpf/model/check.h"
#include "nmtbpf/model/figure.h"
#include "parts.h"

/* With --follow there may be thousands, and they would bury the failures. */
#define MOST_PASSES_LISTED 20
/* More than the stacks and buffers of a runtime that does nothing. */
#define NOTABLE_OUTSIDE_BYTES (16 << 20)
#define UNDER_ITEM "        "

static struct size_text amount_text(const struct check_item *item, int64_t amount)
{
    if (amount == FIGURE_UNKNOWN || strcmp(item->unit, "bytes") != 0)
        return count_text(amount);
    return size_text(amount);
}

static void print_growth(FILE *out, const struct check_item *item, int64_t before, int64_t after)
{
    int64_t growth = figure_subtract(after, before);

    if (growth == FIGURE_UNKNOWN)
        return;
    fprintf(out, " (%s%s", growth < 0 ? "" : "+", amount_text(item, growth).text);
    if (before > 0)
        fprintf(out, ", %+.1f%%", 100.0 * (double)growth / (double)before);
    fputc(')', out);
}

static void print_culprits(FILE *out, const struct check_item *item,
                           const struct check_culprit *culprits, size_t count)
{
    for (const struct check_culprit *culprit = culprits; culprit < culprits + count; culprit++) {
        fprintf(out, UNDER_ITEM "  %10s", amount_text(item, culprit->amount).text);
        print_growth(out, item, culprit->baseline, culprit->amount);
        if (culprit->where)
            fprintf(out, "  %s [%s]\n", culprit->where, culprit->category);
        else
            fprintf(out, "  %s\n", culprit->category);
    }
}

static void print_failure(FILE *out, const struct check_item *item)
{
    const char *which = item->baseline == FIGURE_UNKNOWN ? "largest" : "most grown";
    bool by_live = item->site_figure && starts_with(item->site_figure, "live");

    fprintf(out, UNDER_ITEM "over by %s: %s against %s %s\n",
            amount_text(item, figure_subtract(item->actual, item->allowed)).text,
            count_text(item->actual).text, count_text(item->allowed).text,
            strcmp(item->unit, "bytes") ? "blocks" : "bytes");
    if (item->category_count)
        fprintf(out, UNDER_ITEM "%s categories:\n", which);
    print_culprits(out, item, item->categories, item->category_count);
    if (item->site_count && item->peak_at_ms >= 0)
        fprintf(out, UNDER_ITEM "%s sites, by what they held at the peak, after %s:\n", which,
                duration_text(item->peak_at_ms).text);
    else if (item->site_count)
        fprintf(out, UNDER_ITEM "%s sites, by %s:\n", which,
                by_live ? "what they still hold" : "all that they allocated");
    print_culprits(out, item, item->sites, item->site_count);
}

static const char *mark(bool estimated, int64_t amount)
{
    return estimated && amount != FIGURE_UNKNOWN ? ESTIMATE_MARK : "";
}

static void print_item(FILE *out, const struct check_item *item)
{
    fprintf(out, "%-7s %s (pid %s): [%s%s] %s = %s (line %s): %s%s",
            check_statuses[item->status].words, item->program, count_text(item->pid).text,
            item->category ? "category " : "total", item->category ? item->category : "", item->key,
            item->limit, count_text(item->line).text, mark(item->estimated, item->actual),
            amount_text(item, item->actual).text);
    if (item->baseline != FIGURE_UNKNOWN) {
        fprintf(out, ", was %s%s", mark(item->baseline_estimated, item->baseline),
                amount_text(item, item->baseline).text);
        print_growth(out, item, item->baseline, item->actual);
    }
    if (item->ignored > 0)
        fprintf(out, ", not counting %s%s ignored", mark(item->estimated, item->ignored),
                amount_text(item, item->ignored).text);
    fputc('\n', out);
    if (item->reason)
        fprintf(out, UNDER_ITEM "%s: %s\n",
                item->status == CHECK_FAIL ? "note" : "cannot be judged", item->reason);
    if (item->status == CHECK_FAIL)
        print_failure(out, item);
}

static void print_outside(FILE *out, const struct check_result *check)
{
    const struct check_item *most = NULL;
    bool several = false;

    for (size_t i = 0; i < check->item_count; i++) {
        const struct check_item *item = &check->items[i];

        several |= item->pid != check->items->pid;
        if (item->outside_malloc_bytes > (most ? most->outside_malloc_bytes : -1))
            most = item;
    }
    if (most)
        fprintf(out, "Outside malloc, %s (pid %s) grew by %s%s\n", most->program,
                count_text(most->pid).text, size_text(most->outside_malloc_bytes).text,
                several ? ", and no other process by more" : "");
}

bool summary_check_is_notable(const struct check_result *check)
{
    for (size_t i = 0; i < check->item_count; i++) {
        const struct check_item *item = &check->items[i];

        if (!item->category && starts_with(item->key, "malloc") && !strcmp(item->unit, "bytes") &&
            item->outside_malloc_bytes > MAX(item->allowed, NOTABLE_OUTSIDE_BYTES))
            return true;
    }
    return check->status != CHECK_PASS;
}

void summary_print_check(FILE *out, const struct check_result *check)
{
    size_t counts[CHECK_STATUSES] = {0};

    for (size_t i = 0; i < check->item_count; i++)
        counts[check->items[i].status]++;
    /* The worst come last, next to the verdict. */
    for (enum check_status status = CHECK_PASS; status <= CHECK_FAIL; status++) {
        if (status == CHECK_PASS && counts[status] > MOST_PASSES_LISTED)
            continue;
        for (size_t i = 0; i < check->item_count; i++) {
            if (check->items[i].status == status)
                print_item(out, &check->items[i]);
        }
    }
    print_outside(out, check);
    fprintf(out, "Limits: %s (%zu exceeded, %zu not judged, %zu met)\n",
            capitals_text(check_statuses[check->status].name, SIZE_MAX).text, counts[CHECK_FAIL],
            counts[CHECK_INCONCLUSIVE], counts[CHECK_PASS]);
}
