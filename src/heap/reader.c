#include "reader.h"

#define WINDOW_BYTES (256 << 10)
#define MIN_REACH 128
/* Copying this much costs about as much as one system call. */
#define CALL_WORK (8 << 10)
#define WORK_PER_TICK (2 << 20)
#define ADDRESS_LIMIT (1ULL << 56)

/* Page states are fetched in batches and cached, two bits a page, in a table of fixed size. */
#define BATCH_PAGES 512
#define BATCH_BYTES ((uint64_t)BATCH_PAGES * HEAP_PAGE_BYTES)
#define BATCH_SLOTS 2048

struct state_batch {
    uint64_t start, generation;
    bool all_absent;
    uint8_t states[BATCH_PAGES / 4];
};

void reader_init(struct reader *reader, const struct heap_source *source,
                 const struct heap_walk_options *options)
{
    *reader = (struct reader){
        .window = mem_buffer(WINDOW_BYTES + 2 * READER_MAX_PEEK),
        .source = source,
        .options = options,
        .batches = mem_alloc(BATCH_SLOTS, sizeof(struct state_batch)),
        .generation = 1,
        .step = "",
    };
}

void reader_release(struct reader *reader)
{
    target_file_close(reader->backing.file);
    free(reader->window);
    free(reader->batches);
}

void reader_set_backing(struct reader *reader, struct backing backing)
{
    target_file_close(reader->backing.file);
    reader->backing = backing;
    reader->window_size = 0;
}

void reader_forget(struct reader *reader)
{
    reader->window_size = 0;
    reader->reach = 0;
    reader->generation++;
}

void reader_begin_step(struct reader *reader, const char *step, uint64_t total)
{
    reader->step = step;
    reader->done = 0;
    reader->total = total;
}

bool reader_spend(struct reader *reader, uint64_t work)
{
    const struct heap_walk_options *options = reader->options;

    reader->work += work;
    if (reader->work >= WORK_PER_TICK && !reader->failure) {
        reader->work = 0;
        if (options->keep_going &&
            !options->keep_going(options->context, reader->step, MIN(reader->done, reader->total),
                                 reader->total))
            reader->failure = -ECANCELED;
    }
    return !reader->failure;
}

static void fetch_batch(struct reader *reader, struct state_batch *batch, uint64_t start)
{
    const struct heap_source *source = reader->source;
    uint8_t states[BATCH_PAGES], any = 0;

    *batch = (struct state_batch){start, reader->generation, .all_absent = true};
    if (!reader_spend(reader, 8 * CALL_WORK))
        return;

    int rc = source->page_states(source->context, start, BATCH_PAGES, states);

    if (rc) {
        reader->failure = rc;
        return;
    }
    for (size_t i = 0; i < BATCH_PAGES; i += 4) {
        batch->states[i / 4] =
            states[i] | states[i + 1] << 2 | states[i + 2] << 4 | states[i + 3] << 6;
        any |= batch->states[i / 4];
    }
    batch->all_absent = !any;
}

_Static_assert(PAGE_ABSENT == 0 && PAGE_SWAPPED < 4, "a state takes two bits");

static const struct state_batch *batch_at(struct reader *reader, uint64_t address)
{
    uint64_t start = align_down(address, BATCH_BYTES);
    struct state_batch *batch = &reader->batches[address / BATCH_BYTES % BATCH_SLOTS];

    if (batch->start != start || batch->generation != reader->generation)
        fetch_batch(reader, batch, start);
    return batch;
}

static bool past_mapping(const struct reader *reader, uint64_t address)
{
    return reader->backing.file && address >= reader->backing.mapped_end;
}

enum page_state reader_page_state(struct reader *reader, uint64_t address)
{
    size_t page = address / HEAP_PAGE_BYTES % BATCH_PAGES;

    if (past_mapping(reader, address))
        return PAGE_ABSENT;
    return batch_at(reader, address)->states[page / 4] >> (page % 4 * 2) & 3;
}

static uint64_t skip(struct reader *reader, uint64_t start, uint64_t end, uint64_t longest_leap)
{
    const struct heap_source *source = reader->source;

    while (start < end && !reader->failure && !past_mapping(reader, start)) {
        if (batch_at(reader, start)->all_absent) {
            start = MIN(align_down(start, BATCH_BYTES) + BATCH_BYTES, end);
            start = source->next_present(source->context, start,
                                         start + MIN(end - start, longest_leap));
        } else if (reader_page_state(reader, start) == PAGE_ABSENT) {
            start = align_down(start, HEAP_PAGE_BYTES) + HEAP_PAGE_BYTES;
        } else {
            return start;
        }
    }
    return end;
}

uint64_t reader_skip_absent(struct reader *reader, uint64_t start, uint64_t end)
{
    return skip(reader, start, end, TARGET_EDGE_BYTES);
}

uint64_t reader_skip_reserved(struct reader *reader, uint64_t start, uint64_t end)
{
    return skip(reader, start, end, UINT64_MAX);
}

static ssize_t read_some(struct reader *reader, uint64_t start, uint64_t end, uint8_t *into)
{
    const struct heap_source *source = reader->source;
    const struct backing *backing = &reader->backing;

    if (backing->file && start >= backing->start) {
        uint64_t file_end = backing->shared ? end : reader_skip_absent(reader, start, end);

        if (file_end > start)
            return target_read_backing(backing->file, start - backing->start + backing->file_offset,
                                       into, file_end - start);
    }

    ssize_t got = source->read_some(source->context, start, into, end - start);

    if (got == -ESRCH || got == -EPERM || got == -EACCES || got == -EIO)
        reader->failure = (int)got;
    return got;
}

bool reader_copy(struct reader *reader, uint64_t address, void *buffer, size_t size)
{
    if (address >= ADDRESS_LIMIT || !reader_spend(reader, CALL_WORK + size))
        return false;
    for (size_t done = 0; done < size;) {
        ssize_t got = read_some(reader, address + done, address + size, (uint8_t *)buffer + done);

        reader->met_swap |= got == -EINSWAP;
        if (got <= 0)
            return false;
        done += got;
    }
    return true;
}

/* Reads on from the window's end: up to `needed`, and towards `wanted` if that comes with it. */
static void extend_window(struct reader *reader, uint64_t needed, uint64_t wanted)
{
    for (uint64_t at = reader->window_start; at < needed;) {
        ssize_t got = read_some(reader, at, wanted, reader->window + reader->window_size);

        reader->met_swap |= got == -EINSWAP;
        if (got <= 0)
            return;
        reader->window_size += got;
        at += got;
    }
}

const void *reader_fill(struct reader *reader, uint64_t address, size_t size)
{
    uint64_t old_start = reader->window_start, old_end = old_start + reader->window_size;
    bool ahead = address >= old_start && address < old_end + CALL_WORK;
    /* Free lists run backwards through memory that was freed in order. */
    bool behind = address < old_start && old_start - address < CALL_WORK;

    reader->reach = ahead || behind ? MIN(reader->reach * 2, WINDOW_BYTES) : 0;
    reader->reach = MAX(reader->reach, MIN_REACH);
    reader->window_size = 0;
    reader->fills++;
    if (address >= ADDRESS_LIMIT || size > READER_MAX_PEEK ||
        !reader_spend(reader, CALL_WORK + reader->reach))
        return NULL;

    uint64_t start = address, needed = address + size;

    while (behind && start && address - start < reader->reach &&
           reader_page_state(reader, start - 1) == PAGE_RESIDENT)
        start = MAX(align_down(start - 1, HEAP_PAGE_BYTES), address - MIN(address, reader->reach));
    reader->window_start = start;
    extend_window(reader, needed, needed + (behind ? MIN_REACH : reader->reach));
    /* The pages behind may be another mapping's, which cannot be read. */
    if (start + reader->window_size < address) {
        reader->window_start = start = address;
        reader->window_size = 0;
        extend_window(reader, needed, needed);
    }
    if (reader->failure || start + reader->window_size < needed) {
        reader->window_size = 0;
        return NULL;
    }
    return reader->window + (address - start);
}
