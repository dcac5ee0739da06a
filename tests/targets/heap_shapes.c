/* Shapes its malloc heap on command, and says what it knows of it. Each line of stdin gets a line
 * in answer. Its own books are in static memory and it uses no stdio stream, so the heap holds only
 * what the commands put there. */
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#if !__GLIBC_PREREQ(2, 33)
#define mallinfo2 mallinfo
#endif

#define MAX_THREADS 4
#define MAX_BLOCKS (1 << 18)
#define PAGE 4096

struct worker {
    pthread_t thread;
    sem_t go, done;
    void (*job)(struct worker *worker);
    uint64_t seed;
    char *marker; /* all of the arena before it is the C library's own */
    size_t count;
    char *blocks[MAX_BLOCKS];
};

static struct worker workers[MAX_THREADS]; /* the first is the main thread */
static long thread_count = 1, first, second, third;
static void *volatile sink;
static uintptr_t main_heap;

static uint64_t below(struct worker *worker, uint64_t bound)
{
    worker->seed = worker->seed * 6364136223846793005ULL + 1442695040888963407ULL;
    return (worker->seed >> 33) % bound;
}

static char *filled(char *block, size_t size)
{
    if (!block)
        abort();
    sink = memset(block, 0x5a, size);
    return block;
}

static char *any_block(struct worker *worker)
{
    uint64_t kind = below(worker, 1000);
    size_t size = 1 + below(worker, kind < 500 ? 120 : kind < 900 ? 1100 : 20000);

    if (kind == 999)
        size += 300000;
    return filled(malloc(size), size);
}

static void mark(struct worker *worker)
{
    /* The first calls make the thread's cache. */
    free(sink = malloc(24));
    sink = malloc(24);
    worker->marker = malloc(2000);
}

static void mix(struct worker *worker)
{
    for (long i = 0; i < first; i++)
        worker->blocks[worker->count++] = any_block(worker);
    for (size_t i = 0; i < worker->count; i++) {
        /* Whole stretches, and single blocks elsewhere. */
        if (i / 500 % 4 == 1 || below(worker, 3) == 0) {
            free(worker->blocks[i]);
            worker->blocks[i] = NULL;
        }
    }
}

static __attribute__((noinline)) char *make_survivor(void)
{
    char *block = malloc(64);

    return filled(block, 64);
}

/* `first` buffers of `second` bytes are freed, around a small block after every `third`. */
static void survive(struct worker *worker)
{
    char **buffers = NULL;

    for (long i = 0; i < first; i++) {
        char **buffer = (char **)filled(malloc(second), second);

        *buffer = (char *)buffers;
        buffers = buffer;
        if (i % third == third - 1)
            worker->blocks[worker->count++] = make_survivor();
    }
    for (char **next; buffers; buffers = next) {
        next = (char **)*buffers;
        free(buffers);
    }
}

/* `first` blocks of `second` bytes, of which every `third` is freed. */
static void fill(struct worker *worker)
{
    void **doomed = NULL;

    (void)worker;
    for (long i = 0; i < first; i++) {
        void **block = sink = malloc(second);

        if (i % third == 0) {
            *block = doomed;
            doomed = block;
        }
    }
    for (void **next; doomed; doomed = next) {
        next = *doomed;
        free(doomed);
    }
}

static void churn(struct worker *worker)
{
    sem_post(&worker->done);
    for (uint64_t round = 0;; round++) {
        char **slot = &worker->blocks[below(worker, first)];

        free(*slot);
        *slot = any_block(worker);
        if (round % 200000)
            continue;
        /* The heap shrinks, too. */
        for (long i = 0; i < first; i++) {
            free(worker->blocks[i]);
            worker->blocks[i] = NULL;
        }
        malloc_trim(0);
    }
}

static void *serve(void *context)
{
    for (struct worker *worker = context;;) {
        sem_wait(&worker->go);
        worker->job(worker);
        sem_post(&worker->done);
    }
    return NULL;
}

static void on_threads(long from, void (*job)(struct worker *worker))
{
    for (long i = from; i < thread_count; i++) {
        workers[i].job = job;
        if (i == 0) {
            job(&workers[0]);
        } else {
            sem_post(&workers[i].go);
            sem_wait(&workers[i].done);
        }
    }
}

/* Blocks with mappings of their own: aligned, grown, untouched, and merged with plain memory. */
static void map_blocks(struct worker *worker)
{
    for (size_t alignment = 16; alignment <= 65536; alignment *= 4) {
        char *block = memalign(alignment, 40 << 20);
        char *plain =
            mmap(NULL, 1 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

        filled(plain, 1 << 20);
        worker->blocks[worker->count++] = alignment == 256 ? realloc(block, 50 << 20) : block;
    }
}

/* `first` pages of plain memory, each of which starts like a chunk of one page. */
static void map_lookalikes(void)
{
    const size_t pages = first;
    char *start = mmap(NULL, (pages + 1) * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    mprotect(start + PAGE, pages * PAGE, PROT_READ | PROT_WRITE);
    for (size_t page = 1; page <= pages; page++)
        ((size_t *)(start + page * PAGE))[1] = PAGE | 2;
}

static void write_extent(int fd, uintptr_t start, uintptr_t end)
{
    uint64_t extent[] = {start, end};

    if (write(fd, extent, sizeof(extent)) < 0)
        abort();
}

/* A chunk starts 16 bytes before its block, whose last 8 bytes lie in the next chunk. */
static void write_chunk(int fd, char *block)
{
    size_t usable = malloc_usable_size(block);
    uintptr_t start = (uintptr_t)block - 16, end = (uintptr_t)block + usable - 8;

    if (((size_t *)start)[1] &
        2) /* it has a mapping to itself, and says how far into that it lies */
        write_extent(fd, start - *(size_t *)start, (end + PAGE - 1) & -PAGE);
    else
        write_extent(fd, start, end);
}

static void write_chunks(const char *path)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0600);

    for (struct worker *worker = workers; worker < workers + thread_count; worker++) {
        uintptr_t marker = (uintptr_t)worker->marker - 16;

        write_extent(fd, (worker == workers ? main_heap : marker) & -PAGE, marker);
        write_chunk(fd, worker->marker);
        for (size_t i = 0; i < worker->count; i++) {
            if (worker->blocks[i])
                write_chunk(fd, worker->blocks[i]);
        }
    }
    close(fd);
}

static void write_blocks(const char *path)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0600);

    for (struct worker *worker = workers; worker < workers + thread_count; worker++) {
        for (size_t i = 0; i <= worker->count; i++) {
            char *block = i < worker->count ? worker->blocks[i] : worker->marker;

            if (block)
                write_extent(fd, (uintptr_t)block, (uintptr_t)block + malloc_usable_size(block));
        }
    }
    close(fd);
}

static void damage(void)
{
    size_t *block = (size_t *)workers[0].blocks[workers[0].count / 2];

    block[-1] = first;
}

static void obey(char *line)
{
    sscanf(line, "%*s %ld %ld %ld", &first, &second, &third);
    if (strstr(line, "mix ") == line)
        on_threads(0, mix);
    else if (strstr(line, "survive ") == line)
        on_threads(thread_count - 1, survive);
    else if (strstr(line, "fill ") == line)
        on_threads(thread_count - 1, fill);
    else if (strstr(line, "churn ") == line)
        on_threads(1, churn);
    else if (strstr(line, "chunks ") == line)
        write_chunks(line + strlen("chunks "));
    else if (strstr(line, "blocks ") == line)
        write_blocks(line + strlen("blocks "));
    else if (strstr(line, "damage ") == line)
        damage();
    else if (strstr(line, "sbrk ") == line)
        filled(sbrk(first), first);
    else if (strcmp(line, "map") == 0)
        map_blocks(&workers[0]);
    else if (strstr(line, "lookalikes ") == line)
        map_lookalikes();
    else if (strcmp(line, "block_brk") == 0)
        sink = mmap((char *)sbrk(0) + 256 * PAGE, PAGE, PROT_NONE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    else if (strcmp(line, "trim") == 0)
        malloc_trim(0);
    else if (strcmp(line, "info") != 0)
        abort();
}

static void answer(void)
{
    struct mallinfo2 info = mallinfo2();
    char text[256];
    int length =
        snprintf(text, sizeof(text),
                 "{\"used\": %zu, \"free\": %zu, \"mmapped\": %zu, \"free_chunks\": %zu}\n",
                 (size_t)info.uordblks, (size_t)info.fordblks, (size_t)info.hblkhd,
                 (size_t)info.ordblks + info.smblks);

    if (write(STDOUT_FILENO, text, length) < 0)
        abort();
}

int main(int argc, char **argv)
{
    char line[4096];
    size_t length = 0;

    /* Or khugepaged may fill in the pages that a test has seen absent. */
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    main_heap = (uintptr_t)sbrk(0) - mallinfo2().arena;
    if (argc > 1)
        thread_count = atol(argv[1]);
    for (long i = 0; i < thread_count; i++) {
        workers[i].seed = i + 1;
        sem_init(&workers[i].go, 0, 0);
        sem_init(&workers[i].done, 0, 0);
        if (i > 0)
            pthread_create(&workers[i].thread, NULL, serve, &workers[i]);
    }
    on_threads(0, mark);
    while (length < sizeof(line) && read(STDIN_FILENO, line + length, 1) == 1) {
        if (line[length++] != '\n')
            continue;
        line[length - 1] = '\0';
        length = 0;
        obey(line);
        answer();
    }
    return 0;
}
