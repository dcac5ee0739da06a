/* A process's threads and their registers, as the kernel has them. This needs no probe. */
#pragma once

#include "nmtbpf/base/vec.h"

#include <linux/types.h>

#include "nmtbpf/abi/thread_abi.h"

typedef VEC(struct thread_record) thread_records;

struct probes;
struct thread_lister;

/* Without `probes` it loads a program, and gives NULL if this user may not, or the kernel cannot.
 */
struct thread_lister *thread_lister_create(const struct probes *probes);
/* Accepts NULL. */
void thread_lister_destroy(struct thread_lister *lister);
/* From now on, the thread of that id is listed as at rest, with those registers and that stack
 * pointer. For one that spins in a probe. Accepts NULL for either. */
void thread_lister_hold(struct thread_lister *lister, const struct thread_record *thread);
/* Replaces the list; names are not cleaned. False if it cannot, or if `lister` is NULL. */
bool thread_lister_list(const struct thread_lister *lister, pid_t pid, thread_records *threads);
