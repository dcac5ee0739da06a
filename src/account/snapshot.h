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
                                               struct stack_source *stacks, struct finding_memory *memory);
/* It lasts as long as the snapshot. */
struct process_life snapshot_life(const struct account_snapshot *snapshot);
/* By the end of the scan that its resident bytes are from. */
int64_t snapshot_minor_faults(const struct account_snapshot *snapshot);
