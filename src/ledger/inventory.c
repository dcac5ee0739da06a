#include "inventory_part.h"

#include "nmtbpf/base/pacer.h"

#define PAGES_PER_READ 2048

static const struct inventory_part *const parts[] = {&files_part, &outside_part, &threads_part,
                                                     &huge_pages_part};

struct inventory {
    struct pacer pacers[ARRAY_SIZE(parts)];
    struct report *found[ARRAY_SIZE(parts)];
};

struct inventory *inventory_create(void)
{
    struct inventory *inventory = mem_alloc(1, sizeof(*inventory));

    for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
        inventory->pacers[i].one_part_in = parts[i]->one_part_in;
    return inventory;
}

void inventory_destroy(struct inventory *inventory)
{
    for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
        report_release(inventory->found[i]);
    free(inventory);
}

void inventory_refresh(struct inventory *inventory, const struct inventory_input *input, bool fresh)
{
    struct report *found[ARRAY_SIZE(parts)] = {0};
    struct target_status status;

    for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
        int64_t cpu_before = thread_cpu_ns();

        if (!fresh && !pacer_is_due(&inventory->pacers[i], now_ns()))
            continue;
        found[i] = report_create();
        parts[i]->measure(input, found[i]);
        if (!fresh)
            pacer_charge(&inventory->pacers[i], now_ns(), thread_cpu_ns() - cpu_before);
    }

    /* A process that has died meanwhile has seemed to hold nothing. */
    bool is_alive = target_read_status(input->target, &status) == 0 && status.resident_bytes;

    for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
        bool replaces = found[i] && is_alive;

        report_release(replaces ? inventory->found[i] : found[i]);
        if (replaces)
            inventory->found[i] = found[i];
    }
}

void inventory_report(const struct inventory *inventory, struct report *report)
{
    for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
        const struct report *found = inventory->found[i];

        if (!found)
            continue;
        if (parts[i]->copy)
            parts[i]->copy(found, report);
        report_add_remarks(report, found);
        vec_for_each (finding, &found->findings) {
            vec_push(&report->findings, *finding);
            vec_last(&report->findings)->text = arena_strdup(&report->arena, finding->text);
        }
    }
}

static int compare_with_mapping(const void *key, const void *element)
{
    uint64_t address = *(const uint64_t *)key;
    const struct mapping *mapping = element;

    return address < mapping->start ? -1 : address >= mapping->end;
}

const struct mapping *inventory_mapping_at(const struct inventory_input *input, uint64_t address)
{
    const struct mapping_list *list = input->mappings;

    return list->mappings.count ? bsearch(&address, list->mappings.items, list->mappings.count,
                                          sizeof(struct mapping), compare_with_mapping)
                                : NULL;
}

int64_t inventory_resident_in(const struct inventory_input *input, const struct vma *vma,
                              uint64_t start, uint64_t end)
{
    uint64_t page = page_size(), at = MAX(start, vma->start), resident = 0;
    uint8_t states[PAGES_PER_READ];

    if (start <= vma->start && end >= vma->end)
        return (int64_t)vma->resident;
    end = MIN(end, vma->end);
    while (resident < vma->resident &&
           (at = target_next_present(input->target, at, end, NULL)) < end) {
        size_t count = MIN((end - at - 1) / page + 1, PAGES_PER_READ);

        if (target_page_states(input->target, at, count, states))
            break;
        for (size_t i = 0; i < count; i++, at += page)
            resident += states[i] == PAGE_RESIDENT ? page : 0;
    }
    return (int64_t)MIN(resident, vma->resident);
}
