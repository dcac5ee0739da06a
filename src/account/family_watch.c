#include "nmtbpf/account/family_watch.h"

#include "pss_watch.h"
#include "snapshot.h"

#include "nmtbpf/analysis/finding_log.h"
#include "nmtbpf/base/mailbox.h"
#include "nmtbpf/base/pacer.h"
#include "nmtbpf/ledger/cgroup_watch.h"
#include "nmtbpf/model/family.h"

/* smaps_rollup walks the page tables under the target's mmap lock. */
#define EAGER_PACE 20
#define EAGER_SAMPLE_MS 25
#define PATIENT_PACE 400

struct member {
    uint32_t epoch;
    pid_t pid;
    struct pss_process pss;
    struct family_member joined;
};

struct family_watch {
    struct mailbox *mailbox;
    int64_t started_ms, sample_ns, sample_due_ns;
    struct pacer samples;
    VEC(struct member) members; /* those that are not known to have exited */
    struct pss_watch pss;
    struct family_join *join;
    struct history_recorder *history;
    struct cgroup_watch *cgroup;
    const struct finding_log *log;
    bool has_reported;
};

static int64_t age_ms(const struct family_watch *watch)
{
    return now_ms() - watch->started_ms;
}

static void sample(struct family_watch *watch)
{
    AUTO_FREE struct pss_process **processes = mem_alloc(watch->members.count, sizeof(*processes));
    int64_t began_cpu_ns = thread_cpu_ns();

    for (size_t i = 0; i < watch->members.count; i++)
        processes[i] = &watch->members.items[i].pss;
    pss_watch_sample(&watch->pss, processes, watch->members.count, age_ms(watch));
    pacer_charge(&watch->samples, now_ns(), thread_cpu_ns() - began_cpu_ns);
    watch->sample_due_ns = MAX(now_ns() + watch->sample_ns, watch->samples.paid_until_ns);
}

static int64_t on_timer(void *owner, int64_t now)
{
    struct family_watch *watch = owner;

    if (watch->members.count && now >= watch->sample_due_ns)
        sample(watch);
    return watch->members.count ? watch->sample_due_ns : INT64_MAX;
}

struct family_watch *family_watch_create(int64_t interval_ms, bool is_eager)
{
    struct family_watch *watch = mem_alloc(1, sizeof(*watch));

    *watch = (struct family_watch){
        .sample_ns = (is_eager ? MIN(EAGER_SAMPLE_MS, interval_ms) : interval_ms) * 1000000,
        .samples = {.one_part_in = is_eager ? EAGER_PACE : PATIENT_PACE},
        .join = family_join_create(),
        .history = history_recorder_create(),
        .cgroup = cgroup_watch_create(),
    };
    watch->mailbox = mailbox_start("family", watch, on_timer);
    return watch;
}

static void release_member(struct member *member)
{
    pss_process_close(&member->pss);
    family_member_release(&member->joined);
}

void family_watch_destroy(struct family_watch *watch)
{
    if (!watch)
        return;
    mailbox_destroy(watch->mailbox);
    vec_for_each (member, &watch->members)
        release_member(member);
    vec_free(&watch->members);
    family_join_destroy(watch->join);
    history_recorder_destroy(watch->history);
    cgroup_watch_destroy(watch->cgroup);
    shared_release(watch->log);
    free(watch);
}

struct birth {
    struct member member;
    int64_t started_ms;
};

static void on_add(void *owner, void *message)
{
    struct family_watch *watch = owner;
    const struct birth *birth = message;

    watch->started_ms = watch->started_ms ?: birth->started_ms;
    vec_push(&watch->members, birth->member);
}

void family_watch_add(struct family_watch *watch, const struct subject *subject)
{
    if (watch)
        mailbox_post(watch->mailbox, on_add,
                     (struct birth){{.epoch = subject->bpf.epoch,
                                     .pid = subject->bpf.pid,
                                     .pss = pss_process_open(subject->target)},
                                    subject->started_ms});
}

struct ending {
    uint32_t epoch;
    const struct account_snapshot *snapshot;
    struct report *report;
};

static void on_end(void *owner, void *message)
{
    struct family_watch *watch = owner;
    const struct ending *ending = message;
    struct member never_added = {.pss = PSS_PROCESS_UNOPENED}, *member = &never_added;

    vec_for_each (each, &watch->members)
        member = each->epoch == ending->epoch ? each : member;
    if (ending->report && ending->report->target.exited) {
        struct process_life life = snapshot_life(ending->snapshot);

        family_member_update(watch->join, &member->joined, ending->report);
        family_join_add_ended(watch->join, &member->joined, &life);
        pss_watch_note_end(&watch->pss, &member->pss, &ending->report->total,
                           snapshot_minor_faults(ending->snapshot), age_ms(watch));
    }
    if (!ending->report || ending->report->target.exited) {
        release_member(member);
        if (member != &never_added)
            *member = watch->members.items[--watch->members.count];
    }
    shared_release(ending->snapshot);
    report_release(ending->report);
}

void family_watch_end(struct family_watch *watch, uint32_t epoch,
                      const struct account_snapshot *snapshot, struct report *report)
{
    if (watch)
        mailbox_post(
            watch->mailbox, on_end,
            (struct ending){epoch, shared_retain(snapshot), report ? report_retain(report) : NULL});
}

static struct report *sum_living(const struct family_watch *watch,
                                 const struct process_list *processes)
{
    struct report *family = family_create();

    family->duration_ms = age_ms(watch);
    vec_for_each (process, processes) {
        if (!(*process)->target.exited)
            family_add_usage(family, *process);
    }
    return family;
}

static void on_record(void *owner, void *message)
{
    struct family_watch *watch = owner;
    struct report *family = sum_living(watch, message), *view = family_as_process(family);

    history_record(watch->history, view);
    report_release(view);
    report_release(family);
}

void family_watch_record(struct family_watch *watch, const struct report *const *processes,
                         size_t count)
{
    mailbox_call(
        watch->mailbox, on_record,
        &(struct process_list){.items = (const struct report **)processes, .count = count});
}

/* The deepest cgroup that has all the living. */
static void add_cgroup(struct family_watch *watch, const struct process_list *processes,
                       struct report *family)
{
    const struct cgroup_charge *first = NULL;
    size_t length = 0;

    vec_for_each (process, processes) {
        const struct cgroup_charge *own = (*process)->cgroup;

        if ((*process)->target.exited || !own)
            continue;
        length = first ? length : strlen(own->path);
        first = first ?: own;
        while (length && (strncmp(first->path, own->path, length) != 0 ||
                          (own->path[length] && own->path[length] != '/')))
            length = (const char *)memrchr(first->path, '/', length) - first->path;
    }
    if (!first)
        return;

    const char *path = arena_printf(&family->arena, "%.*s", (int)MAX(length, 1), first->path);

    cgroup_watch_refresh_family(watch->cgroup, (int)first->version, path, family, now_ms());
    cgroup_watch_report(watch->cgroup, family);
}

/* One that has just exited is in no report until its last one comes, and keeps the one it had. */
static void join_members(struct family_watch *watch, const struct process_list *processes,
                         struct report *family)
{
    VEC(const struct family_member *) members = {0};
    struct table by_pid = {0};

    vec_for_each (member, &watch->members)
        table_put(&by_pid, member->pid, member);
    vec_for_each (process, processes) {
        struct member *member = table_get(&by_pid, (*process)->target.pid);

        if (member && !(*process)->target.exited)
            family_member_update(watch->join, &member->joined, (struct report *)*process);
    }
    vec_for_each (member, &watch->members) {
        if (member->joined.report)
            vec_push(&members, &member->joined);
    }
    family_join_report(watch->join, members.items, members.count, family);
    table_release(&by_pid);
    vec_free(&members);
}

static void on_report(void *owner, void *message)
{
    struct family_watch *watch = owner;
    struct report *report = message;

    /* The only children may all be between their exit and their last report. */
    watch->has_reported |= report->children.count > 0;
    if (!watch->has_reported)
        return;

    struct process_list processes = report_processes(report);
    struct report *family = sum_living(watch, &processes);

    join_members(watch, &processes, family);
    add_cgroup(watch, &processes, family);
    pss_watch_report(&watch->pss, family);
    family->history = history_copy(watch->history, &family->arena);
    report->family = family;
    family_complete(report);
    report_add_past(family, watch->log);
    vec_free(&processes);
}

void family_watch_report(struct family_watch *watch, struct report *report)
{
    mailbox_call(watch->mailbox, on_report, report);
}

static void on_remember(void *owner, void *message)
{
    struct family_watch *watch = owner;
    const struct finding_log *earlier = watch->log;

    watch->log = finding_log_advance(earlier, message);
    shared_release(earlier);
}

void family_watch_remember(struct family_watch *watch, struct report *family)
{
    if (family)
        mailbox_call(watch->mailbox, on_remember, family);
}
