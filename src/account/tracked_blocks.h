#pragma once

#include "nmtbpf/heap/heap.h"

struct block;

struct tracked_block as_tracked(uint64_t address, const struct block *block);
/* The `list` of a struct tracked_blocks whose context is a subject. */
int subject_list_blocks(void *subject, heap_block_visitor visit, void *visit_context);
