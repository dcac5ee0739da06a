/* What the parts of the table builder share.
 *
 * libdw answers for one address at a time, by running a function's instructions from their start.
 * A table needs every address, so the instructions are run here, once each. */
#pragma once

#include "nmtbpf/base/cursor.h"
#include "nmtbpf/model/traits.h"
#include "nmtbpf/unwind/unwind.h"

/* Several times what the largest programs need. */
#define UNWIND_MAX_ROWS (1 << 24)

/* Tables */

/* Gives `table` the rules of `fallback` wherever it has none, and empties `fallback`. */
void unwind_table_fill(struct unwind_table *table, struct unwind_table *fallback);

/* Call frame information */

struct cfi_section {
    const uint8_t *data;
    size_t size;
    uint64_t vaddr;
    bool is_eh_frame; /* else .debug_frame */
};

/* Fills an empty table with the rows for the code in [0, code_end). */
void cfi_read_section(const struct cfi_section *section, uint64_t code_end,
                      struct unwind_table *table);

/* Reads a DW_EH_PE_* pointer from within `section`. */
uint64_t cfi_read_pointer(struct cursor *cursor, uint8_t encoding,
                          const struct cfi_section *section);

enum cfi_place {
    CFI_UNCHANGED,
    CFI_UNDEFINED,
    CFI_AT_OFFSET, /* from the CFA */
    CFI_ELSEWHERE,
};

/* Where the caller's value of a register is. */
struct cfi_register {
    enum cfi_place place;
    int64_t offset;
};

struct cfi_state {
    uint64_t cfa_register;
    int64_t cfa_offset;
    struct cursor cfa_expression; /* in place of those two, unless `at` is NULL */
    struct cfi_register frame_pointer, return_address;
};

/* What a group of functions has in common: a CIE. */
struct cfi_common {
    uint64_t code_factor, data_factor, return_register;
    uint8_t pointer_encoding;
    bool has_augmentation, signal_frame;
    struct cfi_state initial;
};

/* Runs a CIE's instructions, to set `initial`. */
bool cfi_run_common(struct cfi_common *common, struct cursor instructions);
/* Runs the instructions of the function in [start, end), and appends its rows. */
void cfi_run_function(const struct cfi_common *common, struct cursor instructions, uint64_t start,
                      uint64_t end, struct unwind_table *table);

/* For each architecture */

extern const uint64_t cfi_frame_pointer_register;

struct landmark {
    const char *code;
    size_t size;
    size_t lead; /* the rule begins this far before the code */
    enum unwind_kind kind;
};

#define MAX_LANDMARKS 4
#define LANDMARK_CODE(bytes) bytes, sizeof(bytes) - 1

extern const struct landmark unwind_landmarks[MAX_LANDMARKS];

/* Adds rules for the code in `text` that has none, in a file that is known to need them. */
void unwind_infer_gaps(struct elf_file *file, struct elf_range text, struct unwind_table *table);

/* Appends the rows for the code in [start, end), to which `state` applies. */
void cfi_append_rows(const struct cfi_state *state, uint64_t start, uint64_t end,
                     struct unwind_table *table);
/* Corrects and completes a table where the C library's and the runtime's own code has no CFI. */
void unwind_add_runtime_rules(struct elf_file *file, struct unwind_table *table);
/* Fills an empty table by following the stack pointer through the code in `ranges`, which are in
 * order. Code that does not add up gets no rule. */
void unwind_infer(struct elf_file *file, const struct elf_range *ranges, size_t count,
                  struct unwind_table *table);
