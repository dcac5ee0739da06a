/* What has gone wrong in tracking one process. It is only ever added to, by any thread. */
#pragma once

#include "nmtbpf/model/report.h"

struct notes;

struct notes *notes_create(void);
void notes_destroy(struct notes *notes);

/* A warning is given once. */
__attribute__((format(printf, 2, 3))) void notes_warn(struct notes *notes, const char *format, ...);
/* `cause` is a constant. */
void notes_add_loss(struct notes *notes, const char *cause, int64_t count);
/* Some allocations cannot be seen at all. */
void notes_mark_probes_missing(struct notes *notes);

/* Whether no call has been lost, or could not be seen. */
bool notes_are_clean(struct notes *notes);
/* Adds the losses and warnings, and clears target.allocator_traced if probes are missing. */
void notes_report(struct notes *notes, struct report *report);
