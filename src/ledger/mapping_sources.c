#include "mapping_sources.h"

/* Sixteen times the default of vm.max_map_count. */
#define MAX_CUTS (1 << 20)
/* A site with fewer than one in this of the mappings is no cause of their number. */
#define LEAST_SHARE 10

void mapping_cuts_add(struct mapping_cuts *cuts, const struct event *split)
{
    if (!split->site || cuts->latest.count >= MAX_CUTS)
        return;
    table_put(&cuts->latest, split->address, (void *)split->site);
    table_put(&cuts->latest, align_up(split->address + split->length, page_size()),
              (void *)split->site);
}

void mapping_cuts_release(struct mapping_cuts *cuts)
{
    table_release(&cuts->latest);
    table_release(&cuts->older);
    *cuts = (struct mapping_cuts){0};
}

struct tally {
    struct table sources;
    struct arena arena;
    struct mapping_source largest;
};

static void count(struct tally *tally, uint64_t key, struct mapping_source first)
{
    struct mapping_source *source = table_get(&tally->sources, key);

    if (!source)
        table_put(&tally->sources, key, source = arena_copy(&tally->arena, &first, sizeof(first)));
    if (++source->count > tally->largest.count)
        tally->largest = *source;
}

static struct mapping_source close_tally(struct tally *tally)
{
    table_release(&tally->sources);
    arena_release(&tally->arena);
    return tally->largest;
}

struct mapping_source mapping_source_find(struct mapping_cuts *cuts, const struct vma_list *vmas,
                                          const struct mapping_list *mappings,
                                          const struct categories *categories)
{
    struct tally by_site = {0}, by_category = {0};
    struct mapping_cuts kept = {0};
    size_t next = 0;

    vec_for_each (vma, &vmas->vmas) {
        void *cutter =
            table_remove(&cuts->latest, vma->start) ?: table_get(&cuts->older, vma->start);

        while (next < mappings->mappings.count && mappings->mappings.items[next].end <= vma->start)
            next++;
        if (next == mappings->mappings.count)
            break;

        const struct mapping *owner = &mappings->mappings.items[next];
        /* The edges of what one call has mapped are that call's, whoever has cut there too. */
        bool is_own_edge = owner->site && owner->start == vma->start &&
                           (!next || owner[-1].made_ns != owner->made_ns);
        bool by_splitting = cutter && !is_own_edge;
        uint64_t site = by_splitting ? (uint64_t)cutter : owner->site;
        const char *category = categories_name(categories, owner->category);

        if (cutter)
            table_put(&kept.latest, vma->start, cutter);
        if (site)
            count(&by_site, site,
                  (struct mapping_source){site, category, .by_splitting = by_splitting});
        count(&by_category, owner->category, (struct mapping_source){.category = category});
    }
    kept.older = cuts->latest;
    table_release(&cuts->older);
    *cuts = kept;

    struct mapping_source site = close_tally(&by_site), category = close_tally(&by_category);

    return (size_t)site.count > vmas->vmas.count / LEAST_SHARE ? site : category;
}
