/* Finds V8's code in memory. No event tells when code dies, so this also keeps the totals true.
 *
 * Baseline and regexp code does not point to what it was compiled from. Where no probe saw that,
 * the heap is searched for the object that points to the code. Absent pages are never read. */
#include "v8.h"

#include <sys/mman.h>

#define HEAP_PAGE_BYTES (256 << 10)
#define HEAP_PAGE_SAMPLE_BYTES (16 << 10)
#define MAPS_END 0x10000 /* V8 puts its own maps at the start of a read-only heap page */
#define FREE_SPACE_SIZE 8
#define SHARED_DATA 8
#define CODE_WRAPPER 24

/* Part of a mapping, copied, with zeros for its absent pages. */
struct window {
    size_t count;
    uint64_t words[HEAP_PAGE_BYTES / V8_WORD];
};

/* Pages in swap count as empty. Returns false if a page has gone. */
static bool read_window(const struct v8 *v8, uint64_t start, size_t size, struct window *window)
{
    uint8_t *bytes = (uint8_t *)window->words;

    window->count = 0;
    for (size_t done = 0; done < size; window->count = done / V8_WORD) {
        ssize_t got = target_read_some(v8->host->target, start + done, bytes + done, size - done);

        if (got == -EINSWAP) {
            got = (ssize_t)MIN(page_size(), size - done);
            memset(bytes + done, 0, got);
        }
        if (got < 0)
            return false;
        done += got;
    }
    return true;
}

static uint64_t next_present(const struct v8 *v8, uint64_t at, const struct vma *vma)
{
    return target_next_present(v8->host->target, at, vma->end, NULL);
}

static bool is_anonymous(const struct vma *vma)
{
    return !vma->inode && (!*vma->path || starts_with(vma->path, "[anon:")) &&
           (vma->prot & PROT_READ);
}

struct code_walk {
    struct v8 *v8;
    enum scan_depth depth;
    int64_t time_ns;
    uint64_t next; /* the end of the last object */
};

/* Returns how many bytes the object at `address` covers, or 0 if none starts there. */
static uint64_t visit_object(struct code_walk *walk, uint64_t address, uint64_t map)
{
    struct v8 *v8 = walk->v8;
    int type = v8_map_type(v8, map);
    struct v8_code code;

    if (type == (int)v8->version->free_space_type) {
        int32_t size = v8_integer(v8_field(v8, address + 1, FREE_SPACE_SIZE));

        return MIN((uint64_t)MAX(size, 0) * v8->version->free_space_unit, HEAP_PAGE_BYTES);
    }

    uint64_t reference = type == v8->stream_type ? v8_code_of_stream(v8, address + 1, &code) : 0;

    if (!reference)
        return 0;

    struct code entry = v8_describe(v8, reference, &code);

    if (!adapter_keep(v8->host, &entry, walk->depth, walk->time_ns))
        v8_add_code(v8, entry, &code, 0, now_ns());
    return v8->version->instructions + entry.size;
}

/* Objects cannot be walked by size alone: pages have headers, and gaps that are being filled. */
static bool walk_code(struct code_walk *walk, const struct vma *vma, struct window *window)
{
    bool whole = true;

    walk->next = vma->start;
    for (uint64_t at = vma->start; (at = next_present(walk->v8, at, vma)) < vma->end;
         at += HEAP_PAGE_BYTES) {
        whole &= read_window(walk->v8, at, MIN(vma->end - at, HEAP_PAGE_BYTES), window);
        for (size_t i = 0; i < window->count; i++) {
            uint64_t address = at + i * V8_WORD, word = window->words[i];

            if (address >= walk->next && v8_is_reference(word) &&
                word % HEAP_PAGE_BYTES < MAPS_END && word >> 47 == 0)
                walk->next = address + visit_object(walk, address, word);
        }
    }
    return whole;
}

/* Older releases make a page of code writable, and not executable, while they change it. */
static bool may_hold_code(const struct v8 *v8, const struct vma *vma)
{
    const struct code *known = code_map_find(v8->host->code, vma->start, vma->end - vma->start);

    return is_anonymous(vma) && ((vma->prot & PROT_EXEC) || (known && !known->freed));
}

bool v8_scan(void *self, enum scan_depth depth, int64_t time_ns)
{
    if (depth == SCAN_UNPROBED)
        return false;

    struct code_walk walk = {.v8 = self, .depth = depth, .time_ns = time_ns};
    AUTO_FREE struct window *window = mem_buffer(sizeof(*window));
    struct vma_list list = {0};
    bool whole = target_read_maps(walk.v8->host->target, &list, NULL) == 0;

    vec_for_each (vma, &list.vmas)
        if (may_hold_code(walk.v8, vma))
            whole &= walk_code(&walk, vma, window);
    vma_list_release(&list);
    return whole;
}

/* Code in want of a name. */
struct orphan {
    struct code entry;
    struct v8_code code;
    uint64_t reference;
};

struct search {
    struct v8 *v8;
    VEC(struct orphan) orphans;
    struct table wanted; /* of orphans, by the reference that their owner holds */
    uint64_t read_only_page;
};

static void collect_orphan(struct code *entry, void *context)
{
    struct search *search = context;
    struct orphan orphan = {.entry = *entry};

    if (!entry->unnamed || entry->freed || entry->source != search->v8->host->source)
        return;
    /* One search is enough: code that nothing points to is dead. */
    entry->unnamed = false;
    orphan.reference = v8_code_of_stream(search->v8, entry->object, &orphan.code);
    if (orphan.reference &&
        v8_describe(search->v8, orphan.reference, &orphan.code).size == entry->size)
        vec_push(&search->orphans, orphan);
}

/* A regexp's data has two slots for code: for one-byte and for two-byte subjects. */
static bool adopt_regexp(struct v8 *v8, const struct orphan *orphan, uint64_t slot)
{
    const struct v8_version *version = v8->version;

    for (uint64_t skip = 0; skip <= V8_WORD; skip += V8_WORD) {
        uint64_t data = slot - version->regexp_code - skip + 1;
        uint64_t flags = v8_field(v8, data, version->regexp_source + V8_WORD);
        struct name pattern = {0};

        if (v8_type(v8, data) == v8->regexp_holder_type && !v8_is_reference(flags) &&
            v8_add_string(v8, v8_field(v8, data, version->regexp_source), &pattern)) {
            v8_add_regexp(v8, orphan->entry, pattern.text, v8_integer(flags),
                          orphan->entry.since_ns);
            return true;
        }
    }
    return false;
}

/* `slot` is an address that refers to the orphan. Returns true if that gave it a name. */
static bool adopt(struct v8 *v8, const struct orphan *orphan, uint64_t slot)
{
    uint64_t shared = slot - SHARED_DATA + 1;

    if (orphan->entry.kind == CODE_REGEXP)
        return adopt_regexp(v8, orphan, slot);
    if (v8_type(v8, shared) != v8->shared_type)
        return false;
    v8_add_code(v8, orphan->entry, &orphan->code, shared, orphan->entry.since_ns);
    return true;
}

/* Any page of the heap soon refers to V8's read-only objects. Buffers and malloc's memory do not.
 */
static bool looks_like_heap(const struct search *search, const struct window *sample)
{
    for (size_t i = 0; i < sample->count; i++)
        if (align_down(sample->words[i], HEAP_PAGE_BYTES) == search->read_only_page)
            return true;
    return false;
}

static void search_mapping(struct search *search, const struct vma *vma, struct window *window)
{
    for (uint64_t at = vma->start;
         search->wanted.count &&
         (at = align_up(next_present(search->v8, at, vma), HEAP_PAGE_BYTES)) < vma->end;
         at += HEAP_PAGE_BYTES) {
        size_t size = MIN(vma->end - at, HEAP_PAGE_BYTES);

        if (!read_window(search->v8, at, MIN(size, HEAP_PAGE_SAMPLE_BYTES), window) ||
            !looks_like_heap(search, window) || !read_window(search->v8, at, size, window))
            continue;
        for (size_t i = 0; i < window->count; i++) {
            uint64_t word = window->words[i];
            const struct orphan *orphan =
                v8_is_reference(word) ? table_get(&search->wanted, word) : NULL;

            if (orphan && adopt(search->v8, orphan, at + i * V8_WORD))
                table_remove(&search->wanted, word);
        }
    }
}

static void search_heap(struct search *search)
{
    AUTO_FREE struct window *window = mem_buffer(sizeof(*window));
    struct vma_list list = {0};

    target_read_maps(search->v8->host->target, &list, NULL);
    vec_for_each (vma, &list.vmas)
        if (is_anonymous(vma) && vma->prot == (PROT_READ | PROT_WRITE))
            search_mapping(search, vma, window);
    vma_list_release(&list);
}

void v8_find_names(void *self)
{
    struct search search = {.v8 = self};
    struct v8 *v8 = self;

    code_map_for_each(v8->host->code, collect_orphan, &search);
    vec_for_each (orphan, &search.orphans) {
        enum code_kind kind = orphan->entry.kind;
        bool wrapped = kind == CODE_REGEXP && v8->version->regexp_holds_wrapper;

        search.read_only_page = align_down(orphan->code.words[0], HEAP_PAGE_BYTES);
        if (kind == CODE_BASELINE || kind == CODE_REGEXP)
            table_put(&search.wanted,
                      wrapped ? orphan->code.words[CODE_WRAPPER / V8_WORD] : orphan->reference,
                      orphan);
        else
            v8_add_code(v8, orphan->entry, &orphan->code, 0, orphan->entry.since_ns);
    }
    if (search.wanted.count)
        search_heap(&search);
    table_release(&search.wanted);
    vec_free(&search.orphans);
}
