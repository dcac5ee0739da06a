/* libelf's reading of a file that the target controls, of any machine, word size and type.
 *
 * ELF_C_READ makes libelf use pread, so a truncated file raises no SIGBUS. It cannot be given a
 * deadline, though. For a file that may stall it reads a sparse stand-in, into which each part is
 * first copied through the opener. Not for several threads at once. */
#pragma once

#include "nmtbpf/target/opener.h"

#include <gelf.h>

/* Nothing larger is read into memory. */
#define ELF_MAX_SECTION_BYTES ((size_t)1 << 30)

struct elf_view {
    Elf *elf; /* with its headers */
    struct target_file *source;
    int fd;
    bool stands_in;
};

/* -ENOEXEC if it is not ELF, or an error of the opener's. Close it either way. */
int elf_view_open(struct elf_view *view, struct target_file *source);
/* Both give NULL for what is absent, damaged or too large. The data lasts as long as `elf`. */
Elf_Data *elf_view_section(const struct elf_view *view, Elf_Scn *section);
Elf_Data *elf_view_range(const struct elf_view *view, uint64_t offset, uint64_t size,
                         Elf_Type type);
/* Ends the reading. Returns `elf` with what has been read, for the caller to end. */
Elf *elf_view_close(struct elf_view *view);
