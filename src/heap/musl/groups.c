/* musl's malloc, from 1.2.1. A list of pages holds a record for each group of blocks. A group that
 * is a mapping of its own starts with the address of its record. */
#include "nmtbpf/base/table.h"
#include "nmtbpf/owner/owner.h"

enum area_word {
    AREA_NEXT = 1,
    AREA_RECORD_COUNT,
    AREA_WORDS,
};

enum record_word {
    RECORD_GROUP = 2,
    RECORD_PAGES = 4, /* above some flags; 0 for a group inside another */
    RECORD_WORDS,
};

#define PAGES_SHIFT 12
#define PAGE_WORDS (OWNER_PAGE_BYTES / sizeof(uint64_t))
#define RECORDS_PER_AREA ((PAGE_WORDS - AREA_WORDS) / RECORD_WORDS)

/* Returns how many there were. */
static size_t add_groups(struct inquiry *inquiry, uint64_t area, const uint64_t *words)
{
    size_t count = 0;

    for (size_t at = AREA_WORDS; at + RECORD_WORDS <= PAGE_WORDS; at += RECORD_WORDS) {
        uint64_t group = words[at + RECORD_GROUP], record;
        uint64_t size = (words[at + RECORD_PAGES] >> PAGES_SHIFT) * OWNER_PAGE_BYTES;

        if (!size || !inquiry_is_anonymous(inquiry, group, size) ||
            !inquiry_read(inquiry, group, &record, 1) || record != area + at * sizeof(*words))
            continue;
        inquiry_add(inquiry, (struct claim){group, group + size, CATEGORY_ALLOCATOR,
                                            .reach = CLAIM_ANONYMOUS});
        count++;
    }
    return count;
}

static void find_groups(struct inquiry *inquiry)
{
    struct slots roots = inquiry_roots(inquiry);
    struct table seen = {0};
    uint64_t words[PAGE_WORDS];

    vec_for_each (root, &roots.slots) {
        for (uint64_t area = root->value; area % OWNER_PAGE_BYTES == 0 && !table_get(&seen, area) &&
                                          inquiry_read(inquiry, area, words, PAGE_WORDS) &&
                                          words[AREA_RECORD_COUNT] == RECORDS_PER_AREA;
             area = words[AREA_NEXT]) {
            table_put(&seen, area, root);
            if (add_groups(inquiry, area, words))
                inquiry_add(inquiry, (struct claim){area, area + OWNER_PAGE_BYTES,
                                                    CATEGORY_ALLOCATOR, .reach = CLAIM_ANONYMOUS});
        }
    }
    table_release(&seen);
    vec_free(&roots.slots);
}

/* A stripped static program does not say which C library it has. */
static bool may_hold_musl(const struct loaded_code *module)
{
    return module->allocator ? strcmp(module->allocator, "musl") == 0
                             : elf_file_is_static(module->file);
}

const struct memory_owner musl_owner = {.lives_in = may_hold_musl, .claim = find_groups};
