/* Names from tables that a file keeps in a form of its own. They take the place of its symbols and
 * its DWARF for the code that they cover. They never change, so any thread may ask. */
#pragma once

#include "nmtbpf/base/table.h"
#include "nmtbpf/model/report.h"

#define MAX_CODE_NAME_FRAMES 64

struct function_range;

struct code_names {
    /* Sets the function, file and line of each frame at a return address, innermost first, and
     * returns the count: 0 outside their code. The texts last as long as they and `strings` do. */
    size_t (*find)(const struct code_names *names, uint64_t return_vaddr,
                   struct string_pool *strings, struct frame frames[MAX_CODE_NAME_FRAMES]);
    /* As symbolizer_for_each_function. */
    void (*for_each)(const struct code_names *names,
                     void (*visit)(const struct function_range *range, void *context),
                     void *context);
    void (*destroy)(struct code_names *names);
};
