#pragma once

#include "nmtbpf/account/account.h"
#include "nmtbpf/analysis/family.h"
#include "nmtbpf/analysis/growth.h"
#include "nmtbpf/analysis/holders.h"

/* A `struct shared`, where account_remember leaves its findings for an account's next snapshot. */
struct finding_memory;

struct finding_memory *finding_memory_create(void);

/* Takes `figures`, a report that lacks names, heaps and findings, and `trends`. It copies the
 * suspects, and holds `stacks`, `memory` and what it needs of the observation. */
const struct account_snapshot *snapshot_create(struct report *figures, struct site_trends *trends,
                                               const struct growth_evidence *growth,
                                               const struct series *anonymous,
                                               const struct observation *observation,
                                               struct stack_source *stacks,
                                               struct finding_memory *memory);
/* Before it is handed on: gives it the inspection that it has waited for. If `holders` is the one
 * that it has, it gets a warning. */
void snapshot_add_inspection(const struct account_snapshot *waiting,
                             const struct holder_trends *holders);
/* It lasts as long as the snapshot. */
struct process_life snapshot_life(const struct account_snapshot *snapshot);
/* By the end of the scan that its resident bytes are from. */
int64_t snapshot_minor_faults(const struct account_snapshot *snapshot);
