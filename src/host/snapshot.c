#include "snapshot.h"

#include "nmtbpf/base/clock.h"
#include "nmtbpf/base/text.h"

/* What is known of an entry beside what is shown. */
struct working {
    struct verdict verdict;
    const struct group *group;
    int64_t deepest_fall;  /* of a cgroup or the host */
    int64_t doubtful_rate; /* of the processes in it that grow, but not so as to forecast */
};

struct draft {
    struct host_snapshot *snapshot;
    struct working whole, *working; /* one for each entry */
    struct table by_id;
};

static struct working *working_of(struct draft *draft, const struct host_entry *entry)
{
    return entry->kind == HOST_WHOLE ? &draft->whole
                                     : &draft->working[entry - draft->snapshot->entries];
}

static void begin_entry(struct draft *draft, struct host_entry *entry, enum host_entry_kind kind,
                        const struct trend *trend)
{
    static const struct trend none;
    const int64_t unknown = FIGURE_UNKNOWN;
    struct verdict verdict = trend_judge(trend ?: &none);

    *entry = (struct host_entry){
        .kind = kind,
        .memory_bytes = unknown,
        .held_bytes = unknown,
        .swap_bytes = unknown,
        .trend = verdict.kind,
        .bytes_per_second = verdict.per_second,
        .trend_span_ms = verdict.span_ms,
        .limit = {.limit = unknown, .room = unknown, .time_to_limit_ms = unknown},
        .pid = unknown,
        .parent_pid = unknown,
        .uid = unknown,
        .peak_bytes = unknown,
        .process_count = kind == HOST_PROCESS ? unknown : 0,
        .oom_kills = unknown,
    };
    trend_history(trend ?: &none, entry->history);
    working_of(draft, entry)->verdict = verdict;
    if (kind != HOST_PROCESS)
        working_of(draft, entry)->deepest_fall = trend_deepest_fall(trend);
}

static struct host_entry *add_entry(struct draft *draft, enum host_entry_kind kind, uint64_t id,
                                    const struct trend *trend)
{
    struct host_entry *entry = &draft->snapshot->entries[draft->snapshot->count++];

    begin_entry(draft, entry, kind, trend);
    entry->id = id;
    table_put(&draft->by_id, id, entry);
    return entry;
}

static void add_whole(struct draft *draft, const struct machine *machine)
{
    struct host_snapshot *snapshot = draft->snapshot;

    begin_entry(draft, &snapshot->whole, HOST_WHOLE, &machine->trend);
    snapshot->total_bytes = snapshot->swap_total_bytes = FIGURE_UNKNOWN;
    if (machine->available < 0)
        return;
    snapshot->total_bytes = machine->total;
    snapshot->swap_total_bytes = MAX(machine->swap_total, 0);
    snapshot->whole.memory_bytes = machine->total - machine->free;
    snapshot->whole.held_bytes = machine->total - machine->available;
    snapshot->whole.swap_bytes = machine->swap_total - machine->swap_free;
}

static void add_group(struct draft *draft, const struct group *group)
{
    struct host_entry *entry = add_entry(draft, HOST_CGROUP, group->id, &group->trend);

    working_of(draft, entry)->group = group;
    entry->parent = entry->cgroup =
        group->parent ? table_get(&draft->by_id, group->parent->id) : NULL;
    entry->name = text_clean(arena_strdup(&draft->snapshot->arena, group->path));
    entry->folder = arena_strdup(&draft->snapshot->arena, group->folder);
    entry->memory_bytes = group->level.charged_bytes;
    entry->held_bytes = group->level.held_bytes;
    entry->swap_bytes = group->level.swap_bytes;
    entry->oom_kills = group->level.oom_kills;
}

/* The cgroups that it is in, from the inside out, and then the host. */
static struct host_entry *next_around(struct draft *draft, const struct host_entry *entry)
{
    return entry->kind == HOST_WHOLE ? NULL
           : entry->cgroup           ? (struct host_entry *)entry->cgroup
                                     : &draft->snapshot->whole;
}

static void add_process(struct draft *draft, const struct table *users,
                        const struct process *process)
{
    struct arena *arena = &draft->snapshot->arena;
    const struct glance_status *status = &process->status;
    bool has_figures = !process->error && status->live_thread;
    struct host_entry *entry =
        add_entry(draft, HOST_PROCESS, process->id, has_figures ? process->trend : NULL);
    const struct verdict *verdict = &working_of(draft, entry)->verdict;

    entry->pid = process->pid;
    entry->cgroup = process->group ? table_get(&draft->by_id, process->group->id) : NULL;
    for (struct host_entry *around = entry; (around = next_around(draft, around));) {
        around->process_count++;
        if (verdict->kind == TREND_GROWING && !verdict->forecasts)
            working_of(draft, around)->doubtful_rate += verdict->per_second;
    }
    if (process->error) {
        entry->problem = arena_printf(arena, "cannot be read: %s", strerror(process->error));
        return;
    }
    entry->name = arena_strdup(arena, status->name);
    entry->parent_pid = status->parent;
    entry->uid = status->uid;
    entry->user = arena_strdup(arena, table_get(users, status->uid));
    if (!has_figures) {
        entry->problem = "has exited";
        return;
    }
    entry->command = arena_strdup(arena, process->command);
    entry->memory_bytes = process->sizes.resident;
    entry->held_bytes = process->sizes.anonymous;
    entry->swap_bytes = status->swap_bytes;
    entry->peak_bytes = MAX(process->peak_bytes, status->peak_resident_bytes);
}

/* Keeps the limit if it comes before the one that the entry has. */
static void offer_limit(struct host_entry *entry, struct headroom limit, const struct verdict *pace)
{
    if (limit.limit == FIGURE_UNKNOWN)
        return;
    limit.unit = "bytes";
    limit.room = MAX(limit.limit - limit.used, 0);
    limit.time_to_limit_ms = pace ? verdict_time_to_fill(pace, limit.room) : FIGURE_UNKNOWN;
    limit.growth_per_minute =
        limit.time_to_limit_ms == FIGURE_UNKNOWN ? FIGURE_UNKNOWN : 60 * pace->per_second;

    /* As unsigned numbers, unknown times are the longest. */
    int order = COMPARE((uint64_t)limit.time_to_limit_ms, (uint64_t)entry->limit.time_to_limit_ms);

    if (!entry->limit.kind || (order ?: COMPARE(limit.room, entry->limit.room)) < 0)
        entry->limit = limit;
}

/* Room that is shared goes at the pace of all who share it, but only those that grow are given a
 * time. Where swings hide that pace, the entry's own stands in once it has outgrown them: a worker
 * that is replaced again and again is a tooth of its cgroup's saw. */
static const struct verdict *pace_towards(const struct verdict *own, const struct working *shared)
{
    if (own->kind != TREND_GROWING || shared->verdict.kind == TREND_STEADY ||
        shared->verdict.kind == TREND_SHRINKING)
        return NULL;
    if (shared->verdict.forecasts)
        return &shared->verdict;
    return own->per_second * own->span_ms / 1000 >= 2 * shared->deepest_fall ? own : NULL;
}

static void find_limit(struct draft *draft, struct host_entry *entry)
{
    const struct host_snapshot *snapshot = draft->snapshot;

    for (const struct host_entry *around = entry; around; around = next_around(draft, around)) {
        const struct working *working = working_of(draft, around);
        const struct verdict *pace = pace_towards(&working_of(draft, entry)->verdict, working);
        struct headroom limit = {HEADROOM_CGROUP, around->name, .used = around->held_bytes};

        if (around->kind == HOST_CGROUP) {
            limit.limit = working->group->level.limit_bytes;
            offer_limit(entry, limit, pace);
            limit.kind = HEADROOM_CGROUP_HIGH;
            limit.limit = working->group->level.high_bytes;
            offer_limit(entry, limit, pace);
        } else if (around->kind == HOST_WHOLE && snapshot->total_bytes != FIGURE_UNKNOWN) {
            limit.kind = HEADROOM_HOST;
            limit.limit = snapshot->total_bytes + snapshot->swap_total_bytes;
            limit.used += around->swap_bytes;
            offer_limit(entry, limit, pace);
        }
    }
}

static void find_shared_limit(struct draft *draft, struct host_entry *entry)
{
    struct working *working = working_of(draft, entry);
    struct verdict *verdict = &working->verdict;

    /* Only its processes know their peaks from before the first scan. */
    if (verdict->span_ms < TREND_SETTLED_MS && working->doubtful_rate > verdict->per_second / 2)
        verdict->forecasts = false;
    find_limit(draft, entry);
}

static void link_process(struct draft *draft, const struct process *process)
{
    static const char *const kinds[RESOURCE_COUNT] = {HEADROOM_ADDRESS_SPACE, HEADROOM_DATA};
    struct host_entry *entry = table_get(&draft->by_id, process->id);

    if (!entry)
        return;
    entry->parent = table_get(&draft->by_id, process->parent_id);
    if (entry->problem)
        return;
    find_limit(draft, entry);
    for (size_t i = 0; i < RESOURCE_COUNT; i++) {
        const struct resource *resource = process->resources[i];

        if (!resource)
            continue;

        struct verdict pace = trend_judge(&resource->trend);

        offer_limit(entry,
                    (struct headroom){kinds[i], .limit = resource->limit, .used = resource->used},
                    &pace);
    }
}

static void add_warnings(struct host_snapshot *snapshot, const struct processes *processes)
{
    size_t unfollowed = 0;

    vec_for_each (process, &processes->all)
        unfollowed += (*process)->fd < 0 && !(*process)->error;
    if (unfollowed)
        vec_push(&snapshot->warnings,
                 arena_printf(&snapshot->arena,
                              "the growth of %zu processes is not followed, for want of "
                              "descriptors; raise the limit (ulimit -Hn)",
                              unfollowed));
    if (!table_get(&processes->by_pid, 1))
        vec_push(&snapshot->warnings, "/proc hides other users' processes; run nmtbpf with sudo");
}

struct host_snapshot *snapshot_of_host(const struct machine *machine,
                                       const struct processes *processes, const struct table *users)
{
    struct host_snapshot *snapshot = mem_alloc(1, sizeof(*snapshot));
    size_t most = processes->groups->all.count + processes->all.count;
    AUTO_FREE struct working *working = mem_alloc(most, sizeof(*working));
    struct draft draft = {.snapshot = snapshot, .working = working};

    snapshot->taken_at = wall_ms();
    snapshot->entries = arena_alloc(&snapshot->arena, most, sizeof(*snapshot->entries));
    add_whole(&draft, machine);
    vec_for_each (group, &processes->groups->all)
        add_group(&draft, *group);
    snapshot->cgroup_count = snapshot->count;
    vec_for_each (process, &processes->all) {
        /* That leaves out the kernel's threads. */
        if ((*process)->error || (*process)->status.live_thread || (*process)->status.is_zombie)
            add_process(&draft, users, *process);
    }
    find_shared_limit(&draft, &snapshot->whole);
    for (size_t i = 0; i < snapshot->cgroup_count; i++)
        find_shared_limit(&draft, &snapshot->entries[i]);
    vec_for_each (process, &processes->all)
        link_process(&draft, *process);
    add_warnings(snapshot, processes);
    table_release(&draft.by_id);
    return snapshot;
}
