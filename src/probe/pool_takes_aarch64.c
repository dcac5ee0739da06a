#include "nmtbpf/probe/pool_takes.h"

/* A block is mostly in a register here that a probe's cookie cannot name. */
void pool_takes_plan(struct elf_file *file, struct probe_plan *plan)
{
    (void)file;
    (void)plan;
}
