#include "stripped.h"

static const struct allocator_naming namings[] = {
    {"__dls3", "", NULL}, {"__init_libc", "", NULL}, {MUSL_INNER_MALLOC, "", NULL}, {0}};

extern const struct memory_owner musl_owner;

/* It maps thread stacks like any other memory, so its mappings are not all the heap's. Its brk
 * ends in code that every system call passes, where a probe would be dear. */
const struct allocator musl_allocator = {
    .name = "musl",
    .owner = &musl_owner,
    .namings = namings,
    .find_stripped = musl_find_stripped,
    .is_c_library = true,
    .break_is_fixed = true,
    /* In programs and the loader: xor %rbp, %rbp; mov %rsp, %rdi; lea _DYNAMIC(%rip), %rsi */
    .traits.unwind.bare_x86_64_start = "\x48\x31\xed\x48\x89\xe7\x48\x8d\x35",
};
