/* How an allocator or a runtime claims memory. Each range comes from the owner's own structures,
 * checked against themselves; none from its size, its place or its neighbours. */
#pragma once

#include "nmtbpf/elf/elf_file.h"
#include "nmtbpf/owner/claim.h"
#include "nmtbpf/target/remote.h"

/* The smallest that a page can be: what is mapped is aligned to this on any kernel. */
#define OWNER_PAGE_BYTES 4096

/* One executable mapping of a file. */
struct loaded_code {
    uint64_t start, end, bias;
    struct elf_file *file;
    const char *name;
    const char *allocator;    /* the one that the file holds, or NULL */
    bool has_nameless_malloc; /* one without the symbols that would tell which it is */
};

/* The malloc blocks that an owner counts as live in a category, whenever they were made. */
struct owned_blocks {
    const char *category;
    int64_t bytes, count;
};

/* The names in it last as long as the owner's state. */
struct owner_answer {
    struct claim_list ranges; /* all but standing ones are dated by the caller */
    VEC(struct owned_blocks) blocks;
};

struct inquiry {
    const struct target *target;
    const struct vma_list *vmas;      /* from smaps */
    const struct loaded_code *module; /* zeroed for an owner without `lives_in` */
    struct owner_answer *answer;      /* starts empty */
    void *state;         /* the owner's own, kept from one inquiry to the next; NULL at first */
    uint64_t page_bytes; /* the kernel's */

    /* Set by inquiry_run. */
    struct remote *remote;
    int64_t deadline_ns;
    uint64_t reads;
    bool spent, reads_executable;
};

enum owner_pace {
    ASK_PACED,
    ASK_UNTIL_FOUND, /* probes see whatever it maps later, so the first answer lasts */
    ASK_EVERY_SCAN,  /* it has tables, and need not search */
};

struct memory_owner {
    bool (*lives_in)(const struct loaded_code *module); /* NULL: any process may have it */
    void (*claim)(struct inquiry *inquiry);
    enum owner_pace pace;
    bool may_be_executable; /* its memory; otherwise such mappings are not read */

    /* For one that has set a state. `warn` says what cannot be seen in this process. */
    void (*warn)(const void *state, struct report *report);
    void (*release)(void *state);
};

/* Has the owner answer. After a second of processor time the reads below fail, and what it has
 * found by then stands. */
void inquiry_run(struct inquiry *inquiry, const struct memory_owner *owner);
bool inquiry_is_spent(struct inquiry *inquiry);

/* Rounds outwards to pages, and joins neighbours. */
void inquiry_add(struct inquiry *inquiry, struct claim claim);

/* Whether all of it is private anonymous memory that can be read. */
bool inquiry_is_anonymous(const struct inquiry *inquiry, uint64_t start, uint64_t size);

/* Copies `count` words of such memory, unless they are in swap. */
bool inquiry_read(struct inquiry *inquiry, uint64_t address, uint64_t *words, size_t count);

/* Calls `size_at` for each multiple of `alignment` in anonymous memory that is in use. It returns
 * the size of what starts there, which is then claimed for `category` and skipped; or 0. */
void inquiry_add_aligned(struct inquiry *inquiry, const char *category, uint64_t alignment,
                         uint64_t (*size_at)(struct inquiry *inquiry, uint64_t address));

/* A word that is not 0, and where it is. */
struct slot {
    uint64_t address, value;
};

struct slots {
    VEC(struct slot) slots;
};

/* The first `most` of those in [start, end). Pages that are not resident are skipped. */
struct slots inquiry_slots(struct inquiry *inquiry, uint64_t start, uint64_t end, size_t most);

/* The words of the module's variables that point to anonymous memory outside it. A stripped file
 * does not say which variable is the owner's root, so each is tried. */
struct slots inquiry_roots(struct inquiry *inquiry);
