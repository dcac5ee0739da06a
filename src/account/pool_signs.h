/* Tells memory that is being handed out in blocks from a plain buffer, by who points into it. */
#pragma once

#include "nmtbpf/ledger/mapping_table.h"
#include "nmtbpf/subject/image.h"

/* `pool` is what `module` has mapped for itself, by address. A buffer may have a header too, so
 * that counts only for a module that `lacks_malloc`. The reads are few, and bounded. */
bool pool_is_parcelled(const struct target *target, const struct vma_list *vmas,
                       const struct code_mapping *module, const struct mapping_list *pool,
                       bool lacks_malloc);
