/* Names a C++ object by its vtable. */
#pragma once

#include "images.h"
#include "nmtbpf/symbolize/demangle.h"

/* The class of a whole object that starts with `pointer`, cleaned and for the caller to free; or
 * NULL. A block from make_shared gives the class within it, and where that starts. */
char *class_of_vtable(const struct images *images, struct remote *remote,
                      struct demangler *demangler, uint64_t pointer, uint32_t *value_offset);
