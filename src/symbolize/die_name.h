/* The full name of the function that a DWARF entry describes. */
#pragma once

#include "nmtbpf/symbolize/demangle.h"

#include <elfutils/libdw.h>

/* Replaces `die` with the one that its attribute refers to, for as long as it has one. */
void die_follow(Dwarf_Die *die, unsigned attribute_name);

/* Cleaned, or NULL. It lasts until `demangler` is used again. */
const char *die_name(Dwarf_Die *die, struct demangler *demangler);
