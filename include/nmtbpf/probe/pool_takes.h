/* Probes on an interpreter's own pools. Its compiler copies the few instructions that take a block
 * into a hundred callers, so they are found by their shape, and not by a symbol. */
#pragma once

#include "nmtbpf/probe/probes.h"

/* Fills an empty plan with a probe after each place that pops the list of free blocks whose head is
 * a pool's second word. It stays empty unless all of them can be probed, and on arm64. */
void pool_takes_plan(struct elf_file *file, struct probe_plan *plan);

typedef void (*object_visitor)(void *context, uint64_t address,
                               const struct sampled_object *object);
/* The process's entries in the table of sampled objects. */
void probes_for_each_object(struct probes *probes, const struct tracked_process *process,
                            object_visitor visit, void *context);
/* False if the block has been made anew since it was listed. */
bool probes_remove_object(struct probes *probes, const struct tracked_process *process,
                          uint64_t address);
