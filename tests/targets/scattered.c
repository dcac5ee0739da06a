/* Plants memory at random in many rows of the ledger at once, touched and untouched, and says how
 * much of each is resident, from its own addresses and pagemap. Built with -DCALLS=NAME, it is a
 * library that allocates for the program. */
#include "puppet.h"

#include <fcntl.h>
#include <link.h>
#include <malloc.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/mman.h>

#define KIB 1024L
#define MIB (1024 * KIB)

enum site {
    SMALL,
    MEDIUM,
    LARGE,
    MAPPING,
    SITES
};

typedef char *(*site_call)(size_t size);

static NOINLINE char *take_small(size_t size)
{
    return keep(malloc(size));
}

/* Each differs, or the compiler would fold them into one. */
static NOINLINE char *take_medium(size_t size)
{
    return keep(keep(malloc(size)));
}

static NOINLINE char *take_large(size_t size)
{
    return keep(keep(keep(malloc(size))));
}

static NOINLINE char *take_mapping(size_t size)
{
    return keep(mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
}

#ifdef CALLS
const site_call CALLS[SITES] = {take_small, take_medium, take_large, take_mapping};
#else
extern const site_call one_calls[SITES], two_calls[SITES];
static const site_call own_calls[SITES] = {take_small, take_medium, take_large, take_mapping};
static const site_call *const modules[] = {own_calls, one_calls, two_calls};

#define MODULES 3
#define MAX_EXTENTS (1 << 17)
#define STEPS 24

/* As in tests/e2e/test_scattered.py. Each site of each module follows. */
enum row {
    BEFORE,
    OVERHEAD,
    UNKNOWN,
    THREAD,
    CODE,
    IMAGES,
    FILES,
    SHARED,
    FIRST_SITE
};

static struct extent {
    char *start;
    size_t size;
    int row;
    int is_block;
} extents[MAX_EXTENTS];

static size_t extent_count, page;
static unsigned short seed[3];
static int is_tracked, pagemap;
static const char *file_path;
static char variables[8 * MIB];
static sem_t thread_is_ready;

static size_t below(size_t limit)
{
    return (size_t)nrand48(seed) % limit;
}

/* As likely in each doubling. */
static size_t between(size_t least, int doublings)
{
    size_t base = least << below(doublings);

    return base + below(base);
}

static void add(char *start, size_t size, int row, int is_block)
{
    REQUIRE(start && start != MAP_FAILED && extent_count < MAX_EXTENTS);
    extents[extent_count++] = (struct extent){start, size, row, is_block};
}

enum touch {
    ALL,
    NONE,
    FIRST_BYTE,
    FRONT,
    HERE_AND_THERE,
    TOUCHES
};

static void touch(volatile char *start, size_t size, enum touch how)
{
    size_t end = how == NONE ? 0 : how == FIRST_BYTE ? 1 : how == FRONT ? below(size) : size;

    for (size_t at = 0; at < end; at += how == HERE_AND_THERE ? page << below(4) : page)
        start[at] = 1;
    if (how == ALL)
        start[size - 1] = 1;
}

static void plant_blocks(void)
{
    size_t module = below(MODULES), site = below(MAPPING), most = between(MIB, 4);
    size_t size = site == SMALL    ? between(8, 9)
                  : site == MEDIUM ? between(4 * KIB, 4)
                                   : between(64 * KIB, 7);
    int is_mixed = (int)below(2);
    enum touch how = below(TOUCHES);

    for (size_t bytes = 0, count = 0; bytes < most && count < 3000; bytes += size, count++) {
        size_t own_size = is_mixed ? size - below(size / 2) : size;
        char *block = modules[module][site](own_size);

        add(block, own_size, is_tracked ? (int)(FIRST_SITE + module * SITES + site) : BEFORE, 1);
        touch(block, own_size, how);
    }
}

static size_t pages_of(size_t bytes)
{
    return (bytes + page - 1) / page * page;
}

static void plant_private(void)
{
    size_t module = below(MODULES), size = pages_of(between(256 * KIB, 6));
    char *start = modules[module][MAPPING](size);

    add(start, size, is_tracked ? (int)(FIRST_SITE + module * SITES + MAPPING) : UNKNOWN, 0);
    touch(start, size, below(TOUCHES));
}

static void plant_other_mapping(void)
{
    static const int rows[] = {CODE, SHARED, FILES};
    int row = rows[below(3)], fd = row == FILES ? open(file_path, O_RDONLY) : -1;
    size_t size = pages_of(between(256 * KIB, 5));
    char *start =
        mmap(NULL, size, PROT_READ | PROT_WRITE | (row == CODE ? PROT_EXEC : 0),
             (row == SHARED ? MAP_SHARED : MAP_PRIVATE) | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0);

    add(start, size, row, 0);
    touch(start, size, below(TOUCHES));
    close(fd);
}

static void *use_stack(void *bytes)
{
    touch(keep(__builtin_alloca((size_t)bytes)), (size_t)bytes, below(TOUCHES));
    plant_blocks();
    sem_post(&thread_is_ready);
    for (;;)
        pause();
    return NULL;
}

static void plant_thread(void)
{
    size_t size = pages_of(between(MIB, 3));
    pthread_attr_t attributes;
    pthread_t thread;
    void *stack;

    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, size);
    REQUIRE(!pthread_create(&thread, &attributes, use_stack, (void *)(size / 2 + below(size / 4))));
    sem_wait(&thread_is_ready);
    REQUIRE(!pthread_getattr_np(thread, &attributes) &&
            !pthread_attr_getstack(&attributes, &stack, &size));
    add(stack, size, THREAD, 0);
}

/* Frees or touches some of a run of extents, whenever they were made. */
static void revisit(void)
{
    size_t first = below(extent_count + 1), count = between(1, 12), step = 1 + below(3);
    int frees = (int)below(3);
    enum touch how = below(TOUCHES);

    for (size_t i = first; i < first + count && i < extent_count; i += step) {
        struct extent *extent = &extents[i];

        if (!extent->size || extent->row == THREAD || extent->row == IMAGES)
            continue;
        if (!frees)
            touch(extent->start, extent->size, how);
        else if (extent->is_block)
            free(extent->start);
        else
            munmap(extent->start, extent->size);
        extent->size = frees ? 0 : extent->size;
    }
}

static void use_variables(void)
{
    touch(variables, 1 + below(sizeof(variables)), below(TOUCHES));
}

/* IS_TRACKED */
COMMAND(plant)
{
    static void (*const steps[])(void) = {
        plant_blocks, plant_blocks,  plant_blocks,        plant_blocks, revisit,
        revisit,      plant_private, plant_other_mapping, plant_thread, use_variables};

    is_tracked = (int)number[0];
    for (int i = 0; i < STEPS; i++)
        steps[below(sizeof(steps) / sizeof(*steps))]();
    return 0;
}

static long resident_in(const char *start, size_t size)
{
    static unsigned long entries[512], first = 1; /* no window starts at an odd page */
    long bytes = 0;

    if (!start)
        first = 1;
    for (size_t at = (size_t)start, end = at + size, stop; at < end; at = stop) {
        stop = (at / page + 1) * page < end ? (at / page + 1) * page : end;
        if (at / page / 512 * 512 != first) {
            first = at / page / 512 * 512;
            REQUIRE(pread(pagemap, entries, sizeof(entries), first * 8) == sizeof(entries));
        }
        bytes += entries[at / page - first] >> 63 ? (long)(stop - at) : 0;
    }
    return bytes;
}

/* ROW. A block's overhead is its padding, and the header that glibc puts before it. */
COMMAND(truth)
{
    long bytes = resident_in(NULL, 0);

    for (const struct extent *each = extents; each < extents + extent_count; each++) {
        int is_live_block = each->is_block && each->size;
        size_t usable = is_live_block ? malloc_usable_size(each->start) : each->size;

        if (each->row == number[0])
            bytes += resident_in(each->start, each->row == BEFORE ? usable : each->size);
        if (number[0] == OVERHEAD && is_live_block)
            bytes += 8 + (each->row == BEFORE
                              ? 0
                              : resident_in(each->start + each->size, usable - each->size));
    }
    return bytes;
}

static int add_image(struct dl_phdr_info *info, size_t size, void *unused)
{
    (void)size, (void)unused;
    for (const ElfW(Phdr) *part = info->dlpi_phdr; part < info->dlpi_phdr + info->dlpi_phnum;
         part++) {
        size_t start = info->dlpi_addr + part->p_vaddr;

        if (part->p_type == PT_LOAD)
            add((char *)(start / page * page), pages_of(start % page + part->p_memsz), IMAGES, 0);
    }
    return 0;
}

/* SEED FILE */
int main(int argc, char **argv)
{
    static const struct command commands[] = {{"plant", plant}, {"truth", truth}, {0}};

    REQUIRE(argc == 3);
    seed[1] = (unsigned short)atol(argv[1]);
    seed[2] = (unsigned short)(atol(argv[1]) * 40503 >> 3);
    file_path = argv[2];
    page = getpagesize();
    pagemap = open("/proc/self/pagemap", O_RDONLY);
    sem_init(&thread_is_ready, 0, 0);
    dl_iterate_phdr(add_image, NULL);
    return serve(commands);
}
#endif
