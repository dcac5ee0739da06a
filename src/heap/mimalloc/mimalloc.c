/* Finds each copy of mimalloc, and refuses one whose layout is not known. */
#include "mimalloc.h"

/* A heap that is ready before main is among the initialised data, which come first. */
#define MAX_INITIALISED_BYTES (16 << 20)
#define QUEUE_COUNT 74
#define QUEUE_BYTES 24
/* A page fails its checks only while it is being made or freed, so few do. */
#define GOOD_PAGES_PER_BAD 4
/* One part in this, beyond which a heap is no measure of growth. */
#define MOST_UNWALKED 50

_Static_assert(sizeof(struct mimalloc_notes) <= HOME_NOTES_BYTES, "the notes fit");

static uint64_t address_of(struct home_file *file, const struct heap_home *home, const char *name)
{
    struct elf_symbol symbol;

    return elf_file_find_symbol(home_elf(file), name, &symbol) ? home->bias + symbol.vaddr : 0;
}

/* mi_version only loads a constant and returns. */
static unsigned read_version_number(struct elf_file *elf)
{
    const uint32_t movz_w0 = 0x52800000, constant_bits = 0xffff << 5;
    struct elf_symbol symbol;
    uint8_t code[24] = {0};

    if (!elf_file_find_symbol(elf, "mi_version", &symbol))
        return 0;
    elf_file_read(elf, symbol.vaddr, code, MIN(symbol.size, sizeof(code)));
    for (size_t at = 0; at + 5 <= sizeof(code); at++) {
        uint32_t word = field_at(code, at, 4);

        if (code[at] == 0xb8 && field_at(code, at + 1, 4) <= UINT16_MAX)
            return field_at(code, at + 1, 4);
        if (at % 4 == 0 && (word & ~constant_bits) == movz_w0)
            return (word & constant_bits) >> 5;
    }
    return 0;
}

/* 2.0.9 gives 209, 3.2.8 gives 3208, and 3.3.2 gives 30302. */
static unsigned read_version(struct elf_file *elf)
{
    unsigned number = read_version_number(elf);

    if (number < 1000)
        return number / 100 * 10000 + number / 10 % 10 * 100 + number % 10;
    return number < 10000 ? number / 1000 * 10000 + number % 1000 : number;
}

/* A program that only looks for these words, as nmtbpf does, has nothing after them. */
static bool has_message(struct home_file *file, const char *start)
{
    uint64_t vaddr = home_find_text(file, start);
    char next = 0;

    return vaddr && elf_file_read(home_elf(file), vaddr + strlen(start), &next, 1) && next;
}

static bool holds_mimalloc(struct home_file *file, const struct heap_home *home)
{
    struct mimalloc_notes *notes = home->notes;

    if (!home_find_text(file, "mimalloc: warning: "))
        return false;
    *notes = (struct mimalloc_notes){
        .version = read_version(home_elf(file)),
        .has_page_map = has_message(file, "virtual memory for the page map"),
        .has_least_purge = home_find_text(file, "minimal_purge_size"),
        .page_map = address_of(file, home, "_mi_page_map"),
        .arenas = address_of(file, home, "mi_arenas") ?: address_of(file, home, "subproc_main"),
        .system = address_of(file, home, "mi_os_mem_config"),
        .cookie = address_of(file, home, "_mi_heap_main"),
    };
    return true;
}

bool mimalloc_is_anonymous(const struct mimalloc_walk *mi, uint64_t address)
{
    const struct vma *vma = vma_list_find(mi->walk->source->maps, address);

    return vma && vma_is_private_anonymous(vma);
}

/* The address of the first word that passes, or 0. What has been written to is not absent. */
static uint64_t scan(struct mimalloc_walk *mi, uint64_t at, uint64_t end, word_test test,
                     uint64_t wanted)
{
    uint64_t words[HEAP_PAGE_BYTES / 8];

    while ((at = reader_skip_absent(mi->reader, at, end)) < end) {
        uint64_t stop = MIN(align_down(at, HEAP_PAGE_BYTES) + HEAP_PAGE_BYTES, end);
        size_t count = reader_copy(mi->reader, at, words, stop - at) ? (stop - at) / 8 : 0;

        for (size_t i = 0; i < count; i++) {
            if (words[i] && test(mi, at + 8 * i, words[i], wanted))
                return at + 8 * i;
        }
        at = stop;
    }
    return 0;
}

bool mimalloc_find_word(struct mimalloc_walk *mi, uint64_t *address, word_test test,
                        uint64_t wanted)
{
    struct heap_range data = mi->home->data;
    uint64_t from =
        *address > data.start && *address < data.end ? align_down(*address, 8) : data.start;
    uint64_t found =
        scan(mi, from, data.end, test, wanted) ?: scan(mi, data.start, from, test, wanted);

    *address = found ?: *address;
    return found;
}

/* Before version 3, a thread's heap has a queue of pages for each size, which starts with a pointer
 * and ends with that size. */
static bool starts_busy_queues(struct mimalloc_walk *mi, uint64_t address, uint64_t word,
                               uint64_t queue_bytes)
{
    static const uint64_t sizes[] = {8, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160};
    const uint8_t *queues =
        word == 8 ? reader_peek(mi->reader, address + 8 - queue_bytes, QUEUE_COUNT * queue_bytes)
                  : NULL;
    bool has_page = false;

    for (size_t i = 0; queues && i < QUEUE_COUNT; i++) {
        if (i < ARRAY_SIZE(sizes) && field_at(queues, (i + 1) * queue_bytes - 8, 8) != sizes[i])
            return false;
        has_page |= field_at(queues, i * queue_bytes, 8) != 0;
    }
    return has_page;
}

/* By evidence that does not depend on the layouts. */
static bool is_in_use(struct mimalloc_walk *mi)
{
    struct heap_range data = mi->home->data;

    return scan(mi, data.start, MIN(data.end, data.start + MAX_INITIALISED_BYTES),
                starts_busy_queues, QUEUE_BYTES);
}

static void refuse(struct mimalloc_walk *mi)
{
    unsigned version = mi->notes->version;
    AUTO_FREE char *name =
        version ? mem_printf("%u.%u.%u", version / 10000, version / 100 % 100, version % 100)
                : mem_strdup(mi->notes->has_page_map ? "3 or later" : "1 or 2");

    walk_refuse(mi->walk, "the heap of mimalloc %s in %s %s", name, mi->home->name,
                mi->reader->met_swap ? "was not walked, to leave its pages in swap"
                                     : "has a layout that nmtbpf does not know; it reads 2.0.5 to "
                                       "3.4, but no secure or debug build");
}

/* False if it is in use, and nothing of it was found. */
static bool add_pieces(struct mimalloc_walk *mi)
{
    if (mi->notes->has_page_map)
        return mimalloc_walk_page_map(mi);
    mimalloc_walk_segments(mi);
    return mi->good_pages || !is_in_use(mi);
}

/* False if the heap changed so much that another attempt is worth its cost. */
static bool try_walk(struct walk *walk, const struct heap_home *home, bool is_last)
{
    AUTO_FREE struct mimalloc_walk *mi = mem_alloc(1, sizeof(*mi));

    mi->walk = walk;
    mi->reader = &walk->reader;
    mi->home = home;
    mi->notes = home->notes;
    mi->heap = slab_heap_create(walk, &mimalloc_walker.kind, home->name);

    bool checks_out = add_pieces(mi) && mi->bad_pages * GOOD_PAGES_PER_BAD <= mi->good_pages;
    bool stands = is_last || !slab_heap_summary(mi->heap)->changing ||
                  (checks_out && mi->unwalked_bytes <= mi->page_bytes / MOST_UNWALKED);

    if (stands && checks_out)
        slab_heap_finish(mi->heap);
    else if (stands)
        refuse(mi);
    slab_heap_destroy(mi->heap);
    table_release(&mi->delayed);
    return stands;
}

static void walk_mimalloc(struct walk *walk, const struct heap_home *home)
{
    for (int attempt = 1; !try_walk(walk, home, attempt == WALK_ATTEMPTS); attempt++)
        reader_forget(&walk->reader);
}

const struct heap_walker mimalloc_walker = {
    .kind.name = "mimalloc",
    .kind.allocator = "mimalloc",
    .kind.has_many = true,
    .kind.rounding = {.step = 16, .least = 8, .classes_per_doubling = 4, .error = 0.1},
    .kind.title = "mimalloc in ",
    .kind
        .reclaimable = {"mi_collect(true) would return ",
                        " that is free and still resident. Call it on each thread after freeing in "
                        "bulk, as Arrow's release_unused does, or set MIMALLOC_PURGE_DELAY=0."},
    .kind.stranded.after =
        " is free where mi_collect does not reach. Set MIMALLOC_PURGE_DELAY=0, which before "
        "mimalloc 2.1.2 is MIMALLOC_DECOMMIT_DELAY=0.",
    .kind.fragmentation_caveat = " mi_collect returns only pages that are wholly free; give blocks "
                                 "that die together a heap of their own, from mi_heap_new.",
    .in_process = "heap of mimalloc",
    .home = &(const struct home_walker){holds_mimalloc, walk_mimalloc},
};
