/* Chunks that have been freed into a fastbin or a thread's cache. Only those lists know of them. */
#include "glibc.h"

#define SMALL_TCACHE_BINS 64
#define MAX_TCACHE_BINS 76
#define MAX_TCACHES 65536
#define MAX_TCACHE_LENGTH 65535

/* struct tcache_perthread_struct: a counter for each bin, then the heads of the lists. */
struct tcache_layout {
    uint32_t chunk_size, bins, counter_bytes;
    bool counts_room; /* the slots that are left, not the entries */
};

static const struct tcache_layout tcache_layouts[] = {
    {0x290, 64, 2, false},            /* 2.30 to 2.41 */
    {0x300, 76, 2, true},             /* from 2.42 */
    {TCACHE_MIN_CHUNK, 64, 1, false}, /* 2.26 to 2.29 */
};

struct tcache {
    const struct tcache_layout *layout;
    uint16_t counters[MAX_TCACHE_BINS];
    uint64_t heads[MAX_TCACHE_BINS];
};

/* A chunk on a list. Fastbins link chunks, and tcaches the blocks within them. */
struct entry {
    uint64_t chunk, size, link, key;
    struct tally *tally;
};

/* malloc hands out a free chunk whole if the rest would be too small to use. */
static const struct tcache_layout *tcache_layout_of(uint64_t size)
{
    for (size_t i = 0; i < ARRAY_SIZE(tcache_layouts); i++) {
        if (size - tcache_layouts[i].chunk_size < CHUNK_MIN)
            return &tcache_layouts[i];
    }
    return NULL;
}

/* False unless it has some entry, and nothing but pointers into the heap for heads. */
static bool read_tcache(struct glibc_heap *heap, uint64_t chunk, uint64_t size,
                        struct tcache *tcache)
{
    const struct tcache_layout *layout = tcache_layout_of(size);
    const uint8_t *data = layout ? reader_peek(&heap->walk->reader, chunk + CHUNK_HEADER,
                                               layout->bins * (layout->counter_bytes + 8))
                                 : NULL;
    bool any = false;

    if (!data)
        return false;
    *tcache = (struct tcache){.layout = layout};
    for (size_t bin = 0; bin < layout->bins; bin++) {
        uint64_t head = ((const uint64_t *)(data + layout->bins * layout->counter_bytes))[bin];
        uint16_t counter = layout->counter_bytes == 1 ? data[bin] : ((const uint16_t *)data)[bin];

        if (head && (head % GRAIN || !glibc_span_at(heap, head)))
            return false;
        tcache->heads[bin] = head;
        tcache->counters[bin] = counter;
        any |= head != 0;
    }
    return any;
}

void glibc_note_tcache(struct glibc_heap *heap, uint64_t chunk, uint64_t size)
{
    struct tcache tcache;

    if (tcache_layout_of(size) && heap->tcaches.count < MAX_TCACHES &&
        read_tcache(heap, chunk, size, &tcache))
        vec_push(&heap->tcaches, chunk);
}

/* `size` is what the bin holds; 0 for a bin of mixed sizes. */
static bool read_entry(struct glibc_heap *heap, uint64_t chunk, uint64_t size, struct entry *entry)
{
    const struct glibc_span *span = chunk % GRAIN ? NULL : glibc_span_at(heap, chunk);
    const uint64_t *words = span ? reader_peek(&heap->walk->reader, chunk, CHUNK_MIN) : NULL;

    if (!words)
        return false;
    *entry = (struct entry){chunk, words[1] & ~(uint64_t)CHUNK_FLAGS, words[2], words[3],
                            &heap->draft.tallies.items[span - heap->spans.items]};
    return entry->size >= CHUNK_MIN && entry->size <= span->end - chunk &&
           (!size || entry->size == size);
}

/* Since 2.32 a link is mangled with its own address. */
static uint64_t unmangled_link(const struct entry *entry)
{
    return entry->link ^ (entry->chunk + CHUNK_HEADER) >> 12;
}

static bool is_last(const struct entry *entry)
{
    return !entry->link || !unmangled_link(entry);
}

/* `offset` is how far into a chunk the links point. */
static bool advance(struct glibc_heap *heap, struct entry *entry, uint64_t offset, uint64_t size)
{
    uint64_t plain = entry->link;

    return read_entry(heap, unmangled_link(entry) - offset, size, entry) ||
           read_entry(heap, plain - offset, size, entry);
}

static bool free_entry(struct glibc_heap *heap, const struct entry *entry)
{
    return draft_turn_free(&heap->draft, entry->tally, entry->chunk, entry->size);
}

/* Whether the list could be followed to its end. A loop, which a double free makes, is caught by
 * comparing with a mark that moves on at every power of two. */
static bool free_fastbin(struct glibc_heap *heap, uint64_t head, uint64_t size)
{
    struct entry entry;
    uint64_t mark = 0;

    if (!read_entry(heap, head, size, &entry))
        return false;
    for (uint64_t length = 1; entry.chunk != mark && free_entry(heap, &entry); length++) {
        if (is_last(&entry))
            return true;
        if (!(length & (length - 1)))
            mark = entry.chunk;
        if (!reader_spend(&heap->walk->reader, 64) || !advance(heap, &entry, 0, size))
            break;
    }
    return false;
}

static void free_fastbins(struct glibc_heap *heap, const struct glibc_arena *arena)
{
    struct reader *reader = &heap->walk->reader;

    for (uint64_t bin = 0; heap->layout->fastbins && bin < FASTBIN_COUNT; bin++) {
        uint64_t head = reader_word(reader, arena->address + heap->layout->fastbins + bin * 8);
        uint64_t size = CHUNK_MIN + bin * GRAIN;

        if (head && !free_fastbin(heap, head, size))
            heap->draft.summary.drift_bytes += (int64_t)size;
    }
}

typedef VEC(struct entry) entry_list;

/* Adds the bin's entries if they make a whole list that agrees with its counter, which a block of
 * the program's own that merely has the size of a tcache does not. */
static void list_tcache_bin(struct glibc_heap *heap, const struct tcache *tcache, size_t bin,
                            entry_list *entries)
{
    uint64_t size = bin < SMALL_TCACHE_BINS ? CHUNK_MIN + bin * GRAIN : 0;
    bool counts_room = tcache->layout->counts_room;
    size_t before = entries->count;
    size_t most = counts_room ? MAX_TCACHE_LENGTH : tcache->counters[bin];
    struct entry entry;
    bool more = read_entry(heap, tcache->heads[bin] - CHUNK_HEADER, size, &entry);
    uint64_t key = more ? entry.key : 0;

    while (more && entries->count - before < most && reader_spend(&heap->walk->reader, 64)) {
        /* Entries have shared a key since 2.29. */
        if (tcache->layout->counter_bytes > 1 && (!key || entry.key != key))
            break;
        vec_push(entries, entry);
        if (counts_room ? !unmangled_link(&entry)
                        : is_last(&entry) && entries->count - before == most)
            return;
        more = advance(heap, &entry, CHUNK_HEADER, size);
    }
    entries->count = before;
}

static void free_tcache(struct glibc_heap *heap, uint64_t chunk, entry_list *entries)
{
    uint64_t size = reader_word(&heap->walk->reader, chunk + CHUNK_SIZE_FIELD);
    struct tcache tcache;

    if (!read_tcache(heap, chunk, size & ~(uint64_t)CHUNK_FLAGS, &tcache))
        return;
    for (size_t bin = 0; bin < tcache.layout->bins; bin++) {
        entries->count = 0;
        if (tcache.heads[bin])
            list_tcache_bin(heap, &tcache, bin, entries);
        vec_for_each (entry, entries) {
            if (!free_entry(heap, entry))
                return;
            heap->draft.summary.thread_cache_bytes += (int64_t)entry->size;
            /* malloc_trim empties the fastbins, but no thread's cache. */
            tally_hold(entry->tally, entry->chunk, entry->chunk + entry->size);
        }
    }
}

void glibc_free_cached(struct glibc_heap *heap)
{
    entry_list entries = {0};

    reader_forget(&heap->walk->reader);
    vec_for_each (arena, &heap->arenas)
        free_fastbins(heap, arena);
    vec_for_each (chunk, &heap->tcaches)
        free_tcache(heap, *chunk, &entries);
    vec_free(&entries);
}
