/* Which snapshot a full recording can best do without. */
#pragma once

#include "folder.h"

struct kept {
    struct folder_entry entry;
    int64_t run, elapsed_ms, height;
    bool is_alarm; /* a trigger's, or an OOM kill's */
    bool is_end;   /* of a process */
};

struct kept kept_of(const struct folder_entry *entry, const struct moment *moment);

/* An index, never that of the newest; or `count` if all fit, with room for one more. */
size_t thinning_choose(const struct kept *all, size_t count, int64_t keep_bytes);
