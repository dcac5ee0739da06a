#include "nmtbpf/analysis/trigger.h"

#include "nmtbpf/base/pacer.h"
#include "nmtbpf/base/text.h"
#include "nmtbpf/model/headroom.h"

#include <ctype.h>
#include <math.h>

#define EXAMPLES "'resident>2GiB', 'room<10%%' or 'growth>5MiB/s'"
#define WHOLE_PPM (100LL * PPM_PER_PERCENT)
#define FIGURES (TRIGGER_ROOM_SHARE + 1)

#define GROWTH_WINDOW_MS 3000
/* A condition has cleared once its figure is back by this part, or has been back for this long. */
#define CLEARED_PART 10
#define CLEARED_MS 60000
#define SAVINGS_NS 2000000000LL
/* Between two snapshots for one condition, while the budget is overdrawn. */
#define OVERDRAWN_SPACING_MS 60000

static const struct {
    const char *name, *example;
    char comparison;
} figures[FIGURES] = {
    [TRIGGER_RESIDENT] = {"resident", "2GiB", '>'},
    [TRIGGER_GROWTH] = {"growth", "5MiB/s", '>'},
    [TRIGGER_ROOM] = {"room", "200MiB", '<'},
    [TRIGGER_ROOM_SHARE] = {"room", "10%", '<'},
};

static bool parse_amount(char *text, struct trigger *trigger)
{
    char *end = text + strspn(text, "0123456789."), *slash = strchr(text, '/');
    int64_t period_ms = 1000;

    if (trigger->figure == TRIGGER_ROOM && strcmp(end, "%") == 0) {
        double percent = strtod(text, &end);

        trigger->figure = TRIGGER_ROOM_SHARE;
        trigger->amount = percent < 100 ? llround(percent * PPM_PER_PERCENT) : 0;
        return *end == '%';
    }
    if (!slash != (trigger->figure != TRIGGER_GROWTH))
        return false;
    if (slash) {
        *slash++ = '\0';
        period_ms = !strcmp(slash, "s") ? 1000 : !strcmp(slash, "min") ? 60000 : 0;
    }
    /* "resident>2" was hardly meant as bytes. */
    if (!*end || !period_ms || !parse_size(text, &trigger->amount))
        return false;
    trigger->amount /= period_ms / 1000;
    return true;
}

int trigger_list_add(struct trigger_list *list, const char *condition, struct error *err)
{
    struct trigger trigger = {0};
    size_t length = 0;

    for (const char *at = condition; *at; at++) {
        if (length + 1 == sizeof(trigger.text))
            return fail(err, -EINVAL,
                        "--trigger takes one condition, such as " EXAMPLES "; repeat it for more");
        if (!isspace((unsigned char)*at))
            trigger.text[length++] = *at;
    }

    size_t name_length = strcspn(trigger.text, "<>=");
    const char *rest = trigger.text + name_length;

    while (trigger.figure < FIGURES &&
           (strlen(figures[trigger.figure].name) != name_length ||
            strncmp(trigger.text, figures[trigger.figure].name, name_length) != 0))
        trigger.figure++;
    if (trigger.figure == FIGURES)
        return fail(err, -EINVAL, "--trigger takes a condition such as " EXAMPLES ", not '%s'",
                    condition);

    const char *name = figures[trigger.figure].name, *example = figures[trigger.figure].example;
    char comparison = figures[trigger.figure].comparison;
    AUTO_FREE char *amount = mem_strdup(rest + !!*rest);

    if (!*rest)
        return fail(err, -EINVAL,
                    "--trigger was given only '%s': without quotes, the shell takes what follows "
                    "%c for a file; write --trigger '%s%c%s'",
                    name, comparison, name, comparison, example);
    if (*rest != comparison || !parse_amount(amount, &trigger) || trigger.amount <= 0)
        return fail(err, -EINVAL,
                    "--trigger takes %s%c and an amount above 0 with its unit, such "
                    "as '%s%c%s'%s, not '%s'",
                    name, comparison, name, comparison, example,
                    comparison == '<' ? " or 'room<10%'" : "", condition);
    if (list->count == MOST_TRIGGERS)
        return fail(err, -E2BIG, "more than %d of --trigger; give fewer", MOST_TRIGGERS);
    list->items[list->count++] = trigger;
    return 0;
}

static bool is_of_bytes(const struct headroom *headroom)
{
    return strcmp(headroom->unit, "bytes") == 0;
}

const struct trigger *trigger_without_limit(const struct trigger_list *list,
                                            const struct report *report)
{
    for (size_t i = 0; i < report->headroom_count; i++) {
        if (is_of_bytes(&report->headroom[i]))
            return NULL;
    }
    /* With no limit at all, not even that on mappings, none has been read yet. */
    for (size_t i = 0; report->headroom_count && i < list->count; i++) {
        if (list->items[i].figure >= TRIGGER_ROOM)
            return &list->items[i];
    }
    return NULL;
}

struct size_sample {
    int64_t at_ms, bytes;
};

struct trigger_watch {
    struct trigger_list list;
    bool is_family;
    struct pacer pacer;
    VEC(struct size_sample) samples; /* the first is the latest that is a window old, if any is */
    struct {
        bool is_spent;
        int64_t met_ms, quiet_until_ms;
    } states[MOST_TRIGGERS];
};

struct trigger_watch *trigger_watch_create(const struct trigger_list *list, int64_t pace,
                                           bool is_family)
{
    struct trigger_watch *watch = mem_alloc(1, sizeof(*watch));

    watch->list = *list;
    watch->is_family = is_family;
    watch->pacer = (struct pacer){
        .one_part_in = pace, .max_savings_ns = SAVINGS_NS, .paid_until_ns = INT64_MIN};
    return watch;
}

void trigger_watch_destroy(struct trigger_watch *watch)
{
    if (watch)
        vec_free(&watch->samples);
    free(watch);
}

/* A young run is taken to have lain level before its first sample. */
static int64_t add_sample(struct trigger_watch *watch, struct size_sample sample)
{
    size_t old = 0;

    if (!watch->samples.count || sample.at_ms > vec_last(&watch->samples)->at_ms)
        vec_push(&watch->samples, sample);

    struct size_sample *first = watch->samples.items, last = *vec_last(&watch->samples);

    while (old + 1 < watch->samples.count && last.at_ms - first[old + 1].at_ms >= GROWTH_WINDOW_MS)
        old++;
    watch->samples.count -= old;
    memmove(first, first + old, watch->samples.count * sizeof(*first));
    return (last.bytes - first->bytes) * 1000 / MAX(last.at_ms - first->at_ms, GROWTH_WINDOW_MS);
}

/* False if no process has been scanned. */
static bool measure(struct trigger_watch *watch, const struct watched_process *living, size_t count,
                    int64_t values[FIGURES])
{
    struct size_sample size = {.at_ms = INT64_MIN};

    values[TRIGGER_RESIDENT] = 0;
    values[TRIGGER_ROOM] = values[TRIGGER_ROOM_SHARE] = INT64_MAX;
    array_for_each (each, living, count) {
        const struct report *process = each->figures;
        const struct usage *total = &process->total;
        int64_t bytes =
            watch->is_family && total->pss_bytes >= 0 ? total->pss_bytes : total->resident_bytes;

        if (bytes < 0)
            continue;
        values[TRIGGER_RESIDENT] += bytes;
        size.bytes += bytes + MAX(total->swap_bytes, 0);
        size.at_ms = MAX(size.at_ms, each->scanned_ms);
        for (size_t i = 0; i < process->headroom_count; i++) {
            const struct headroom *limit = &process->headroom[i];

            values[TRIGGER_ROOM_SHARE] =
                MIN(values[TRIGGER_ROOM_SHARE], MAX(WHOLE_PPM - headroom_used_ppm(limit), 0));
            if (is_of_bytes(limit))
                values[TRIGGER_ROOM] = MIN(values[TRIGGER_ROOM], limit->room);
        }
    }
    if (size.at_ms != INT64_MIN)
        values[TRIGGER_GROWTH] = add_sample(watch, size);
    return size.at_ms != INT64_MIN;
}

static void add_condition(struct firing *firing, const struct trigger *trigger, int64_t value)
{
    size_t used = strlen(firing->conditions);
    const char *comma = used ? ", " : "";
    struct size_text amount = size_text(value);

    if (trigger->figure == TRIGGER_ROOM_SHARE)
        snprintf(amount.text, sizeof(amount.text), "%.1f%%", (double)value / PPM_PER_PERCENT);
    snprintf(firing->conditions + used, sizeof(firing->conditions) - used, "%s%s", comma,
             trigger->text);
    used = strlen(firing->figures);
    snprintf(firing->figures + used, sizeof(firing->figures) - used, "%s%s is %s%s", comma,
             figures[trigger->figure].name, amount.text,
             trigger->figure == TRIGGER_GROWTH ? "/s" : "");
}

bool trigger_watch_observe(struct trigger_watch *watch, const struct watched_process *living,
                           size_t count, int64_t now_ms, struct firing *out)
{
    int64_t values[FIGURES];

    *out = (struct firing){.is_affordable = pacer_is_due(&watch->pacer, now_ms * 1000000)};
    if (!measure(watch, living, count, values))
        return false;
    for (size_t i = 0; i < watch->list.count; i++) {
        const struct trigger *trigger = &watch->list.items[i];
        __auto_type state = &watch->states[i];
        int64_t value = values[trigger->figure];
        int64_t excess =
            trigger->figure >= TRIGGER_ROOM ? trigger->amount - value : value - trigger->amount;

        if (excess <= 0) {
            state->is_spent &=
                -excess < trigger->amount / CLEARED_PART && now_ms - state->met_ms < CLEARED_MS;
            continue;
        }
        state->met_ms = now_ms;
        if (state->is_spent || (!out->is_affordable && now_ms < state->quiet_until_ms))
            continue;
        state->is_spent = true;
        state->quiet_until_ms = now_ms + OVERDRAWN_SPACING_MS;
        add_condition(out, trigger, value);
    }
    return *out->conditions;
}

void trigger_watch_charge(struct trigger_watch *watch, int64_t now_ms, int64_t cost_ns)
{
    pacer_charge(&watch->pacer, now_ms * 1000000, cost_ns);
}
