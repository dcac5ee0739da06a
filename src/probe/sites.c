/* Reading and clearing the kernel's tables of sites. */
#include "internal.h"

size_t probes_site_numbers(const struct tracked_process *process)
{
    uint64_t numbers = process->state->site_numbers;

    return MIN(numbers, MAX_SITE_NUMBERS);
}

int probes_for_each_site(struct probes *probes, const struct tracked_process *process,
                         site_visitor visit, void *context)
{
    int map = bpf_map__fd(probes->bpf->maps.site_pages);
    size_t numbers = probes_site_numbers(process);
    struct site_page page;

    for (size_t first = 0; first < numbers; first += SITES_PER_PAGE) {
        uint64_t key = SITE_ID(process->epoch, first);
        int rc = bpf_map_lookup_elem(map, &key, &page);

        /* A number is taken before its page is made. */
        if (rc && rc != -ENOENT)
            return rc;
        for (size_t slot = 0; !rc && slot < SITES_PER_PAGE; slot++) {
            if (page.sites[slot].epoch)
                visit(context, key + slot, &page.sites[slot]);
        }
    }
    return 0;
}

/* Whether it was there. */
static bool delete_entry(const struct bpf_map *hash, const struct bpf_map *trie, uint64_t id)
{
    return !bpf_map_delete_elem(bpf_map__fd(hash), &TABLE_KEY(0, id)) ||
           !bpf_map_delete_elem(bpf_map__fd(trie), &TABLE_KEY(0, id));
}

size_t probes_take_stack(struct probes *probes, uint64_t site, uint64_t frames[MAX_FRAMES])
{
    struct table_key key = TABLE_KEY(0, site);
    size_t count = 0;

    if (!take_entry(bpf_map__fd(probes->bpf->maps.stacks), &key, frames) &&
        !take_entry(bpf_map__fd(probes->bpf->maps.stacks_spill), &key, frames))
        return 0;
    while (count < probes->options.depth && frames[count])
        count++;
    return count;
}

static void delete_site(void *context, uint64_t id, const struct site_counters *site)
{
    struct probes_bpf *bpf = context;

    delete_entry(bpf->maps.stacks, bpf->maps.stacks_spill, id);
    if (delete_entry(bpf->maps.site_ids, bpf->maps.site_ids_spill, site->hash))
        __atomic_fetch_sub(&bpf->bss->site_count, 1, __ATOMIC_RELAXED);
}

void sites_forget_process(struct probes *probes, const struct tracked_process *process)
{
    probes_for_each_site(probes, process, delete_site, probes->bpf);
    for (size_t first = 0; first < probes_site_numbers(process); first += SITES_PER_PAGE) {
        uint64_t key = SITE_ID(process->epoch, first);

        bpf_map_delete_elem(bpf_map__fd(probes->bpf->maps.site_pages), &key);
    }
}
