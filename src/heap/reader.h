/* A window on a source. It reads ahead where blocks are small, reads single headers where they are
 * large. */
#pragma once

#include "source.h"

#include "nmtbpf/heap/heap.h"

#define READER_MAX_PEEK HEAP_PAGE_BYTES

/* The file behind the addresses from `start`, kept open. It may be longer than its mapping.
 */
struct backing {
    struct target_file *file; /* or NULL */
    uint64_t start, mapped_end, file_offset;
    bool shared;
};

struct reader {
    uint64_t window_start, window_size;
    uint8_t *window;

    const struct heap_source *source;
    const struct heap_walk_options *options;
    struct backing backing;
    struct state_batch *batches;
    uint64_t generation; /* of the batches that are current */
    uint64_t reach;      /* how much the last fill asked for */
    uint64_t fills;
    bool met_swap; /* a read was declined because the page is in swap */
    int failure;   /* -ECANCELED, -ESRCH and the like; once set, every read fails */

    const char *step;
    uint64_t done, total, work;
};

void reader_init(struct reader *reader, const struct heap_source *source,
                 const struct heap_walk_options *options);
void reader_release(struct reader *reader);

/* Takes the descriptor, and closes the previous one. */
void reader_set_backing(struct reader *reader, struct backing backing);
/* Drops what has been read, so that the next read sees the heap as it is now. */
void reader_forget(struct reader *reader);

/* Names the step for progress; the caller adds to `done`. */
void reader_begin_step(struct reader *reader, const char *step, uint64_t total);
/* Counts work, in units that cost about as much as copying a byte. False once it should stop. */
bool reader_spend(struct reader *reader, uint64_t work);

enum page_state reader_page_state(struct reader *reader, uint64_t address);
/* The first address in [start, end) on a page that is not absent, or `end`. */
uint64_t reader_skip_absent(struct reader *reader, uint64_t start, uint64_t end);
/* Likewise for a search, which may pass over the middle of a vast range: see target_next_present.
 */
uint64_t reader_skip_reserved(struct reader *reader, uint64_t start, uint64_t end);

/* Reads all of it as it is now, and leaves the window alone. */
bool reader_copy(struct reader *reader, uint64_t address, void *buffer, size_t size);

const void *reader_fill(struct reader *reader, uint64_t address, size_t size);

/* `size` bytes at the 8-aligned `address`, valid until the next call; NULL if they are unreadable.
 */
static inline const void *reader_peek(struct reader *reader, uint64_t address, size_t size)
{
    uint64_t offset = address - reader->window_start;

    if (offset < reader->window_size && size <= reader->window_size - offset)
        return reader->window + offset;
    return reader_fill(reader, address, size);
}

/* 0 if it is unreadable. */
static inline uint64_t reader_word(struct reader *reader, uint64_t address)
{
    const uint64_t *word = address % 8 ? NULL : reader_peek(reader, address, sizeof(*word));

    return word ? *word : 0;
}

static inline uint64_t distance(uint64_t a, uint64_t b)
{
    return a > b ? a - b : b - a;
}
