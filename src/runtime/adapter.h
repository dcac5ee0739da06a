/* What adapters share. */
#pragma once

#include "nmtbpf/runtime/runtime.h"
#include "nmtbpf/target/remote.h"

/* Where a symbol is in the process, or 0. */
uint64_t adapter_symbol(const struct runtime_module *module, const char *name);
/* The initial value of an int variable, as the file has it. */
bool adapter_constant(const struct runtime_module *module, const char *name, int32_t *value);
/* Asks for a probe on a function's entry. `first` and `second` say which arguments, counted from 1,
 * are the operands; 0 for none. */
void adapter_probe(struct runtime_module *module, const char *function, enum jit_op op,
                   unsigned first, unsigned second);
/* Asks for a probe on the result of a function that neither throws nor longjmps. */
void adapter_probe_result(struct runtime_module *module, const char *function, enum jit_op op);

/* Adds code that was there at `time_ns`, unless the same is known already and `depth` trusts that.
 * The first returns true if it was known; the second sets the source and the time. */
bool adapter_keep(const struct runtime_host *host, const struct code *code, enum scan_depth depth,
                  int64_t time_ns);
void adapter_add(const struct runtime_host *host, struct code code, int64_t time_ns);

/* Adds a standing claim, to the end of its last page, unless it is empty or absurd. */
void adapter_claim_reservation(struct claim_list *out, const char *category, uint64_t start,
                               uint64_t end);

/* Private anonymous memory that is neither the first stack nor the program break's. */
static inline bool vma_is_plain(const struct vma *vma)
{
    return !vma->inode && (!*vma->path || starts_with(vma->path, "[anon:"));
}

/* `file` may be NULL. Every frame but the last is marked as inlined. */
void adapter_add_frame(struct runtime_frames *out, const char *function, const char *file,
                       uint32_t line);

/* A name being put together. What does not fit is cut. Start with `struct name name = {0}`. */
struct name {
    size_t length;
    char text[CODE_NAME_MAX];
};

void name_add(struct name *name, const char *text, size_t length);
__attribute__((format(printf, 2, 3))) void name_printf(struct name *name, const char *format, ...);
