#include "limit_index.h"

#include <fnmatch.h>

/* [total] is the widest of all; then come globs, by their count of plain characters; then names. */
static size_t narrowness(const struct limit *limit)
{
    size_t plain = 1;

    if (!limit->program)
        return 0;
    if (!strpbrk(limit->program, "*?["))
        return SIZE_MAX;
    for (const char *at = limit->program; *at; at++) {
        plain += *at != '*' && *at != '?';
        if (*at == '[')
            at = strchr(at, ']') ?: at;
    }
    return plain;
}

/* Of the limits on one figure, the narrowest holds; of equals, the last. */
static void add_limit(struct limit_list *list, const struct limit *limit)
{
    for (size_t i = 0; !limit->category && i < list->count; i++) {
        const struct limit *rival = list->items[i];

        if (rival->category || rival->key != limit->key)
            continue;
        if (narrowness(rival) > narrowness(limit))
            return;
        memmove(&list->items[i], &list->items[i + 1], (--list->count - i) * sizeof(*list->items));
        break;
    }
    vec_push(list, limit);
}

const struct limit_list *limit_index_find(struct limit_index *index, const struct report *process)
{
    const char *program = process->target.program;
    struct limit_list *list = table_get(&index->by_program, hash_text(0, program));

    if (list)
        return list;

    bool is_selected = config_selects(index->config, process);

    table_put(&index->by_program, hash_text(0, program), list = mem_alloc(1, sizeof(*list)));
    vec_for_each (limit, &index->config->limits) {
        if (limit->key != &family_limit_key &&
            (limit->program ? fnmatch(limit->program, program, 0) == 0 : is_selected))
            add_limit(list, limit);
    }
    return list;
}

void limit_index_release(struct limit_index *index)
{
    table_for_each (slot, &index->by_program) {
        vec_free((struct limit_list *)slot->value);
        free(slot->value);
    }
    table_release(&index->by_program);
}
