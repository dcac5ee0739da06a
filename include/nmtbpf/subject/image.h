/* The files that a process has mapped as code, at one moment. An image never changes: a library
 * load makes a new one. */
#pragma once

#include "nmtbpf/subject/subject.h"

/* An executable mapping of a file. */
struct code_mapping {
    uint64_t start, end, offset, inode;
    uint64_t bias;
    const struct module *module; /* NULL if the file is no ELF file, or cannot be read */
};

static inline uint32_t code_mapping_identity(const struct code_mapping *code)
{
    return code->inode ? code_identity(code->inode, code->start - code->offset) : 0;
}

typedef VEC(struct code_mapping) code_list;

struct image {
    struct shared shared;
    code_list code; /* by address */
    /* Where files with probes were loaded, even if the program has since put a copy there. */
    code_list probed;
    VEC(const struct module *) modules; /* every one that the process has had */
    const struct module *program;       /* NULL if it could not be read */
    const char *allocator;              /* the one that serves malloc, or NULL */
    int shortage; /* -errno if a file went unread for lack of descriptors or memory */
};

/* Makes the image that follows `old`, which may be NULL, and tells BPF and the JIT watch of the
 * changes. `vmas` has all mappings below `known_until`. It reads no more files once `cancelled`.
 * `parent` is the present image of the process that this one is a fork of, or NULL. */
const struct image *image_update(const struct image *old, const struct image *parent,
                                 const struct subject *subject, const struct vma_list *vmas,
                                 uint64_t known_until, const _Atomic bool *cancelled);
/* When the process is tracked no more: tells BPF; and, on the registry's thread, lets go of the
 * files.
 */
void image_forget_code(const struct image *image, const struct subject *subject);
void image_drop_modules(const struct image *image, struct module_registry *registry);

/* The code that `address` lies in, or NULL. Accepts a NULL image. */
const struct code_mapping *image_find(const struct image *image, uint64_t address);
/* Whether `vma` is code that the image lacks. */
bool image_lacks(const struct image *image, const struct vma *vma);
struct allocator_list image_allocators(const struct image *image);
bool image_has_same_probes(const struct image *image, const struct image *other);
/* Whether the loader has yet to bring in the C library. */
bool image_awaits_libraries(const struct image *image);
/* Whether no function of the process has a probe for mapping calls, and none is to come. */
bool image_bypasses_libc(const struct image *image);
/* Whether the process can be expected to come to a gate before it forks, execs or exits. */
bool image_has_gates(const struct image *image);
