#include "words.h"

#include "nmtbpf/base/table.h"
#include "nmtbpf/model/figure.h"
#include "nmtbpf/model/folding.h"

#include <stdarg.h>

#define MOST_CALLERS_SHOWN 8
#define MOST_CALLEES_SHOWN 4

struct phrase phrase(const char *format, ...)
{
    struct phrase result;
    char longer[sizeof(result.text) + sizeof(uint32_t)];
    va_list args;

    va_start(args, format);

    bool fits = vsnprintf(longer, sizeof(longer), format, args) < (int)sizeof(result.text);
    size_t length = text_fitting_length(longer, sizeof(result.text) - (fits ? 1 : sizeof("...")));

    va_end(args);
    stpcpy(mempcpy(result.text, longer, length), fits ? "" : "...");
    return result;
}

struct size_text amount_text(const char *unit, int64_t amount)
{
    if (amount == FIGURE_UNKNOWN || strcmp(unit, "bytes") != 0)
        return count_text(amount);
    return size_text(amount);
}

struct size_text change_text(const char *unit, int64_t before, int64_t after)
{
    int64_t growth = figure_subtract(after, before);
    struct size_text result;

    if (growth == FIGURE_UNKNOWN)
        return amount_text(unit, after);
    snprintf(result.text, sizeof(result.text), "%s%.22s", growth < 0 ? "" : "+",
             amount_text(unit, growth).text);
    return result;
}

struct phrase growth_phrase(const char *unit, int64_t before, int64_t after)
{
    int64_t growth = figure_subtract(after, before);

    if (growth == FIGURE_UNKNOWN)
        return (struct phrase){""};
    if (before <= 0)
        return phrase(" (%s)", change_text(unit, before, after).text);
    return phrase(" (%s, %+.1f%%)", change_text(unit, before, after).text,
                  100.0 * (double)growth / (double)before);
}

struct size_text counted(int64_t count, const char *one, const char *many)
{
    struct size_text result;

    snprintf(result.text, sizeof(result.text), "%.12s %.10s", count_text(count).text,
             count == 1 ? one : many);
    return result;
}

struct phrase limit_phrase(const struct check_item *item)
{
    const char *section = item->category                           ? "category "
                          : item->program_glob                     ? "program "
                          : strcmp(item->key, LIMIT_PSS_PEAK) == 0 ? "family"
                                                                   : "total";

    return phrase("[%s%s] %s = %s (line %s)", section, item->category ?: item->program_glob ?: "",
                  item->key, item->limit, count_text(item->line).text);
}

static struct phrase marked(const struct check_item *item, bool estimated, int64_t amount)
{
    return phrase("%s%s", estimated && amount != FIGURE_UNKNOWN ? ESTIMATE_MARK : "",
                  amount_text(item->unit, amount).text);
}

struct phrase figure_phrase(const struct check_item *item)
{
    struct phrase text = marked(item, item->estimated, item->actual);

    if (item->baseline != FIGURE_UNKNOWN)
        text = phrase("%s, was %s%s", text.text,
                      marked(item, item->baseline_estimated, item->baseline).text,
                      growth_phrase(item->unit, item->baseline, item->actual).text);
    else if (check_item_is(item, PAIRING_NEW))
        text = phrase("%s, new", text.text);
    if (item->ignored > 0)
        text = phrase("%s, not counting %s ignored", text.text,
                      marked(item, item->estimated, item->ignored).text);
    return text;
}

struct phrase frame_phrase(const struct frame *frame)
{
    if (!frame->file || !frame->line)
        return phrase("%s", frame_text(frame).text);
    return phrase("%s (%s:%u)", frame_text(frame).text, basename(frame->file), frame->line);
}

struct phrase cause_phrase(const struct check_cause *cause)
{
    int64_t growth = figure_subtract(cause->amount, cause->baseline);
    const char *more = growth == FIGURE_UNKNOWN ? "" : " more";
    const char *figure = cause->site_figure ?: "";
    int64_t amount = *more ? growth : cause->amount;
    struct size_text tests = counted((int64_t)cause->test_count, "test", "tests");
    struct size_text text =
        strcmp(cause->unit, "bytes") == 0 ? size_text(amount) : counted(amount, "block", "blocks");

    if (!cause->owner)
        return phrase("is over its limit in %s, and no one line explains that", tests.text);
    if (starts_with(figure, "allocated"))
        return phrase("allocated %s%s, in %s", text.text, more, tests.text);
    if (starts_with(figure, "at_peak"))
        return phrase("held %s%s at the peak, in %s", text.text, more, tests.text);
    if (starts_with(figure, "lost"))
        return phrase("made %s%s that got lost, in %s", text.text, more, tests.text);
    return phrase("left %s%s at exit, in %s", text.text, more, tests.text);
}

struct phrase test_phrase(const struct check_cause *cause, const struct check_test *test)
{
    bool is_same = strcmp(test->key, cause->key) == 0;

    return phrase("%s%s%s", change_text(test->unit, test->baseline, test->amount).text,
                  is_same ? "" : " of ", is_same ? "" : test->key);
}

static bool is_main(const struct frame *frame)
{
    return frame->function && strcmp(frame->function, "main") == 0;
}

struct stack_view cause_stack_view(const struct check_cause *cause)
{
    struct stack_view view = {0};

    /* Equal frames are one, in a report that was read too. */
    for (size_t i = cause->frame_count; i-- > 0;)
        view.owner = cause->frames[i] == cause->owner ? i : view.owner;
    view.first = view.owner - MIN(view.owner, MOST_CALLEES_SHOWN);
    view.end = view.owner;
    while (view.end < cause->frame_count && !is_main(cause->frames[view.end++]))
        continue;
    while (view.end > view.owner + 1 && module_is_runtime(cause->frames[view.end - 1]->module))
        view.end--;
    view.is_cut = view.end > view.owner + 1 + MOST_CALLERS_SHOWN;
    view.end = MIN(view.end, view.owner + 1 + MOST_CALLERS_SHOWN);
    return view;
}

static void add_to_group(struct item_groups *groups, struct table *places, uint64_t key,
                         const struct check_item *item)
{
    size_t place = (size_t)table_get(places, key);

    if (!place) {
        vec_push(groups, (struct item_group){.first = item});
        table_put(places, key, (void *)(place = groups->count));
    }

    struct item_group *group = &groups->items[place - 1];

    if (group->last && check_items_share_process(group->last, item))
        return;
    if (group->process_count < MOST_TESTS_SHOWN)
        group->commands[group->process_count] = item->command ?: item->program;
    group->process_count++;
    group->last = item;
}

struct item_groups limits_of_cause(const struct check_result *check, size_t cause)
{
    struct item_groups groups = {0};
    struct table places = {0};

    for (size_t i = 0; i < check->item_count; i++) {
        if (check->items[i].cause == (int64_t)cause)
            add_to_group(&groups, &places, check->items[i].line, &check->items[i]);
    }
    table_release(&places);
    return groups;
}

struct item_groups reasons_of_doubt(const struct check_result *check)
{
    struct item_groups groups = {0};
    struct table places = {0};

    for (size_t i = 0; i < check->item_count; i++) {
        if (check->items[i].status == CHECK_INCONCLUSIVE)
            add_to_group(&groups, &places, hash_text(0, check->items[i].reason), &check->items[i]);
    }
    table_release(&places);
    return groups;
}

struct phrase hidden_phrase(const struct check_suppression *suppression)
{
    return phrase("%s in %s, in %s", amount_text("bytes", suppression->bytes).text,
                  counted(suppression->count, "block", "blocks").text,
                  counted(suppression->process_count, "process", "processes").text);
}

bool check_has_several(const struct check_result *check)
{
    return check->item_count &&
           !check_items_share_process(&check->items[check->item_count - 1], check->items);
}

struct phrase pairs_phrase(const struct check_result *check)
{
    if (check->paired_count == FIGURE_UNKNOWN ||
        (!check_has_several(check) && check->gone_count <= 0))
        return (struct phrase){""};
    return phrase("%s paired, %s new, %s not run",
                  counted(check->paired_count, "process", "processes").text,
                  count_text(check->new_count).text, count_text(check->gone_count).text);
}

struct phrase outside_phrase(const struct check_result *check)
{
    const struct check_item *most = NULL;

    for (size_t i = 0; i < check->item_count; i++) {
        if (check->items[i].outside_malloc_bytes > (most ? most->outside_malloc_bytes : -1))
            most = &check->items[i];
    }
    if (!most)
        return (struct phrase){""};
    return phrase("Outside malloc, %s (pid %s) grew by %s%s", most->program,
                  count_text(most->pid).text, size_text(most->outside_malloc_bytes).text,
                  check_has_several(check) ? ", and no other process by more" : "");
}

struct phrase status_phrase(const struct check_result *check)
{
    size_t counts[CHECK_STATUSES] = {0};

    for (size_t i = 0; i < check->item_count; i++)
        counts[check->items[i].status]++;
    return phrase("%s (%zu exceeded, %zu not judged, %zu met)",
                  capitals_text(check_statuses[check->status].name, SIZE_MAX).text,
                  counts[CHECK_FAIL], counts[CHECK_INCONCLUSIVE], counts[CHECK_PASS]);
}
