/* Gives libdw a private copy of just the sections that names and lines need.
 *
 * Handed the file itself, libdw would load and decompress every debug section, whatever size it
 * claimed, and would open the paths that the file names, as root. */
#pragma once

#include "nmtbpf/elf/elf_file.h"

#include <elfutils/libdw.h>

struct dwarf_image {
    char *bytes;
    size_t size;
    Elf *elf;
    Dwarf *dwarf; /* NULL if the file has no usable DWARF */
};

/* `file` may be NULL. */
size_t dwarf_image_size(const struct elf_file *file);
struct dwarf_image dwarf_image_load(const struct elf_file *file);
void dwarf_image_release(struct dwarf_image *image);
