#include "effort.h"

#include "nmtbpf/base/file.h"
#include "nmtbpf/ledger/cgroup_watch.h"

#include <fcntl.h>

#define PROC_FILE_LIMIT (64 << 10)
/* The target goes on growing meanwhile, and so may everything else. */
#define SHARE_OF_SPARE 2
#define LOOK_EVERY_MS 2
#define NAP_US 5000

/* A figure in kB from a file of /proc; 0 if it has none. */
static int64_t read_size(const char *path, const char *label)
{
    AUTO_FREE char *text = NULL;
    const char *found =
        file_read(AT_FDCWD, path, PROC_FILE_LIMIT, &text, NULL) ? NULL : strstr(text, label);

    return found ? strtoll(found + strlen(label), NULL, 10) * 1024 : 0;
}

static int64_t own_resident_bytes(void)
{
    return read_size("/proc/self/status", "RssAnon:");
}

/* What nmtbpf takes is charged to its own cgroup, which may be the target's too. */
static int64_t find_spare_bytes(void)
{
    int64_t spare = read_size("/proc/meminfo", "MemAvailable:");
    struct target *self;

    if (target_open(getpid(), &self, NULL))
        return spare;

    struct cgroup_watch *watch = cgroup_watch_create();

    cgroup_watch_refresh(watch, self, 0, 0);

    const struct cgroup_reading *reading = cgroup_watch_reading(watch);

    if (reading && reading->charge.room_bytes != FIGURE_UNKNOWN)
        spare = MIN(spare, reading->charge.room_bytes);
    cgroup_watch_destroy(watch);
    target_close(self);
    return spare;
}

struct effort effort_begin(const struct heap_walk_options *caller, int64_t most_bytes)
{
    int64_t share = find_spare_bytes() / SHARE_OF_SPARE;

    return (struct effort){.caller = caller,
                           .step = "",
                           .most_bytes = most_bytes ? MIN(most_bytes, share) : share,
                           .first_resident_bytes = own_resident_bytes()};
}

int64_t effort_spare_bytes(const struct effort *effort)
{
    return effort->most_bytes - (own_resident_bytes() - effort->first_resident_bytes);
}

static bool keep_going(void *context, const char *step, uint64_t done, uint64_t total)
{
    struct effort *effort = context;
    const struct heap_walk_options *caller = effort->caller;

    if (!effort->failure && now_ms() >= effort->looked_ms + LOOK_EVERY_MS) {
        effort->looked_ms = now_ms();
        effort->failure = effort_spare_bytes(effort) < 0 ? -ENOMEM : 0;
    }
    if (!effort->failure && caller->keep_going &&
        !caller->keep_going(caller->context, step, done, total))
        effort->failure = -ECANCELED;
    return !effort->failure;
}

struct heap_walk_options effort_walk_options(struct effort *effort)
{
    struct heap_walk_options options = *effort->caller;

    options.list_blocks = true;
    options.roughly = false;
    options.context = effort;
    options.keep_going = keep_going;
    return options;
}

void effort_step(struct effort *effort, const char *step, uint64_t total)
{
    effort->step = step;
    effort->done = effort->work = 0;
    effort->total = total;
}

bool effort_tick(struct effort *effort)
{
    effort->done += effort->work;
    effort->work = 0;

    double share = MIN((double)effort->done / (double)MAX(effort->total, 1), 1);

    return keep_going(effort, effort->step, (uint64_t)(share * (double)effort->heap_bytes),
                      effort->heap_bytes);
}

void effort_wait_until(struct effort *effort, int64_t until_ms)
{
    while (now_ms() < until_ms && effort_tick(effort))
        usleep(NAP_US);
}
