#include "nmtbpf/ledger/mapping_table.h"

#include <libiberty/splay-tree.h>
#include <sys/mman.h>

#define PROT_ANY (PROT_READ | PROT_WRITE | PROT_EXEC)

struct range {
    uint64_t start, end;
};

struct range_list {
    VEC(struct range) ranges;
};

struct mapping_table {
    splay_tree tree; /* from start to struct mapping; they never overlap */
    struct categories *categories;
    struct mapping_summary summary;
    struct range_list changed; /* by events, while any scan is under way */
    size_t scans;
    struct claim_list standing;
    int64_t last_call_ns;
};

static int compare_addresses(splay_tree_key a, splay_tree_key b)
{
    return COMPARE(a, b);
}

static void free_mapping(splay_tree_value mapping)
{
    free((void *)mapping);
}

struct mapping_table *mapping_table_create(struct categories *categories)
{
    struct mapping_table *table = mem_alloc(1, sizeof(*table));

    table->tree = splay_tree_new(compare_addresses, NULL, free_mapping);
    table->categories = categories;
    return table;
}

void mapping_table_destroy(struct mapping_table *table)
{
    if (!table)
        return;
    splay_tree_delete(table->tree);
    vec_free(&table->changed.ranges);
    vec_free(&table->standing.claims);
    free(table);
}

const struct mapping_summary *mapping_table_summary(const struct mapping_table *table)
{
    return &table->summary;
}

static void add_to(struct mapping_totals *totals, int64_t bytes, int prot)
{
    totals->reserved += bytes;
    totals->committed += prot ? bytes : 0;
}

static void count(struct mapping_table *table, const struct mapping *mapping, int sign)
{
    int64_t bytes = sign * (int64_t)(mapping->end - mapping->start);

    add_to(&table->summary.all, bytes, mapping->prot);
    add_to(&table->summary.categories[mapping->category], bytes, mapping->prot);
    if (mapping->category != CATEGORY_ID_ALLOCATOR)
        add_to(&table->summary.outside_allocator, bytes, mapping->prot);
}

static void raise_peak(struct mapping_totals *totals, int64_t at_ns)
{
    if (totals->reserved > totals->peak_reserved) {
        totals->peak_reserved = totals->reserved;
        totals->peak_reserved_ns = at_ns;
    }
    if (totals->committed > totals->peak_committed) {
        totals->peak_committed = totals->committed;
        totals->peak_committed_ns = at_ns;
    }
}

static void raise_peaks(struct mapping_table *table, uint16_t category)
{
    raise_peak(&table->summary.all, table->last_call_ns);
    raise_peak(&table->summary.outside_allocator, table->last_call_ns);
    raise_peak(&table->summary.categories[category], table->last_call_ns);
}

static struct mapping *mapping_of(splay_tree_node node)
{
    return node ? (struct mapping *)node->value : NULL;
}

static void link_in(struct mapping_table *table, struct mapping mapping)
{
    struct mapping *copy = mem_alloc(1, sizeof(*copy));

    *copy = mapping;
    splay_tree_insert(table->tree, mapping.start, (splay_tree_value)copy);
}

/* The mapping that holds `address`, or else the next one. */
static struct mapping *first_from(struct mapping_table *table, uint64_t address)
{
    struct mapping *below = mapping_of(splay_tree_predecessor(table->tree, address + 1));

    return below && below->end > address ? below
                                         : mapping_of(splay_tree_successor(table->tree, address));
}

/* Cuts the mapping in two, and returns the upper part. */
static struct mapping *split(struct mapping_table *table, struct mapping *mapping, uint64_t at)
{
    struct mapping upper = *mapping;

    upper.start = mapping->end = at;
    link_in(table, upper);
    return first_from(table, at);
}

/* The first mapping within [start, end), cut to fit; or NULL. */
static struct mapping *first_within(struct mapping_table *table, uint64_t start, uint64_t end)
{
    struct mapping *mapping = start < end ? first_from(table, start) : NULL;

    if (!mapping || mapping->start >= end)
        return NULL;
    if (mapping->start < start)
        mapping = split(table, mapping, start);
    if (mapping->end > end)
        split(table, mapping, end);
    return mapping;
}

/* Spares what was made after `before_ns`. The kernel frees a range before the call returns, so
 * another thread's mmap of that range can be reported first. */
static void erase(struct mapping_table *table, uint64_t start, uint64_t end, int64_t before_ns)
{
    for (struct mapping *mapping; (mapping = first_within(table, start, end));) {
        start = mapping->end;
        if (mapping->made_ns <= before_ns) {
            count(table, mapping, -1);
            splay_tree_remove(table->tree, mapping->start);
        }
    }
}

static void insert(struct mapping_table *table, struct mapping mapping)
{
    if (mapping.start >= mapping.end)
        return;
    erase(table, mapping.start, mapping.end, INT64_MAX);
    link_in(table, mapping);
    count(table, &mapping, 1);
}

static void change(struct mapping_table *table, struct mapping *mapping, uint16_t category,
                   int prot)
{
    count(table, mapping, -1);
    mapping->category = category;
    mapping->prot = prot;
    count(table, mapping, 1);
}

/* A runtime maps its heap before its tables tell where that is. Such a mapping never was its
 * module's, so it also leaves the peaks that it was part of. */
static void reassign(struct mapping_table *table, struct mapping *mapping, uint16_t category)
{
    struct mapping_totals *old = &table->summary.categories[mapping->category];
    int64_t bytes = (int64_t)(mapping->end - mapping->start);

    if (mapping->category == category)
        return;
    change(table, mapping, category, mapping->prot);
    if (!mapping->made_ns)
        return;
    if (old->peak_reserved_ns >= mapping->made_ns)
        old->peak_reserved = MAX(old->peak_reserved - bytes, old->reserved);
    if (old->peak_committed_ns >= mapping->made_ns && mapping->prot)
        old->peak_committed = MAX(old->peak_committed - bytes, old->committed);
    old->peak_committed = MIN(old->peak_committed, old->peak_reserved);
}

static enum claim_reach reach_needed(const struct mapping_table *table, uint16_t category)
{
    if (category == CATEGORY_ID_UNKNOWN)
        return CLAIM_UNOWNED;
    if (categories_is_added(table->categories, category))
        return CLAIM_ANONYMOUS;
    return categories_is_rule(table->categories, category) ? CLAIM_ALL : CLAIM_ANY_KIND;
}

/* To the part of it that lies in `within`. `category` is the id of its own. */
static void apply_claim(struct mapping_table *table, const struct claim *claim, uint16_t category,
                        struct range within)
{
    uint64_t at = MAX(within.start, claim->start), end = MIN(within.end, claim->end);

    for (struct mapping *mapping; category && (mapping = first_within(table, at, end));
         at = mapping->end) {
        if (mapping->made_ns <= claim->as_of_ns &&
            claim->reach >= reach_needed(table, mapping->category))
            reassign(table, mapping, category);
    }
}

static void add_made(struct mapping_table *table, struct mapping mapping)
{
    uint64_t at = mapping.start;

    mapping.maker = mapping.category;
    insert(table, mapping);
    table->summary.categories[mapping.category].used = true;
    vec_for_each (claim, &table->standing.claims) {
        if (claim->start < mapping.end && claim->end > mapping.start)
            apply_claim(table, claim, categories_id(table->categories, claim->category),
                        (struct range){mapping.start, mapping.end});
    }
    for (const struct mapping *part; (part = first_within(table, at, mapping.end)); at = part->end)
        raise_peaks(table, part->category);
}

static void protect(struct mapping_table *table, uint64_t start, uint64_t end, int prot)
{
    for (struct mapping *mapping; (mapping = first_within(table, start, end));
         start = mapping->end) {
        change(table, mapping, mapping->category, prot);
        raise_peaks(table, mapping->category);
    }
}

static void note_change(struct mapping_table *table, uint64_t start, uint64_t length)
{
    if (table->scans && length)
        vec_push(&table->changed.ranges, (struct range){start, start + length});
}

static bool is_kind_of_memory(uint16_t category)
{
    return category > CATEGORY_ID_ALLOCATOR && category < CATEGORY_ID_FIRST_RULE;
}

/* Like realloc, mremap gives the whole range to its caller. A file's mapping stays a file's. */
static void remap(struct mapping_table *table, const struct event *event, struct mapping moved)
{
    const struct mapping *old = first_from(table, event->old_address);

    moved.prot = PROT_READ | PROT_WRITE;
    if (old && old->start <= event->old_address && old->made_ns <= (int64_t)event->began_ns) {
        moved.prot = old->prot;
        if (is_kind_of_memory(old->category)) {
            moved.category = old->category;
            moved.site = old->site;
        }
    }
    if (!(event->flags & EVENT_KEEP_OLD))
        erase(table, event->old_address, event->old_address + event->old_length,
              (int64_t)event->began_ns);
    add_made(table, moved);
}

void mapping_table_apply(struct mapping_table *table, const struct event *event)
{
    struct mapping mapping = {
        .start = event->address,
        .end = event->address + event->length,
        .site = event->site,
        .made_ns = (int64_t)event->ended_ns,
        .category = event->category % CATEGORY_ID_LIMIT,
        .prot = event->value & PROT_ANY,
    };

    /* Calls are not reported quite in order, so this never goes back. */
    table->last_call_ns = MAX(table->last_call_ns + 1, mapping.made_ns);
    note_change(table, event->address, event->length);
    note_change(table, event->old_address, event->old_length);
    if (event->kind == EVENT_MAP) {
        add_made(table, mapping);
    } else if (event->kind == EVENT_UNMAP) {
        erase(table, mapping.start, mapping.end, (int64_t)event->began_ns);
    } else if (event->kind == EVENT_PROTECT) {
        protect(table, mapping.start, mapping.end, mapping.prot);
    } else {
        remap(table, event, mapping);
    }
}

/* The category of memory whose maker is not known. */
static uint16_t category_of_vma(const struct vma *vma)
{
    static const char *const shared_memory[] = {"/dev/shm/", "/dev/zero", "/memfd:", "/SYSV",
                                                "[anon_shmem"};

    for (size_t i = 0; vma->shared && i < ARRAY_SIZE(shared_memory); i++) {
        if (starts_with(vma->path, shared_memory[i]))
            return CATEGORY_ID_SHARED_MEMORY;
    }
    if (vma->inode && strcmp(vma->path, "/dev/zero") != 0 &&
        !starts_with(vma->path, "/anon_hugepage"))
        return CATEGORY_ID_MAPPED_FILES;
    if (strcmp(vma->path, "[heap]") == 0)
        return CATEGORY_ID_ALLOCATOR;
    if (strcmp(vma->path, "[stack]") == 0)
        return CATEGORY_ID_THREAD;
    if (starts_with(vma->path, "[vdso]") || starts_with(vma->path, "[vvar") ||
        starts_with(vma->path, "[uprobes"))
        return CATEGORY_ID_PROGRAM_IMAGES;
    return CATEGORY_ID_UNKNOWN;
}

/* Makes [start, end) agree with `vma`, or empty if that is NULL. */
static void settle(struct mapping_table *table, uint64_t start, uint64_t end, const struct vma *vma)
{
    if (!vma) {
        erase(table, start, end, INT64_MAX);
        return;
    }

    struct mapping unseen = {start, .category = category_of_vma(vma), .prot = vma->prot};

    for (struct mapping *mapping; (mapping = first_within(table, start, end));) {
        start = mapping->end;
        if (mapping->made_ns) {
            change(table, mapping, mapping->category, vma->prot);
            unseen.end = mapping->start;
            insert(table, unseen);
            unseen.start = start;
        }
    }
    unseen.end = end;
    insert(table, unseen);
}

/* The same, around the changed ranges, which are sorted. `next` is the first that may matter. */
static void settle_unchanged(struct mapping_table *table, struct range whole, const struct vma *vma,
                             const struct range_list *changed, size_t *next)
{
    while (whole.start < whole.end) {
        const struct range *skip =
            *next < changed->ranges.count ? &changed->ranges.items[*next] : NULL;

        if (!skip || skip->start >= whole.end) {
            settle(table, whole.start, whole.end, vma);
            return;
        }
        if (skip->start > whole.start)
            settle(table, whole.start, skip->start, vma);
        whole.start = MAX(whole.start, skip->end);
        if (skip->end <= whole.end)
            ++*next;
    }
}

static int by_start(const void *left, const void *right)
{
    return COMPARE(((const struct range *)left)->start, ((const struct range *)right)->start);
}

static void settle_all(struct mapping_table *table, const struct vma_list *vmas)
{
    struct range_list *changed = &table->changed;
    uint64_t done = 0;
    size_t next = 0;

    vec_sort(&changed->ranges, by_start);
    vec_for_each (vma, &vmas->vmas) {
        settle_unchanged(table, (struct range){done, vma->start}, NULL, changed, &next);
        settle_unchanged(table, (struct range){vma->start, vma->end}, vma, changed, &next);
        done = vma->end;
    }
    settle_unchanged(table, (struct range){done, UINT64_MAX}, NULL, changed, &next);
}

static void apply_claims(struct mapping_table *table, const struct claim_list *list)
{
    uint16_t category = CATEGORY_ID_NONE;

    table->standing.claims.count = 0;
    vec_for_each (claim, &list->claims) {
        /* They come in long runs of one category. */
        if (claim == list->claims.items || claim->category != claim[-1].category)
            category = categories_id(table->categories, claim->category);
        apply_claim(table, claim, category, (struct range){0, UINT64_MAX});
        if (category && claim->as_of_ns == CLAIM_STANDING) {
            vec_push(&table->standing.claims, *claim);
            vec_last(&table->standing.claims)->category =
                categories_name(table->categories, category);
        }
    }
}

void mapping_table_begin_scan(struct mapping_table *table)
{
    table->scans++;
}

void mapping_table_end_scan(struct mapping_table *table, const struct vma_list *vmas,
                            const struct claim_list *claims)
{
    if (vmas) {
        settle_all(table, vmas);
        apply_claims(table, claims);
        for (int category = 0; category < CATEGORY_ID_LIMIT; category++)
            raise_peaks(table, category);
    }
    if (--table->scans == 0)
        vec_free(&table->changed.ranges);
}

static int add_to_list(splay_tree_node node, void *context)
{
    struct mapping_list *list = context;

    vec_push(&list->mappings, *mapping_of(node));
    return 0;
}

void mapping_table_list(struct mapping_table *table, struct mapping_list *list)
{
    splay_tree_foreach(table->tree, add_to_list, list);
}
