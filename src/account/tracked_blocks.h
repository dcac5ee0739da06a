#pragma once

#include "nmtbpf/heap/heap.h"

/* The `list` of a struct tracked_blocks whose context is a subject. */
int subject_list_blocks(void *subject, heap_block_visitor visit, void *visit_context);
