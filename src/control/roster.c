#include "roster.h"

#include "nmtbpf/base/pacer.h"
#include "nmtbpf/base/table.h"
#include "nmtbpf/base/text.h"
#include "nmtbpf/model/set_summary.h"
#include "nmtbpf/probe/kin.h"
#include "nmtbpf/target/glance.h"

#include <inttypes.h>

#define MS 1000000LL
/* Most children have run another program or ended by then, and a program has its libraries. */
#define GRACE_NS (10 * MS)
/* Until then, most of what a process holds is its parent's. */
#define NEWBORN_NS (500 * MS)
/* One that the budget could not pay for at its birth is tracked if it lives so long. */
#define PROVEN_AGE_NS (10000 * MS)
/* In a longer line for the loader, short-lived processes would all end before their turn. */
#define MOST_STARTING 2
#define RESTART_PATIENCE_MS 10000
/* A process that is moved into a cgroup is found by looking. Otherwise that only mends a full ring.
 */
#define CGROUP_REVIEW_NS (200 * MS)
#define KIN_REVIEW_NS (1000 * MS)
#define REVIEW_PACE 400
/* A tracked process makes way for one that is larger by both of these. */
#define OUSTING_FACTOR 2
#define OUSTING_BYTES (8 << 20)
#define MOST_LISTED 100
#define MOST_WARNED 3

enum standing {
    NEW,
    BORROWING, /* its parent's memory, until it runs a program */
    TRACKED,
    QUEUED, /* for longer than a newborn should be */
    UNPAID,
    CROWDED,
    REFUSED,
    IGNORED, /* a kernel thread, or nmtbpf's own */
};

struct entry {
    pid_t pid;
    enum standing standing;
    int64_t born_ns; /* 0 if that was before the run, or once it has had probes */
    int64_t due_ns;
    uint64_t seen; /* in which review */
    struct process_facts facts;
    char *refusal;
    bool may_fork; /* though it was refused */
};

typedef VEC(struct entry *) entry_list;

struct roster {
    const struct tracker_options *options;
    char *cgroup;
    const struct process_set_options *parts;
    struct process_set *set;

    struct table entries;
    size_t tracked, ignored;
    int64_t began_ns, admit_due_ns, review_due_ns, occupied_ns;
    uint64_t reviews;
    struct pacer review_pace;
    bool has_tracked, is_partly_hidden;
    int64_t born, missed, unseen_ms, longest_unseen_ms;
    int64_t passed_over; /* that have ended without the probes that they were due */
};

int roster_create(const struct tracker_options *options, struct roster **out, struct error *err)
{
    char *cgroup = NULL;
    int rc = options->cgroup ? census_find_cgroup(options->cgroup, &cgroup, err)
             : options->unit ? census_find_unit(options->unit, &cgroup, err)
                             : 0;

    if (rc)
        return rc;
    *out = mem_alloc(1, sizeof(**out));
    **out = (struct roster){
        .options = options, .cgroup = cgroup, .review_pace = {.one_part_in = REVIEW_PACE}};
    return 0;
}

static void free_entry(struct entry *entry)
{
    free(entry->refusal);
    free(entry);
}

void roster_destroy(struct roster *roster)
{
    if (!roster)
        return;
    table_for_each (slot, &roster->entries)
        free_entry(slot->value);
    table_release(&roster->entries);
    free(roster->cgroup);
    free(roster);
}

static bool is_left_out(const struct entry *entry)
{
    return entry->standing >= QUEUED && entry->standing <= REFUSED;
}

static void set_standing(struct roster *roster, struct entry *entry, enum standing standing)
{
    roster->tracked += (standing == TRACKED) - (entry->standing == TRACKED);
    roster->ignored += (standing == IGNORED) - (entry->standing == IGNORED);
    entry->standing = standing;
}

static void schedule(struct roster *roster, struct entry *entry, int64_t due_ns)
{
    set_standing(roster, entry, NEW);
    entry->due_ns = due_ns;
    roster->admit_due_ns = MIN(roster->admit_due_ns, due_ns);
}

static struct entry *add(struct roster *roster, pid_t pid)
{
    struct entry *entry = mem_alloc(1, sizeof(*entry));

    *entry = (struct entry){.pid = pid, .seen = roster->reviews};
    table_put(&roster->entries, pid, entry);
    return entry;
}

static void forget(struct roster *roster, struct entry *entry)
{
    roster->missed += entry->born_ns != 0;
    roster->passed_over += is_left_out(entry);
    set_standing(roster, entry, NEW);
    free_entry(table_remove(&roster->entries, entry->pid));
}

/* For one whose exit BPF will not tell of, or that has left the set alive. */
static void strike_off(struct roster *roster, struct entry *entry)
{
    probes_remove_kin(roster->parts->run.probes, entry->pid);
    forget(roster, entry);
}

/* One that was found by looking. */
static void enrol(struct roster *roster, pid_t pid, int64_t now)
{
    struct entry *entry = table_get(&roster->entries, pid);

    if (entry) {
        entry->seen = roster->reviews;
        return;
    }
    entry = add(roster, pid);

    bool is_read = census_read(pid, &entry->facts);
    int64_t born_ns = now - glance_age_ms(entry->facts.started_ms) * MS;

    if (roster->cgroup && (!is_read || entry->facts.is_kernel_thread || pid == getpid() ||
                           entry->facts.parent == getpid())) {
        set_standing(roster, entry, IGNORED);
        return;
    }
    probes_add_kin(roster->parts->run.probes, pid, roster->options->follow || roster->cgroup);
    entry->born_ns = entry->facts.resident_bytes && born_ns > roster->began_ns ? born_ns : 0;
    schedule(roster, entry, entry->born_ns ? born_ns + GRACE_NS : now);
}

static int start(struct roster *roster, struct entry *entry, struct error *err)
{
    struct process_start how = {
        .pid = entry->pid,
        .is_root = !roster->has_tracked,
        .is_newborn = entry->born_ns && now_ns() < entry->born_ns + NEWBORN_NS,
    };
    int rc = process_set_start(roster->set, how, err);

    free(entry->refusal);
    entry->refusal = rc ? text_clean(mem_strdup(err->text)) : NULL;
    entry->may_fork = rc != -ESRCH && rc != -EINVAL;
    set_standing(roster, entry, rc ? REFUSED : TRACKED);
    roster->has_tracked |= !rc;
    return rc;
}

static int by_size(const void *left, const void *right)
{
    const struct entry *a = *(struct entry *const *)left, *b = *(struct entry *const *)right;

    return COMPARE(b->facts.resident_bytes, a->facts.resident_bytes) ?: COMPARE(a->pid, b->pid);
}

/* Those that have shown that they last, the largest first; then those with most of their life left.
 */
static int by_promise(const void *left, const void *right)
{
    const struct entry *a = *(struct entry *const *)left, *b = *(struct entry *const *)right;
    bool is_young = a->standing == NEW && a->born_ns;

    if (is_young != (b->standing == NEW && b->born_ns))
        return is_young ? 1 : -1;
    return is_young ? COMPARE(b->born_ns, a->born_ns) : by_size(left, right);
}

/* Its figures go, or it would count as alive with them for ever. The root stays. */
static bool oust(struct roster *roster, struct entry *entry)
{
    struct process *process = process_set_find(roster->set, entry->pid);

    if (process && process == process_set_root(roster->set))
        return false;
    if (process)
        process_end(process, ACCOUNT_DISCARDED);
    set_standing(roster, entry, NEW);
    return true;
}

/* `tracked` has the smallest last. */
static bool make_room(struct roster *roster, const struct entry *wanted, entry_list *tracked)
{
    while (roster->tracked >= roster->options->max_processes && tracked->count) {
        struct entry *smallest = *vec_last(tracked);
        int64_t bytes = smallest->facts.resident_bytes;

        if (wanted->facts.resident_bytes < MAX(OUSTING_FACTOR * bytes, bytes + OUSTING_BYTES))
            break;
        tracked->count--;
        if (oust(roster, smallest))
            set_standing(roster, smallest, CROWDED);
    }
    return roster->tracked < roster->options->max_processes;
}

static void admit(struct roster *roster, struct entry *entry, entry_list *tracked, int64_t now)
{
    struct budget *budget = roster->parts->collect.budget;
    struct error err;

    if (entry->born_ns && now < entry->born_ns + PROVEN_AGE_NS && entry->standing != QUEUED &&
        !budget_admits(budget) && !budget_take_turn(budget, TURN_BIRTH, now)) {
        set_standing(roster, entry, UNPAID);
    } else if (entry->born_ns && roster->tracked < roster->options->max_processes &&
               process_set_starting_count(roster->set) >= MOST_STARTING) {
        schedule(roster, entry, now + GRACE_NS);
        if (now >= entry->born_ns + NEWBORN_NS)
            set_standing(roster, entry, QUEUED);
    } else if (!make_room(roster, entry, tracked)) {
        set_standing(roster, entry, CROWDED);
    } else if (!process_set_has_slot(roster->set)) {
        schedule(roster, entry, now + GRACE_NS);
    } else if (start(roster, entry, &err) == -ESRCH) {
        set_standing(roster, entry, NEW);
        strike_off(roster, entry);
    }
}

/* With `reviews`, those that have been left out get another chance. */
static void admit_due(struct roster *roster, int64_t now, bool reviews)
{
    entry_list due = {0}, tracked = {0};

    roster->admit_due_ns = INT64_MAX;
    table_for_each (slot, &roster->entries) {
        struct entry *entry = slot->value;
        bool waits = entry->standing == NEW || entry->standing == QUEUED;
        bool is_due = waits ? entry->due_ns <= now : reviews && is_left_out(entry);

        if (is_due && (reviews || !entry->facts.name[0]))
            census_read(entry->pid, &entry->facts);
        if (waits && !is_due)
            roster->admit_due_ns = MIN(roster->admit_due_ns, entry->due_ns);
        /* What the budget has in hand is best spent on one that has its life before it. */
        if (is_due && entry->standing != REFUSED &&
            (entry->standing != UNPAID || now >= entry->born_ns + PROVEN_AGE_NS))
            vec_push(&due, entry);
    }
    if (reviews && roster->tracked + due.count > roster->options->max_processes) {
        table_for_each (slot, &roster->entries) {
            struct entry *entry = slot->value;

            if (entry->standing == TRACKED && census_read(entry->pid, &entry->facts))
                vec_push(&tracked, entry);
        }
    }
    vec_sort(&due, by_promise);
    vec_sort(&tracked, by_size);
    vec_for_each (entry, &due)
        admit(roster, *entry, &tracked, now);
    vec_free(&due);
    vec_free(&tracked);
}

static void take_census(struct roster *roster, int64_t now)
{
    pid_list pids = {0};
    entry_list gone = {0};

    roster->reviews++;
    if (roster->cgroup)
        roster->is_partly_hidden |= !census_add_cgroup(roster->cgroup, &pids);
    else
        probes_list_kin(roster->parts->run.probes, &pids);
    vec_for_each (pid, &pids)
        enrol(roster, *pid, now);
    /* Missed once, it may be on its way out, or between two cgroups of the set. */
    table_for_each (slot, &roster->entries) {
        if (((struct entry *)slot->value)->seen + 2 <= roster->reviews)
            vec_push(&gone, slot->value);
    }
    vec_for_each (entry, &gone) {
        if (oust(roster, *entry)) {
            (*entry)->born_ns = 0;
            strike_off(roster, *entry);
        }
    }
    vec_free(&gone);
    vec_free(&pids);
}

/* A child that is forked during one look is found by the next, or its parent is kin by then. */
static void enrol_descendants(struct roster *roster, pid_list *pids, int64_t now)
{
    for (size_t before = 0, looks = 0; before != pids->count && looks < 4; looks++) {
        before = pids->count;
        census_add_descendants(pids);
        vec_for_each (pid, pids)
            enrol(roster, *pid, now);
    }
}

/* The report is about the first that can be tracked. */
static int start_named(struct roster *roster, struct error *err)
{
    int rc = 0;

    for (size_t i = 0; i < roster->options->pid_count; i++) {
        struct entry *entry = table_get(&roster->entries, roster->options->pids[i]);
        struct error own;

        /* One that is not there is listed as refused, where any other would be forgotten. */
        if (roster->has_tracked && entry->facts.resident_bytes)
            continue;

        int failure = start(roster, entry, &own);

        if (failure && !rc)
            rc = fail(err, failure, "%s", own.text);
    }
    return roster->has_tracked ? 0 : rc;
}

/* The oldest is most likely the master. */
static void start_oldest(struct roster *roster)
{
    struct entry *oldest = NULL;
    struct error err;

    table_for_each (slot, &roster->entries) {
        struct entry *entry = slot->value;

        if (entry->standing == NEW &&
            (!oldest || (COMPARE(oldest->facts.started_ms, entry->facts.started_ms)
                             ?: COMPARE(oldest->pid, entry->pid)) > 0))
            oldest = entry;
    }
    if (oldest && start(roster, oldest, &err) == -ESRCH)
        schedule(roster, oldest, 0);
}

int roster_begin(struct roster *roster, const struct process_set_options *parts,
                 struct process_set *set, struct error *err)
{
    const struct tracker_options *options = roster->options;
    int64_t now = roster->began_ns = roster->occupied_ns = now_ns();
    pid_list pids = {0};

    roster->parts = parts;
    roster->set = set;
    for (size_t i = 0; i < options->pid_count; i++) {
        vec_push(&pids, options->pids[i]);
        enrol(roster, options->pids[i], now);
    }
    if (options->follow && !roster->cgroup)
        enrol_descendants(roster, &pids, now);
    vec_free(&pids);
    if (roster->cgroup) {
        take_census(roster, now);
        start_oldest(roster);
    }

    int rc = start_named(roster, err);

    if (!rc)
        admit_due(roster, now, false);
    if (!rc && !roster->has_tracked)
        reporter_announce(parts->reporter);
    return rc;
}

void roster_handle(struct roster *roster, const struct event *event)
{
    pid_t pid = (pid_t)event->address;
    struct entry *entry = table_get(&roster->entries, pid);
    int64_t at_ns = (int64_t)event->began_ns;

    if (event->kind == EVENT_KIN_BIRTH && (!entry || entry->standing != TRACKED)) {
        entry = entry ?: add(roster, pid);
        entry->born_ns = at_ns;
        entry->seen = roster->reviews;
        if (event->value)
            set_standing(roster, entry, BORROWING);
        else
            schedule(roster, entry, at_ns + GRACE_NS);
    } else if (event->kind == EVENT_KIN_EXEC && entry && entry->standing != TRACKED &&
               entry->standing != UNPAID) {
        entry->facts = (struct process_facts){0};
        schedule(roster, entry, at_ns + GRACE_NS);
    } else if (event->kind == EVENT_KIN_EXIT && entry) {
        forget(roster, entry);
    }
}

void roster_note_started(struct roster *roster, struct process *process)
{
    struct entry *entry = table_get(&roster->entries, process_subject(process)->bpf.pid);

    if (!entry || !entry->born_ns)
        return;

    int64_t unseen_ms = MAX((now_ns() - entry->born_ns) / MS, 1);

    entry->born_ns = 0;
    roster->born++;
    roster->unseen_ms += unseen_ms;
    roster->longest_unseen_ms = MAX(roster->longest_unseen_ms, unseen_ms);
    process_note_unseen_start(process, unseen_ms);
}

void roster_note_dropped(struct roster *roster, pid_t pid)
{
    struct entry *entry = table_get(&roster->entries, pid);

    if (entry)
        schedule(roster, entry, now_ns() + GRACE_NS);
}

int64_t roster_tick(struct roster *roster, int64_t now)
{
    if (now >= roster->review_due_ns) {
        int64_t before_ns = thread_cpu_ns();

        take_census(roster, now);
        if (roster->tracked + roster->ignored < roster->entries.count)
            admit_due(roster, now, true);
        pacer_charge(&roster->review_pace, now, MIN(thread_cpu_ns() - before_ns, 10 * MS));
        roster->review_due_ns = MAX(now + (roster->cgroup ? CGROUP_REVIEW_NS : KIN_REVIEW_NS),
                                    pacer_due_ns(&roster->review_pace, 0));
    }
    if (now >= roster->admit_due_ns)
        admit_due(roster, now, false);
    if (roster->entries.count > roster->ignored)
        roster->occupied_ns = now;
    return MIN(roster->review_due_ns, roster->admit_due_ns);
}

bool roster_is_over(const struct roster *roster)
{
    if (roster->cgroup)
        return roster->entries.count == roster->ignored &&
               now_ns() > roster->occupied_ns + RESTART_PATIENCE_MS * MS;
    table_for_each (slot, &roster->entries) {
        const struct entry *entry = slot->value;

        if (entry->standing != REFUSED || (roster->options->follow && entry->may_fork))
            return false;
    }
    return true;
}

int roster_check_outcome(const struct roster *roster, struct error *err)
{
    if (roster->has_tracked)
        return 0;
    table_for_each (slot, &roster->entries) {
        const struct entry *entry = slot->value;

        if (entry->refusal)
            return fail(err, -EPERM, "%s", entry->refusal);
    }
    return fail(err, -ESRCH, "no process %s in %s; start one there, or name another",
                roster->is_partly_hidden ? "of nmtbpf's pid namespace was" : "was", roster->cgroup);
}

/* The report */

static const char *reason_of(const struct entry *entry)
{
    return entry->standing == CROWDED  ? "there are more than --max-processes"
           : entry->standing == QUEUED ? "it is waiting for its probes"
           : entry->standing == UNPAID ? "--max-overhead could not pay for it at its birth"
                                       : entry->refusal;
}

static void warn_of_left_out(const struct roster *roster, const entry_list *left_out,
                             struct report *report)
{
    int64_t counts[IGNORED] = {0}, bytes[IGNORED] = {0};

    vec_for_each (each, left_out) {
        const struct entry *entry = *each;

        bytes[entry->standing] += entry->facts.resident_bytes;
        if (++counts[entry->standing] <= MOST_WARNED && entry->standing == REFUSED)
            report_warn(report, "%s (pid %d) is not tracked: %s",
                        entry->facts.name[0] ? entry->facts.name : "?", entry->pid, entry->refusal);
    }
    if (counts[REFUSED] > MOST_WARNED)
        report_warn(report, "%" PRId64 " more cannot be tracked; --json lists them",
                    counts[REFUSED] - MOST_WARNED);
    if (counts[CROWDED])
        report_warn(report,
                    "only the largest %u processes are tracked, and the figures leave out %" PRId64
                    " more, with %s resident; raise --max-processes",
                    roster->options->max_processes, counts[CROWDED],
                    size_text(bytes[CROWDED]).text);
    if (counts[QUEUED])
        report_warn(report,
                    "the figures leave out %" PRId64 " new processes, with %s resident, which are "
                    "waiting for their probes",
                    counts[QUEUED], size_text(bytes[QUEUED]).text);
    if (counts[UNPAID])
        report_warn(
            report,
            "processes come and go too fast to probe each, so the figures leave out %" PRId64
            " young ones, with %s resident; raise --max-overhead",
            counts[UNPAID], size_text(bytes[UNPAID]).text);
    if (roster->is_partly_hidden)
        report_warn(report,
                    "some of the cgroup's processes are not tracked: they are outside nmtbpf's pid "
                    "namespace, or it has more than %d cgroups",
                    CENSUS_MOST_CGROUPS);
    report_add_loss(report, "child_not_tracked",
                    (int64_t)left_out->count + roster->passed_over + roster->is_partly_hidden);
}

static void warn_of_births(const struct roster *roster, const struct set_summary *set,
                           struct report *report)
{
    if (set->born_count)
        report_warn(report,
                    "%" PRId64 " new process%s got probes %s after birth on average, and %s at "
                    "most; what was allocated until then has no site",
                    set->born_count, set->born_count == 1 ? "" : "es",
                    duration_text(set->mean_unseen_ms).text,
                    duration_text(set->longest_unseen_ms).text);
    if (set->missed_count)
        report_warn(report, "%" PRId64 " new process%s ended before getting probes%s",
                    set->missed_count, set->missed_count == 1 ? "" : "es",
                    roster->passed_over ? "; --max-overhead and --max-processes limit how many do"
                                        : "");
}

static void warn_of_excess(const struct roster *roster, const struct set_summary *set,
                           struct report *report)
{
    if (collector_keeps_to_limit(roster->options->collector) &&
        budget_is_exceeded(roster->parts->collect.budget))
        report_warn(
            report,
            "the last minute has cost %.1f%% of a core, which is over --max-overhead: reports, "
            "and taking inherited probes out of each new child, cannot be put off",
            (double)set->overhead_ppm / PPM_PER_PERCENT);
}

void roster_describe(void *context, struct report *report)
{
    const struct roster *roster = context;
    struct untracked_process listed[MOST_LISTED];
    entry_list left_out = {0};

    table_for_each (slot, &roster->entries) {
        if (is_left_out(slot->value))
            vec_push(&left_out, slot->value);
    }
    vec_sort(&left_out, by_size);

    AUTO_FREE char *cgroup = roster->cgroup ? text_clean(mem_strdup(roster->cgroup)) : NULL;
    const struct set_summary set = {
        .cgroup = cgroup,
        .max_processes = roster->options->max_processes,
        .tracked_count = (int64_t)roster->tracked,
        .untracked_count = (int64_t)left_out.count,
        .untracked = listed,
        .listed_count = MIN(left_out.count, MOST_LISTED),
        .born_count = roster->born,
        .missed_count = roster->missed,
        .mean_unseen_ms = roster->born ? roster->unseen_ms / roster->born : FIGURE_UNKNOWN,
        .longest_unseen_ms = roster->born ? roster->longest_unseen_ms : FIGURE_UNKNOWN,
        .overhead_ppm = budget_overhead_ppm(roster->parts->collect.budget),
    };

    for (size_t i = 0; i < set.listed_count; i++) {
        const struct entry *entry = left_out.items[i];

        listed[i] = (struct untracked_process){.pid = entry->pid,
                                               .resident_bytes = entry->facts.resident_bytes,
                                               .program = entry->facts.name,
                                               .reason = reason_of(entry)};
    }
    report->set = set_summary_copy(&set, &report->arena);
    warn_of_left_out(roster, &left_out, report);
    warn_of_births(roster, &set, report);
    warn_of_excess(roster, &set, report);
    vec_free(&left_out);
}
