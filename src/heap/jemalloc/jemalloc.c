/* Finds each copy of jemalloc in a file. Its variables are known by what they lead to, so a
 * stripped file serves as well as any. Symbols only narrow the search. */
#include "jemalloc.h"

#include "nmtbpf/base/text.h"

#include <ctype.h>

#define MAX_COPIES 4
#define MAX_NAME_BYTES 128
/* A few seconds. A search takes some hundreds, and listing the most arenas some ten thousands. */
#define SEARCH_FILLS (1 << 20)
/* No leaf of the tree is smaller, and an arena alone takes a fifth of it. */
#define LEAST_LEAF_BYTES (512 << 10)
/* From its messages to its version. The farthest seen is some 20 KB. */
#define VERSION_REACH (256 << 10)

struct notes {
    char version[16]; /* "5.3.0", or empty */
    struct heap_range variables;
    size_t count;
    struct copy copies[MAX_COPIES];
};

_Static_assert(sizeof(struct notes) <= HOME_NOTES_BYTES, "the notes fit");

extern const struct heap_walker jemalloc_walker;

/* The length of the release in what `git describe --long` prints: "5.3.0-0-g54eaed1". Or 0. */
static int release_length(const char *text)
{
    int length = 0, whole = 0;

    if (isdigit((unsigned char)text[0]) && text[1] == '.')
        sscanf(text, "%*1[0-9].%*2[0-9].%*2[0-9]%n-%*5[0-9]-g%*1[0-9a-f]%n", &length, &whole);
    return whole ? length : 0;
}

/* A program may have other texts like it, so the nearest is taken. */
static void read_version(struct elf_file *elf, uint64_t message, struct notes *notes)
{
    AUTO_FREE char *text = mem_alloc(1, 2 * VERSION_REACH + 1);
    uint64_t before = MIN(message, VERSION_REACH), nearest = UINT64_MAX;

    /* Within the segment of the message. */
    while (elf_file_bytes_at(elf, message - before) != elf_file_bytes_at(elf, message) + before)
        before -= MIN(before, 1024);

    size_t size = elf_file_read(elf, message - before, text, before + VERSION_REACH);

    for (size_t at = 0; at < size; at += strlen(text + at) + 1) {
        int length = release_length(text + at);

        if (length && text[at] != '0' && distance(at, before) < nearest) {
            nearest = distance(at, before);
            snprintf(notes->version, sizeof(notes->version), "%.*s", length, text + at);
        }
    }
}

struct symbol_span {
    struct heap_range range;
    unsigned found; /* a bit for each of the three variables */
};

static bool widen_span(const struct elf_symbol *symbol, void *context)
{
    static const struct {
        const char *ending;
        unsigned bit;
    } variables[] = {{"je_arenas", 1},
                     {"je_arena_emap_global", 2},
                     {"je_extents_rtree", 2},
                     {"tsd_nominal_tsds", 4}};
    struct symbol_span *span = context;
    size_t length = symbol->function ? 0 : strnlen(symbol->name, MAX_NAME_BYTES);

    for (size_t i = 0; i < ARRAY_SIZE(variables); i++) {
        size_t tail = strlen(variables[i].ending);

        if (length >= tail && strcmp(symbol->name + length - tail, variables[i].ending) == 0) {
            span->range.start = MIN(span->range.start, symbol->vaddr);
            span->range.end = MAX(span->range.end, symbol->vaddr + symbol->size);
            span->found |= variables[i].bit;
        }
    }
    return true;
}

static bool lives_in(struct home_file *file, const struct heap_home *home)
{
    uint64_t message = home_find_text(file, JEMALLOC_MESSAGE);
    struct symbol_span span = {.range.start = UINT64_MAX};
    struct notes *notes = home->notes;

    if (!message)
        return false;
    read_version(home_elf(file), message, notes);
    elf_file_for_each_symbol(home_elf(file), widen_span, &span);
    if (span.found == 7) {
        notes->variables.start = MAX(home->data.start, home->bias + span.range.start);
        notes->variables.end = MIN(home->data.end, home->bias + span.range.end);
        notes->variables.start = align_down(notes->variables.start, WORD_BYTES);
    }
    return true;
}

static struct jemalloc begin(struct walk *walk, const struct notes *notes, struct copy *copy)
{
    return (struct jemalloc){walk, &walk->reader, copy, notes->variables,
                             .last_fill = walk->reader.fills + SEARCH_FILLS};
}

static void release(struct jemalloc *heap)
{
    table_for_each (slot, &heap->records)
        free(slot->value);
    table_release(&heap->records);
    vec_free(&heap->arenas);
    vec_free(&heap->blocks);
    vec_free(&heap->extents);
    vec_free(&heap->cached);
    vec_free(&heap->stacks);
}

static bool is_new(const struct notes *notes, const struct copy *copy)
{
    for (size_t i = 0; i < notes->count; i++) {
        if (notes->copies[i].root == copy->root)
            return false;
    }
    return true;
}

/* Returns whether there are arenas that have been used, even if they lead to no tree. */
static bool find_copies(struct walk *walk, struct notes *notes)
{
    uint64_t at = notes->variables.start, end = notes->variables.end;
    uint64_t last_fill = walk->reader.fills + SEARCH_FILLS;
    bool has_arenas = false;

    while (notes->count < MAX_COPIES && (at = jemalloc_next_word(&walk->reader, at, end)) < end) {
        struct copy copy = {.arenas = at};
        struct jemalloc heap = begin(walk, notes, &copy);

        heap.last_fill = last_fill;
        if (at % CACHE_LINE == 0 && end - at >= MAX_ARENAS * WORD_BYTES &&
            vma_list_find(walk->source->maps, reader_word(&walk->reader, at)) &&
            jemalloc_read_arenas(&heap)) {
            has_arenas |= heap.metadata_bytes > LEAST_LEAF_BYTES;
            if (jemalloc_find_tree(&heap) && is_new(notes, &copy))
                notes->copies[notes->count++] = copy;
        }
        release(&heap);
        at = align_down(at, CACHE_LINE) + CACHE_LINE;
    }
    return has_arenas;
}

static bool is_known(const char *version)
{
    return starts_with(version, "5.1.") || starts_with(version, "5.2.") ||
           starts_with(version, "5.3.");
}

static void refuse(struct walk *walk, const struct heap_home *home)
{
    const struct notes *notes = home->notes;

    if (walk->reader.met_swap)
        walk_refuse(walk, "the heap of jemalloc in %s was not walked, to leave its pages in swap",
                    home->name);
    else
        walk_refuse(walk,
                    "jemalloc %s in %s is damaged or has an unknown layout, so its heap was not "
                    "walked; 5.1 to 5.3 are known",
                    *notes->version ? notes->version : "of no known version", home->name);
}

/* Metrics tell heaps apart by their names. */
static char *name_heap(const struct walk *walk, const struct heap_home *home)
{
    bool is_plain = home->is_program || starts_with(home->name, "libjemalloc");
    char *name = mem_printf("jemalloc%s%s", is_plain ? "" : " in ", is_plain ? "" : home->name);
    size_t alike = 0;

    text_clean(name);
    vec_for_each (heap, &walk->set->heaps)
        alike += starts_with(heap->name, name) &&
                 (!heap->name[strlen(name)] || starts_with(heap->name + strlen(name), " #"));
    if (!alike)
        return name;

    AUTO_FREE char *taken = name;

    return mem_printf("%s #%zu", taken, alike + 1);
}

static void count(struct jemalloc *heap, const struct heap_home *home)
{
    const struct notes *notes = home->notes;
    AUTO_FREE char *name = name_heap(heap->walk, home);
    struct slab_heap *slabs = slab_heap_create(heap->walk, &jemalloc_walker.kind, name);
    struct heap_summary *summary = slab_heap_summary(slabs);

    heap->last_fill = heap->reader->fills + SEARCH_FILLS;
    jemalloc_read_caches(heap);
    jemalloc_add_extents(heap, slabs);
    jemalloc_free_cached(heap, slabs);
    summary->changing |= heap->changing;
    if (!heap->stacks.count && !heap->changing &&
        !(is_known(notes->version) && heap->copy->has_no_caches))
        summary->note =
            "no threads' caches were found; if there are some, their blocks count as used";
    if (heap->has_hpa)
        summary->note = "hpa:true is set, and the free pages in its huge pages are left out";
    slab_heap_finish(slabs);
    slab_heap_destroy(slabs);
}

static bool walk_copy(struct walk *walk, const struct heap_home *home, struct copy *copy)
{
    struct jemalloc heap = begin(walk, home->notes, copy);
    bool checks_out = jemalloc_read_arenas(&heap);

    if (checks_out) {
        jemalloc_read_tree(&heap);
        checks_out = jemalloc_find_format(&heap);
    }
    if (checks_out)
        count(&heap, home);
    release(&heap);
    return checks_out;
}

static void walk_in(struct walk *walk, const struct heap_home *home)
{
    struct notes *notes = home->notes;

    reader_begin_step(&walk->reader, "reading jemalloc's extents", 0);
    walk->reader.met_swap = false;
    if (!notes->variables.end)
        notes->variables = home->data;
    if (!notes->count) {
        bool has_arenas = find_copies(walk, notes);

        /* What the search holds against each other may change under it. */
        for (int attempt = 1; has_arenas && !notes->count && attempt < WALK_ATTEMPTS; attempt++) {
            reader_forget(&walk->reader);
            find_copies(walk, notes);
        }

        /* Otherwise it has not started yet, or the file only mentions it. */
        if (!notes->count &&
            (has_arenas || walk->reader.met_swap || (*notes->version && !is_known(notes->version))))
            refuse(walk, home);
    }
    for (size_t i = 0; i < notes->count; i++) {
        int attempt = 1;

        for (; attempt <= WALK_ATTEMPTS && !walk_copy(walk, home, &notes->copies[i]); attempt++)
            reader_forget(&walk->reader);
        if (attempt > WALK_ATTEMPTS)
            refuse(walk, home);
    }
}

static const struct home_walker jemalloc_home = {lives_in, walk_in};

const struct heap_walker jemalloc_walker = {
    .kind.name = "jemalloc",
    .kind.allocator = "jemalloc",
    /* Redis has steps of 8, and 5.3.1 rounds large blocks to pages. */
    .kind.rounding = {.step = 16, .least = 8, .classes_per_doubling = 4, .error = 0.1},
    .kind.reclaimable =
        {"jemalloc keeps ",
         " that is free and still resident, and an idle thread never returns it. "
         "Set MALLOC_CONF=background_thread:true,dirty_decay_ms:1000, or call "
         "mallctl(\"arena.4096.purge\") after freeing in bulk (Redis: MEMORY PURGE). A prefixed "
         "build reads JE_MALLOC_CONF, _RJEM_MALLOC_CONF or the like."},
    .kind.stranded.after = " that jemalloc has given back or never used is resident, as a part of "
                           "huge pages. Set MALLOC_CONF=thp:never.",
    .kind.fragmentation_caveat = " No purge returns it; Redis can move its blocks, with "
                                 "activedefrag yes.",
    .in_process = "heap of jemalloc",
    .home = &jemalloc_home,
};
