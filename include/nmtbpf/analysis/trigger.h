/* Conditions on memory, and when each calls for a snapshot. The caller gives the clock. */
#pragma once

#include "nmtbpf/base/error.h"
#include "nmtbpf/model/report.h"

#define MOST_TRIGGERS 16

enum trigger_figure {
    TRIGGER_RESIDENT,
    TRIGGER_GROWTH,
    TRIGGER_ROOM,
    TRIGGER_ROOM_SHARE,
};

struct trigger {
    enum trigger_figure figure;
    int64_t amount; /* bytes, bytes a second, or millionths of a limit */
    char text[32];  /* as it was given, less any spaces */
};

struct trigger_list {
    struct trigger items[MOST_TRIGGERS];
    size_t count;
};

/* Adds "resident>2GiB", "room<10%", "room<200MiB" or "growth>5MiB/s". */
int trigger_list_add(struct trigger_list *list, const char *condition, struct error *err);
/* One that is about room, if the process has no limit on its memory; or NULL. */
const struct trigger *trigger_without_limit(const struct trigger_list *list,
                                            const struct report *report);

struct firing {
    char conditions[MOST_TRIGGERS * 34]; /* "resident>2GiB, room<10%" */
    char figures[MOST_TRIGGERS * 34];    /* "resident is 2.1 GB, room is 8.5%" */
    bool is_affordable;                  /* a fresh scan and an inspection */
};

/* For one thread. */
struct trigger_watch;

/* Snapshots may take one part in `pace` of the time. A family is measured by its Pss. */
struct trigger_watch *trigger_watch_create(const struct trigger_list *list, int64_t pace,
                                           bool is_family);
/* Accepts NULL. */
void trigger_watch_destroy(struct trigger_watch *watch);

/* A process's figures, and when their scan was. */
struct watched_process {
    const struct report *figures;
    int64_t scanned_ms;
};

/* Call it once a refresh, with the living. Returns whether any condition has come to be met. */
bool trigger_watch_observe(struct trigger_watch *watch, const struct watched_process *living,
                           size_t count, int64_t now_ms, struct firing *out);
/* The processor time of a snapshot that has just been saved. */
void trigger_watch_charge(struct trigger_watch *watch, int64_t now_ms, int64_t cost_ns);
