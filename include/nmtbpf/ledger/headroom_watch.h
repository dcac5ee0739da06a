/* Follows, from scan to scan, how much of each of the kernel's limits one process has used. */
#pragma once

#include "nmtbpf/ledger/cgroup_watch.h"
#include "nmtbpf/ledger/mapping_table.h"

struct headroom_watch;

/* `categories` outlast it. */
struct headroom_watch *headroom_watch_create(const struct categories *categories);
void headroom_watch_destroy(struct headroom_watch *watch);

/* Takes an EVENT_SPLIT. */
void headroom_watch_note_split(struct headroom_watch *watch, const struct event *event);

struct headroom_input {
    const struct target *target;
    const struct vma_list *vmas;
    const struct mapping_list *mappings;
    const struct cgroup_watch *cgroup; /* just refreshed */
    int64_t now_ms;
};

void headroom_watch_refresh(struct headroom_watch *watch, const struct headroom_input *input);
/* Whether there are so many mappings that it is worth probing the calls that split them. */
bool headroom_watch_wants_splits(const struct headroom_watch *watch);
/* Gives the last reading, which outlasts the process. */
void headroom_watch_report(const struct headroom_watch *watch, struct report *report);
