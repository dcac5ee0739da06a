#include "nmtbpf/model/set_summary.h"

const struct set_summary *set_summary_copy(const struct set_summary *set, struct arena *arena)
{
    if (!set)
        return NULL;

    struct set_summary *copy = arena_copy(arena, set, sizeof(*set));
    struct untracked_process *untracked = arena_alloc(arena, set->listed_count, sizeof(*untracked));

    for (size_t i = 0; i < set->listed_count; i++) {
        untracked[i] = set->untracked[i];
        untracked[i].program = arena_strdup(arena, untracked[i].program);
        untracked[i].reason = arena_strdup(arena, untracked[i].reason);
    }
    copy->cgroup = arena_strdup(arena, set->cgroup);
    copy->untracked = untracked;
    return copy;
}
