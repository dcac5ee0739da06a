/* Adds snapshots to a recording's folder, and thins it. All times are those of the reports. */
#pragma once

#include "nmtbpf/base/error.h"
#include "nmtbpf/model/report.h"

#define RECORDER_DEFAULT_KEEP (256 << 20)

struct recorder_options {
    const char *folder;
    int64_t keep_bytes;
    bool of_family;     /* there may be several processes, so their Pss is followed */
    bool keeps_to_cost; /* periodic snapshots are left out while they cost too much */
};

enum recording_occasion {
    RECORD_PERIODIC,
    RECORD_REQUESTED, /* by SIGUSR1 or a trigger */
    RECORD_LAST,
};

struct recorder;

/* Makes the folder if need be, locks it, and carries on from what is there. */
int recorder_open(const struct recorder_options *options, struct recorder **out, struct error *err);
/* Before the tracker is destroyed, since it may hold a report. Accepts NULL. */
void recorder_close(struct recorder *recorder);

/* Shows it a whole report between two snapshots. The highest is added if memory then falls. */
void recorder_glance(struct recorder *recorder, struct report *report);
/* A failure loses this snapshot alone. It is logged, unless the one before failed too. */
bool recorder_add(struct recorder *recorder, const struct report *report,
                  enum recording_occasion occasion);
