#include "exposition.h"

#include "nmtbpf/base/text.h"

#include "nmtbpf/model/figure.h"

#include <inttypes.h>

#define LONGEST_VALUE 200

struct label_text {
    char *items;
    size_t count, capacity;
};

static void put_text(struct label_text *text, const char *more)
{
    for (; *more; more++)
        vec_push(text, *more);
}

/* A report's strings are clean, so they hold no line feed. */
static void put_label(struct label_text *text, struct label label)
{
    if (!label.value)
        return;

    size_t length = text_fitting_length(label.value, LONGEST_VALUE);

    put_text(text, text->count ? "," : "");
    put_text(text, label.name);
    put_text(text, "=\"");
    for (size_t i = 0; i < length; i++) {
        if (label.value[i] == '"' || label.value[i] == '\\')
            vec_push(text, '\\');
        vec_push(text, label.value[i]);
    }
    put_text(text, label.value[length] ? "...\"" : "\"");
}

void exposition_add(struct exposition *exposition, const struct metric *metric, int64_t value,
                    struct labels labels)
{
    struct label_text text = {0};

    if (value == FIGURE_UNKNOWN)
        return;
    for (size_t i = 0; i < ARRAY_SIZE(exposition->subject); i++)
        put_label(&text, exposition->subject[i]);
    for (size_t i = 0; i < MAX_LABELS && labels.items[i].name; i++)
        put_label(&text, labels.items[i]);
    vec_push(&text, '\0');

    uint64_t key = hash_text(hash_text(0, metric->name), text.items);
    size_t place = (size_t)table_get(&exposition->index, key);

    if (place) {
        struct sample *sample = &exposition->samples.items[place - 1];

        sample->value = figure_add(sample->value, value);
    } else {
        vec_push(&exposition->samples,
                 (struct sample){metric, arena_strdup(&exposition->arena, text.items), value});
        table_put(&exposition->index, key, (void *)exposition->samples.count);
    }
    vec_free(&text);
}

static int by_metric_and_labels(const void *left, const void *right)
{
    const struct sample *a = left, *b = right;
    int order = COMPARE(a->metric, b->metric);

    return order ? order : strcmp(a->labels, b->labels);
}

static void write_heading(FILE *out, const struct metric *metric)
{
    const char *ending = strrchr(metric->name, '_');

    fprintf(out, "# HELP nmtbpf_%s %s\n# TYPE nmtbpf_%s %s\n", metric->name, metric->help,
            metric->name, ending && strcmp(ending, "_total") == 0 ? "counter" : "gauge");
}

void exposition_write(struct exposition *exposition, FILE *out)
{
    const struct metric *last = NULL;

    vec_sort(&exposition->samples, by_metric_and_labels);
    vec_for_each (sample, &exposition->samples) {
        if (sample->value == FIGURE_UNKNOWN)
            continue;
        if (!last || sample->metric != last)
            write_heading(out, sample->metric);
        last = sample->metric;
        fprintf(out, *sample->labels ? "nmtbpf_%s{%s} " : "nmtbpf_%s%s ", last->name,
                sample->labels);
        if (last->divisor)
            fprintf(out, "%.15g\n", (double)sample->value / (double)last->divisor);
        else
            fprintf(out, "%" PRId64 "\n", sample->value);
    }
}

void exposition_release(struct exposition *exposition)
{
    vec_free(&exposition->samples);
    table_release(&exposition->index);
    arena_release(&exposition->arena);
}
