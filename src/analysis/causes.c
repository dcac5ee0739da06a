/* A function is a pool if it has a name such as arena_alloc and gets chunks of one size or of round
 * sizes, or if its blocks double, are never freed and have several callers. One large size for
 * several unrelated callers, with no telling name, only may be one.
 *
 * It is a wrapper of malloc if another caller frees what it gets there, and it is named like an
 * allocator or serves several sizes. */
#include "causes.h"

#include "nmtbpf/base/table.h"
#include "nmtbpf/model/folding.h"

#include <ctype.h>

/* Naming so many takes a few hundredths of a second. */
#define MAX_EVIDENCE_SITES 8192
/* The smallest chunks in common use, an obstack's, are just under 4 KB; a program's own may be
 * less.
 */
#define MIN_CHUNK_BYTES 2000
/* A plain buffer is often a page or two, so without a telling name it takes more. */
#define MIN_NAMELESS_CHUNK_BYTES 16000
/* Pools ask for a round size, give or take a header. */
#define ROUND_BYTES 1024
#define HEADER_BYTES 64
/* A pool also gets blocks of their own for requests that are too large for a chunk. */
#define ONE_SIZE_PERCENT 90
#define SEVERAL 3
/* Fewer blocks say nothing of whether they are freed, or are one buffer that changes hands. */
#define MANY_BLOCKS 8
/* The function that gets a chunk, and those that may stand between it and the pool's users. */
#define MAKER_FRAMES 3

enum role {
    PLAIN,
    WRAPPER,
    LIKE_POOL,
    POOL
};

/* A function that calls the allocator, with all its sites. */
struct maker {
    VEC(const struct site *) sites;
    size_t own_frames; /* that all the stacks share, from the function's own outwards */
    enum role role;
    bool has_tidy_caller;
};

struct covered_site {
    struct site_maker made;
    struct maker *maker; /* NULL without a stack */
    bool is_covered;
};

struct causes {
    const struct report *report;
    struct covered_site *sites; /* as in the report */
    struct table makers;
    struct arena arena;
};

static const struct covered_site *covered(const struct causes *causes, const struct site *site)
{
    return &causes->sites[site - causes->report->sites.items];
}

/* The frame so many calls out from the maker's, or NULL. */
static const struct frame *frame_above(const struct causes *causes, const struct site *site,
                                       size_t calls)
{
    size_t index = covered(causes, site)->made.index + calls;

    return index < site->frame_count ? site->frames[index] : NULL;
}

static size_t count_own_frames(const struct causes *causes, const struct maker *maker)
{
    for (size_t calls = 1; calls <= MAKER_FRAMES; calls++) {
        uint64_t first = frame_hash_function(0, frame_above(causes, maker->sites.items[0], calls));

        vec_for_each (site, &maker->sites) {
            if (frame_hash_function(0, frame_above(causes, *site, calls)) != first)
                return calls;
        }
    }
    return 1;
}

/* Instances of one template, or functions that differ by a number, are related. */
static uint64_t hash_family(const struct frame *frame)
{
    if (!frame || !frame->function)
        return frame_hash_function(0, frame);
    return hash_bytes(0, frame->function, MAX(strcspn(frame->function, "<(0123456789"), 1));
}

static int64_t block_bytes(const struct site *site)
{
    return site->allocated_count > 0 ? site->allocated_bytes / site->allocated_count : 0;
}

static bool is_tidy(const struct site *site)
{
    return site->allocated_count >= MANY_BLOCKS && site->live_count <= site->allocated_count / 4;
}

static bool is_round(const struct site *site)
{
    int64_t over = site->allocated_bytes % ROUND_BYTES;

    return MIN(over, ROUND_BYTES - over) <= HEADER_BYTES * site->allocated_count;
}

struct evidence {
    int64_t blocks, live_blocks, bytes;
    int64_t commonest_bytes; /* of a block, if one size has a majority */
    size_t holding_callers;  /* unrelated ones */
    bool one_size, all_round, has_tidy_caller;
    uint64_t sizes; /* a bit for each power of two */
};

/* By Boyer and Moore's vote. */
static int64_t commonest_size(const struct maker *maker)
{
    int64_t size = 0, lead = 0;

    vec_for_each (site, &maker->sites) {
        lead += block_bytes(*site) == size ? (*site)->allocated_count : -(*site)->allocated_count;
        if (lead < 0) {
            size = block_bytes(*site);
            lead = -lead;
        }
    }
    return size;
}

static struct evidence gather(const struct causes *causes, const struct maker *maker)
{
    struct evidence seen = {.commonest_bytes = commonest_size(maker), .all_round = true};
    struct table holding = {0};
    int64_t alike = 0;

    vec_for_each (each, &maker->sites) {
        const struct site *site = *each;
        uint64_t size = 1ULL << (63 - __builtin_clzll(block_bytes(site) + HEADER_BYTES));

        seen.blocks += site->allocated_count;
        seen.live_blocks += site->live_count;
        seen.bytes += site->allocated_bytes;
        seen.all_round &= is_round(site);
        seen.sizes |= size;
        alike += block_bytes(site) == seen.commonest_bytes ? site->allocated_count : 0;
        if (site->live_count > 0 && !is_tidy(site))
            table_put(&holding, hash_family(frame_above(causes, site, maker->own_frames)), each);
    }
    vec_for_each (site, &maker->sites)
        seen.has_tidy_caller |=
            is_tidy(*site) &&
            !table_get(&holding, hash_family(frame_above(causes, *site, maker->own_frames)));
    seen.one_size = alike >= seen.blocks * ONE_SIZE_PERCENT / 100.0;
    seen.holding_callers = holding.count;
    table_release(&holding);
    return seen;
}

/* Whether a word of the function's name begins with one of `words`. */
static bool mentions(const struct frame *frame, const char *const *words)
{
    const char *name = frame && frame->function ? frame->function : "";
    int depth = 0;

    for (const char *at = name; *at && *at != '('; at++) {
        depth += (*at == '<') - (*at == '>');
        if (depth || (at > name && isalpha((unsigned char)at[-1]) && !isupper((unsigned char)*at)))
            continue;
        for (const char *const *word = words; *word; word++) {
            if (tolower((unsigned char)*at) == **word && strncasecmp(at, *word, strlen(*word)) == 0)
                return true;
        }
    }
    return false;
}

struct hints {
    bool pool, growth, allocation;
};

static struct hints read_names(const struct causes *causes, const struct maker *maker)
{
    static const char *const pools[] = {"arena",  "bump", "mempool", "obstack", "pool",
                                        "region", "slab", "zone",    NULL};
    static const char *const others[] = {"conn", "thread", "worker", NULL};
    static const char *const growth[] = {"block", "chunk", "expand", "extend",
                                         "grow",  "more",  "refill", NULL};
    static const char *const allocation[] = {"alloc",  "calloc", "dup",    "malloc", "realloc",
                                             "strdup", "xalloc", "zalloc", NULL};
    struct hints hints = {0};

    for (size_t calls = 0; calls < maker->own_frames; calls++) {
        const struct frame *frame = frame_above(causes, maker->sites.items[0], calls);

        hints.pool |= mentions(frame, pools) && !mentions(frame, others);
        hints.growth |= mentions(frame, growth);
        hints.allocation |= mentions(frame, allocation);
    }
    return hints;
}

/* Whether the sum is that of a round size which has doubled with each block. */
static bool doubles(const struct evidence *seen)
{
    if (seen->one_size || seen->blocks < SEVERAL || seen->blocks > 40)
        return false;

    int64_t unit = ROUND_BYTES * ((1LL << seen->blocks) - 1), over = seen->bytes % unit;

    return seen->bytes > unit / 2 && MIN(over, unit - over) <= HEADER_BYTES * seen->blocks;
}

static enum role judge_pool(const struct site *any, const struct frame *frame,
                            const struct evidence *seen, struct hints hints)
{
    bool is_shared = seen->holding_callers >= SEVERAL && !seen->has_tidy_caller;

    if (seen->blocks <= 0 || seen->bytes / seen->blocks < MIN_CHUNK_BYTES)
        return PLAIN;
    if (hints.pool && (seen->one_size || seen->all_round) &&
        (is_shared || hints.growth || hints.allocation))
        return POOL;
    /* An array that doubles frees its smaller blocks, and a pool keeps them. */
    if (doubles(seen) && seen->holding_callers > 1 && seen->live_blocks == seen->blocks)
        return POOL;
    if (!seen->one_size || seen->commonest_bytes < MIN_NAMELESS_CHUNK_BYTES)
        return PLAIN;
    if (any->kind == SITE_MMAP && frame_is_interpreter(frame) && seen->blocks >= SEVERAL)
        return POOL;
    return !is_shared ? PLAIN : hints.growth && hints.allocation ? POOL : LIKE_POOL;
}

static void judge(const struct causes *causes, struct maker *maker)
{
    const struct site *any = maker->sites.items[0];

    maker->own_frames = count_own_frames(causes, maker);

    struct evidence seen = gather(causes, maker);
    struct hints hints = read_names(causes, maker);

    maker->has_tidy_caller = seen.has_tidy_caller && seen.live_blocks >= MANY_BLOCKS;
    maker->role = judge_pool(any, frame_above(causes, any, 0), &seen, hints);
    /* A wrapper serves callers that free what they get, in whatever size they ask for. */
    if (maker->role == PLAIN && maker->has_tidy_caller &&
        (hints.allocation || __builtin_popcountll(seen.sizes) >= SEVERAL))
        maker->role = WRAPPER;
}

static void cover(struct causes *causes, const struct site *site, struct covered_site *entry)
{
    entry->is_covered = true;
    if (!site->frame_count)
        return;
    entry->made = site_maker(site);

    uint64_t key = frame_hash_function(site->kind, site->frames[entry->made.index]);

    entry->maker = table_get(&causes->makers, key);
    if (!entry->maker) {
        entry->maker = arena_alloc(&causes->arena, 1, sizeof(*entry->maker));
        table_put(&causes->makers, key, entry->maker);
    }
    vec_push(&entry->maker->sites, site);
}

struct causes *causes_create(struct report *report, const bool *wanted, site_namer name_site,
                             void *context)
{
    struct causes *causes = mem_alloc(1, sizeof(*causes));
    size_t count = report->sites.count, others = 0;

    causes->report = report;
    causes->sites = mem_alloc(count + 1, sizeof(*causes->sites));
    if (!memchr(wanted, true, count))
        return causes;
    for (size_t i = 0; i < count; i++) {
        if (!wanted[i] && others++ >= MAX_EVIDENCE_SITES)
            continue;
        if (name_site)
            name_site(&report->sites.items[i], context);
        cover(causes, &report->sites.items[i], &causes->sites[i]);
    }
    table_for_each (slot, &causes->makers)
        judge(causes, slot->value);
    return causes;
}

void causes_destroy(struct causes *causes)
{
    table_for_each (slot, &causes->makers)
        vec_free(&((struct maker *)slot->value)->sites);
    table_release(&causes->makers);
    arena_release(&causes->arena);
    free(causes->sites);
    free(causes);
}

bool causes_cover(const struct causes *causes, const struct site *site)
{
    return covered(causes, site)->is_covered;
}

struct cause cause_of(const struct causes *causes, const struct site *site)
{
    const struct covered_site *entry = covered(causes, site);
    const struct maker *maker = entry->maker;
    size_t first = entry->made.index;

    if (!maker)
        return (struct cause){.key = hash_text(site->kind, site->category)};

    struct cause cause = {0};

    if (entry->made.past_new_pool) {
        cause.kind = CAUSE_NEW_POOLS;
        first = entry->made.past_new_pool;
    } else if (entry->made.pool || maker->role == POOL) {
        return (struct cause){frame_hash_function(CAUSE_POOL, site->frames[first]), CAUSE_POOL,
                              .owner.frame = entry->made.pool ?: site->frames[first]};
    } else if (maker->role == WRAPPER) {
        first += maker->own_frames;
    }
    cause.owner = site_owner(causes->report, site, first);
    if (cause.owner.frame == frame_above(causes, site, 0)) {
        cause.kind = maker->role == LIKE_POOL ? CAUSE_LIKE_POOL : cause.kind;
        cause.has_tidy_caller = maker->has_tidy_caller;
    } else if (!cause.owner.through && first > entry->made.index &&
               !frame_is_interpreted(cause.owner.frame)) {
        cause.owner.through = site->frames[MIN(first, site->frame_count) - 1];
    }
    cause.key = frame_hash_function(0, cause.owner.frame);
    return cause;
}
