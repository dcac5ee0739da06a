/* The files that a process has loaded, for an inspection: their names for data, and their guides.
 */
#pragma once

#include "effort.h"
#include "nmtbpf/owner/guide.h"
#include "nmtbpf/symbolize/data_names.h"

struct image {
    uint64_t start, end; /* .bss included */
    struct loaded_code code;
    const char *path;
    bool is_program;
    struct data_names *names; /* once they have been needed */
};

/* The standard libraries of C++ whose containers the program's code may use. */
enum dialect {
    DIALECT_GNU = 1,
    DIALECT_LLVM = 2,
};

struct open_guide {
    const struct heap_guide *ops;
    void *self;
};

struct images {
    struct guide_host host;
    struct effort *effort;
    VEC(struct image) all; /* by address */
    unsigned dialects;
    VEC(struct open_guide) guides;
};

/* The mappings outlast the images, which must not move. */
void images_open(struct images *images, const struct target *target, const struct vma_list *vmas,
                 struct effort *effort);
void images_close(struct images *images);

/* NULL if there is none. */
struct image *images_at(const struct images *images, uint64_t address);
struct image *images_program(const struct images *images);
struct data_names *image_names(const struct images *images, struct image *image);

/* What the guides make of a word outside the walked heaps. */
enum guided_word images_judge_word(const struct images *images, uint64_t address);
