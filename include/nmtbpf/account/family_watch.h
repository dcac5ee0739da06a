/* The thread that keeps the account of a run's processes together. Any thread may call these. */
#pragma once

#include "nmtbpf/account/account.h"

struct family_watch;

/* An eager one samples Pss several times a second, for the peak of a run that may be short. */
struct family_watch *family_watch_create(int64_t interval_ms, bool is_eager);
/* These three accept a NULL watch, and do not wait. */
void family_watch_destroy(struct family_watch *watch);
void family_watch_add(struct family_watch *watch, const struct subject *subject);
/* Holds a process's last snapshot and its report. Both are NULL if its figures were dropped. */
void family_watch_end(struct family_watch *watch, uint32_t epoch,
                      const struct account_snapshot *snapshot, struct report *report);

/* Adds a point to the history, from the figures of the processes that are alive. */
void family_watch_record(struct family_watch *watch, const struct report *const *processes,
                         size_t count);
/* Gives the report its family, once a report has had children. All their sites have frames. */
void family_watch_report(struct family_watch *watch, struct report *report);
/* As account_remember, for a family that it has reported. Accepts NULL for that. */
void family_watch_remember(struct family_watch *watch, struct report *family);
