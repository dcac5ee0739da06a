/* In words, with the one that is sighted starred:
 *
 *                   libstdc++                                 libc++
 *   string          *data, length, capacity                   allocated | 1, length, *data
 *   vector          *begin, end, end of storage               the same
 *   list            *first, last, count                       *last, first, count
 *   map, set        colour, *root, least, greatest, count     *least, root, count
 *   unordered       *buckets, number, first, count, load      the same
 *   deque           *map, size, and for each end: item,       *map, begin, end, end of storage,
 *                   chunk, end of chunk, place in the map     start, count
 */
#include "patterns.h"

#define LEAST_POINTER (64 << 10)
#define GNU_SHORT_STRING 15
#define LLVM_SHORT_STRING 22
#define GNU_LEAST_DEQUE_MAP 8

#define CHECK_ATTEMPTS 3
/* glibc adds less than this to a request, unless it maps it. */
#define MAX_CHUNK_SLACK 40
#define LEAST_MAPPED_CHUNK (128 << 10)

/* Whether an allocator would give this block for that request. */
static bool fits(const struct used_block *block, uint64_t request)
{
    if (!request || request > block->usable)
        return false;
    if (!block->span->header_bytes)
        return block->usable - request <= block->usable / 3 + 2 * WORD_BYTES;
    return block->usable - request <=
           MAX_CHUNK_SLACK + (request >= LEAST_MAPPED_CHUNK ? page_size() : 0);
}

static bool is_pointer(uint64_t word)
{
    return word >= LEAST_POINTER && word <= ADDRESS_MASK && word % WORD_BYTES == 0;
}

static void guess(struct pattern *pattern, struct header header)
{
    pattern->guesses[pattern->guess_count++] = header;
}

/* The bytes [from, to) of the sighted array are in use. A word that is only partly so is what is
 * left of an old pointer, and may now lead to the start of another block. */
static struct header array_header(enum header_kind kind, uint64_t from, uint64_t to)
{
    return (struct header){.from = MIN(from / WORD_BYTES, UINT32_MAX),
                           .to = MIN(to / WORD_BYTES, UINT32_MAX),
                           .kind = kind};
}

static bool is_string(const struct sighting *at, unsigned dialects)
{
    const uint64_t *word = at->word;

    return ((dialects & DIALECT_GNU) && at->after >= 2 && word[2] > GNU_SHORT_STRING &&
            word[1] <= word[2] && fits(&at->target, word[2] + 1)) ||
           ((dialects & DIALECT_LLVM) && at->before >= 2 && word[-2] % WORD_BYTES == 1 &&
            word[-2] > LLVM_SHORT_STRING && word[-1] < word[-2] - 1 &&
            fits(&at->target, word[-2] - 1));
}

static bool match_hash(const struct sighting *at, size_t block_count, struct pattern *pattern)
{
    const uint64_t *word = at->word;
    float load;

    if (at->after < 4 || word[1] > at->target.usable || !fits(&at->target, word[1] * WORD_BYTES) ||
        word[3] > 2 * block_count || (word[3] ? !is_pointer(word[2]) : word[2]))
        return false;
    memcpy(&load, &word[4], sizeof(load));
    if (!(load >= 0.01F && load <= 1000))
        return false;
    guess(pattern, array_header(HEADER_HASH, 0, word[1] * WORD_BYTES));
    return true;
}

static bool is_deque_end(const uint64_t *end)
{
    return is_pointer(end[1]) && end[0] >= end[1] && end[0] < end[2] && end[3] % WORD_BYTES == 0;
}

static bool match_deque(const struct sighting *at, unsigned dialects, struct pattern *pattern)
{
    const uint64_t *word = at->word, map = word[0];

    if ((dialects & DIALECT_GNU) && at->after >= 9 && word[1] >= GNU_LEAST_DEQUE_MAP &&
        word[1] <= at->target.usable && fits(&at->target, word[1] * WORD_BYTES) &&
        is_deque_end(word + 2) && is_deque_end(word + 6) && word[5] >= map && word[9] >= word[5] &&
        word[9] - map < word[1] * WORD_BYTES) {
        guess(pattern, array_header(HEADER_DEQUE, word[5] - map, word[9] - map + WORD_BYTES));
        pattern->own_words = 9;
    } else if ((dialects & DIALECT_LLVM) && at->after >= 5 && word[1] >= map && word[2] > word[1] &&
               word[3] >= word[2] && is_pointer(word[1] | word[2] | word[3]) &&
               fits(&at->target, word[3] - map) && word[4] < LEAST_POINTER &&
               word[5] / HEAP_PAGE_BYTES <= (word[2] - word[1]) / WORD_BYTES) {
        guess(pattern, array_header(HEADER_DEQUE, word[1] - map, word[2] - map));
        pattern->own_words = 3;
    }
    return pattern->own_words;
}

static void match_vector(const struct sighting *at, struct pattern *pattern)
{
    const uint64_t *word = at->word;

    if (at->after < 2 || word[1] < word[0] || word[2] < word[1] ||
        !fits(&at->target, word[2] - word[0]))
        return;
    pattern->kind = EDGE_VECTOR;
    pattern->own_words = 2;
    if (word[1] - word[0] + WORD_BYTES <= at->target.usable && pattern->guess_count < MAX_GUESSES)
        guess(pattern, array_header(HEADER_VECTOR, 0, word[1] - word[0]));
}

/* How a container's node points back to the header, in words. */
static const struct {
    int from;   /* the header's word that leads to the node, counted from the sighted one */
    int slot;   /* the node's word that leads back */
    int header; /* where that leads to, likewise from the sighted one */
} ways_back[] = {
    [HEADER_GNU_TREE] = {0, 1, -1},
    [HEADER_LLVM_TREE] = {1, 2, 1},
    [HEADER_LIST] = {0, 1, 0},
};

bool header_is_there(const struct target *target, enum header_kind kind, uint64_t address)
{
    uint64_t node, earlier = 0, back;

    for (int i = 0; i < CHECK_ATTEMPTS; i++, earlier = node) {
        if (!target_read(target, address + ways_back[kind].from * WORD_BYTES, &node,
                         sizeof(node)) ||
            node == earlier ||
            !target_read(target, node + ways_back[kind].slot * WORD_BYTES, &back, sizeof(back)))
            return false;
        if (back == address + ways_back[kind].header * WORD_BYTES)
            return true;
    }
    return false;
}

static void guess_nodes(struct pattern *pattern, enum header_kind kind, uint64_t count)
{
    if (pattern->guess_count < MAX_GUESSES)
        guess(pattern, (struct header){.count = count, .kind = kind});
}

/* The links of a node with a small number in it look like a header, and nodes are many. */
static bool may_be_in_node(const struct sighting *at)
{
    if (!at->source_usable ||
        (at->target.usable && at->source_usable + SIZE_SLACK - at->target.usable > 2 * SIZE_SLACK))
        return false;
    return !at->offset || (at->offset == WORD_BYTES && is_pointer(at->word[2])) ||
           (at->offset == 2 * WORD_BYTES && (uint32_t)at->word[-2] <= 1 &&
            is_pointer(at->word[-1]));
}

static void match_nodes(const struct sighting *at, unsigned dialects, size_t block_count,
                        struct pattern *pattern)
{
    const uint64_t *word = at->word;
    uint64_t most = MIN(2 * block_count, UINT32_MAX);

    if (at->after < 2 || !is_pointer(word[1]) || may_be_in_node(at))
        return;
    if ((dialects & DIALECT_GNU) && at->before && at->after >= 3 && !(uint32_t)word[-1] &&
        is_pointer(word[2]) && word[3] - 1 < most && (word[3] == 1) == (word[1] == word[2]))
        guess_nodes(pattern, HEADER_GNU_TREE, word[3]);
    if ((dialects & DIALECT_LLVM) && word[2] - 1 < most)
        guess_nodes(pattern, HEADER_LLVM_TREE, word[2]);
    if (word[2] - 1 < most && (word[2] == 1) == (word[0] == word[1]))
        guess_nodes(pattern, HEADER_LIST, word[2]);
}

struct pattern match_pattern(const struct sighting *sighting, unsigned dialects, size_t block_count)
{
    struct pattern pattern = {.kind = EDGE_START};

    if (match_hash(sighting, block_count, &pattern) || match_deque(sighting, dialects, &pattern))
        return pattern;
    if (is_string(sighting, dialects)) {
        pattern.kind = EDGE_STRING;
        return pattern;
    }
    match_nodes(sighting, dialects, block_count, &pattern);
    match_vector(sighting, &pattern);
    return pattern;
}
