#include "reporter.h"

#include "nmtbpf/account/ended.h"
#include "nmtbpf/account/family_watch.h"
#include "nmtbpf/base/table.h"
#include "nmtbpf/base/text.h"
#include "nmtbpf/model/set_summary.h"

#define REASONS (REPORT_TRIGGERED + 1)
#define NO_ROUND (-1)
#define STALE_MS 5000
#define YOUNG_MS 30000
/* Whoever has paid for a walk waits that long, even if the budget recovers. */
#define MOST_WALK_STRETCH 16
/* Of an attached set. A thread for each at once would crowd the service off its processors. */
#define MOST_SCANS_AT_ONCE 4
/* Nothing shows the refreshes of a launched family, so it is joined at only one in so many. */
#define LAUNCHED_FAMILY_BEATS 5
/* Triggers may take one part in this of --max-overhead. */
#define TRIGGERS_PART 5

struct member {
    uint32_t epoch;
    struct accountant *accountant;
    const struct account_snapshot *snapshot; /* NULL before the first */
    const struct account_snapshot *beat;     /* the last on the beat, until it is in an edition */
    double turns;                            /* that it has earned, less one */
    int64_t asked_ns;
    int64_t private_bytes, gain_bytes; /* as of its last beat, and since the one before */
    bool is_due, inspects;             /* in this round */
};

/* All that a report is made from. */
struct edition {
    enum report_reason reason;
    bool is_first, all_names, has_children;
    bool is_point; /* of the family's history: on the beat, and not while the run ends */
    bool is_family_beat;
    struct firing firing; /* of a REPORT_TRIGGERED */
    const struct account_snapshot *root;
    VEC(const struct account_snapshot *) children, beats;
    struct report *ended; /* has nothing but the children that have, and remarks on them */
};

struct reporter {
    /* These never change. */
    const struct tracker_options *options;
    struct mailbox *inbox, *output;
    struct reported_set set;
    struct family_watch *family; /* NULL if there can be only one process */

    VEC(struct member) members;
    uint32_t root_epoch;
    const struct account_snapshot *root; /* NULL before its first */
    struct ended_children *ended;
    struct report *last; /* the output thread's */

    struct trigger_watch *triggers; /* NULL if there are none */
    struct firing firing;           /* has no conditions unless its snapshot is under way */
    int64_t fired_cpu_ns;
    const struct account_snapshot *triggered_root; /* which no later one replaces */

    uint64_t refreshes;
    int64_t refresh_due_ns, save_due_ns; /* 0 until there is a process */
    bool is_ready, begun, announced;
    int round;      /* the reason for which snapshots are being gathered */
    int delivered;  /* that of the last report */
    size_t awaited; /* answers */
    struct update_request request;
    bool to_gather[REASONS], to_deliver[REASONS], delivering;
};

struct reporter *reporter_create(const struct tracker_options *options, int wake_fd)
{
    struct reporter *reporter = mem_alloc(1, sizeof(*reporter));

    reporter->options = options;
    reporter->inbox = mailbox_create(reporter, wake_fd);
    reporter->output = mailbox_start("reporter", reporter, NULL);
    reporter->ended = ended_children_create();
    if (options->follow || tracker_is_set(options))
        reporter->family = family_watch_create(options->interval_ms, options->command);
    if (options->triggers.count)
        reporter->triggers = trigger_watch_create(
            &options->triggers, (int64_t)(TRIGGERS_PART * 100 / options->max_overhead_percent),
            reporter->family);
    reporter->round = reporter->delivered = NO_ROUND;
    return reporter;
}

void reporter_destroy(struct reporter *reporter)
{
    if (!reporter)
        return;
    mailbox_destroy(reporter->output);
    mailbox_destroy(reporter->inbox);
    shared_release(reporter->root);
    shared_release(reporter->triggered_root);
    trigger_watch_destroy(reporter->triggers);
    ended_children_destroy(reporter->ended);
    family_watch_destroy(reporter->family);
    report_release(reporter->last);
    vec_free(&reporter->members);
    free(reporter);
}

static void replace_snapshot(const struct account_snapshot **place,
                             const struct account_snapshot *snapshot)
{
    shared_release(*place);
    *place = snapshot;
}

static struct member *find_member(const struct reporter *reporter, uint32_t epoch)
{
    vec_for_each (member, &reporter->members) {
        if (member->epoch == epoch)
            return member;
    }
    return NULL;
}

void reporter_serve_set(struct reporter *reporter, struct reported_set set)
{
    reporter->set = set;
}

static void on_announce(void *owner, void *message)
{
    const struct tracker_listener *listener = &((const struct reporter *)owner)->options->listener;

    (void)message;
    listener->ready(listener->context);
}

void reporter_announce(struct reporter *reporter)
{
    reporter->announced = true;
    mailbox_send(reporter->output, on_announce, NULL, 0);
}

void reporter_change_root(struct reporter *reporter, uint32_t epoch)
{
    reporter->root_epoch = epoch;
    replace_snapshot(&reporter->root, NULL);
}

/* Keeps the beat, but does not make up for beats that were missed. */
static int64_t next_beat(int64_t due_ns, int64_t period_ms, int64_t now)
{
    int64_t period_ns = period_ms * 1000000;

    return period_ns ? due_ns + period_ns * ((now - due_ns) / period_ns + 1) : INT64_MAX;
}

void reporter_add(struct reporter *reporter, uint32_t epoch, struct accountant *accountant)
{
    int64_t now = now_ns();

    vec_push(&reporter->members, (struct member){.epoch = epoch, .accountant = accountant});
    family_watch_add(reporter->family, accountant_subject(accountant));
    if (reporter->refresh_due_ns)
        return;
    reporter->refresh_due_ns = next_beat(now, reporter->options->interval_ms, now);
    reporter->save_due_ns = next_beat(now, reporter->options->save_every_ms, now);
}

void reporter_remove(struct reporter *reporter, uint32_t epoch)
{
    size_t kept = 0;

    vec_for_each (member, &reporter->members) {
        if (member->epoch == epoch) {
            shared_release(member->snapshot);
            shared_release(member->beat);
        } else {
            reporter->members.items[kept++] = *member;
        }
    }
    reporter->members.count = kept;
}

void reporter_keep(struct reporter *reporter, const struct account_answer *last)
{
    const struct report *figures = last->snapshot ? account_figures(last->snapshot) : NULL;

    /* With no process left, no save would be due until another came. */
    if (reporter->options->records && reporter->set.budget && figures && figures->target.exited)
        reporter->to_gather[REPORT_SAVE] |= !reporter->members.count || figures->target.oom_killed;
    family_watch_end(reporter->family, last->epoch, last->snapshot, last->report);
    if (last->epoch == reporter->root_epoch) {
        replace_snapshot(&reporter->root, last->snapshot);
        report_release(last->report);
        return;
    }
    shared_release(last->snapshot);
    /* Otherwise it is a root that a shell's next command has replaced. */
    if (last->report && reporter->set.budget)
        ended_children_add_worker(reporter->ended, last->report);
    else if (last->report && reporter->options->follow)
        ended_children_add(reporter->ended, last->report);
    else
        report_release(last->report);
}

void reporter_set_ready(struct reporter *reporter)
{
    reporter->is_ready = true;
    reporter->to_gather[REPORT_REFRESH] |= !reporter->begun;
    reporter->to_gather[REPORT_SAVE] |= !reporter->begun && reporter->options->records;
}

void reporter_request(struct reporter *reporter, enum report_reason reason)
{
    reporter->to_gather[reason] = true;
}

static void describe_set(const struct reporter *reporter, struct report *report)
{
    int64_t now = now_ns(), oldest_ms = 0;

    reporter->set.describe(reporter->set.context, report);
    vec_for_each (member, &reporter->members) {
        const struct report *figures = member->snapshot ? account_figures(member->snapshot) : NULL;

        if (figures && figures->resident_sampled_at_ms != FIGURE_UNKNOWN)
            oldest_ms = MAX(oldest_ms, (now - member->asked_ns) / 1000000 + figures->duration_ms -
                                           figures->resident_sampled_at_ms);
    }
    if (oldest_ms > MAX(3 * reporter->options->interval_ms, STALE_MS))
        report_warn(report,
                    "to keep within --max-overhead, the processes are scanned in turn, so their "
                    "figures are up to %s old; SIGUSR1 scans them all",
                    duration_text(oldest_ms).text);
}

static struct edition gather_edition(struct reporter *reporter, enum report_reason reason)
{
    bool is_family_beat =
        reporter->family && reason == REPORT_REFRESH &&
        (!reporter->options->command || ++reporter->refreshes % LAUNCHED_FAMILY_BEATS == 0);
    bool whole = reason != REPORT_REFRESH || reporter->options->whole_refreshes || is_family_beat;
    struct edition edition = {
        .reason = reason,
        .is_first = !reporter->announced,
        .has_children = whole,
        .is_family_beat = is_family_beat,
        .is_point = reason == REPORT_REFRESH && reporter->members.count,
        .all_names = whole || reporter->options->refresh_names,
        .root = shared_retain(reporter->root),
        .ended = report_create(),
    };

    if (reason == REPORT_TRIGGERED) {
        edition.firing = reporter->firing;
        if (reporter->triggered_root)
            replace_snapshot(&edition.root, reporter->triggered_root);
        reporter->triggered_root = NULL;
        if (!edition.firing.is_affordable)
            report_warn(edition.ended,
                        "earlier triggers have used their part of --max-overhead, so "
                        "this snapshot has no scan or inspection of its own");
    }
    reporter->announced = true;
    if (reporter->set.describe)
        describe_set(reporter, edition.ended);
    if (whole)
        ended_children_report(reporter->ended, edition.ended);
    vec_for_each (member, &reporter->members) {
        if (member->snapshot)
            vec_push(&edition.children, shared_retain(member->snapshot));
        if (member->beat)
            vec_push(&edition.beats, member->beat);
        member->beat = NULL;
    }
    return edition;
}

static void record_family(const struct reporter *reporter, const struct edition *edition)
{
    VEC(const struct report *) figures = {0};

    vec_push(&figures, account_figures(edition->root));
    vec_for_each (child, &edition->children)
        vec_push(&figures, account_figures(*child));
    family_watch_record(reporter->family, figures.items, figures.count);
    vec_free(&figures);
}

/* A process with no new snapshot keeps the report that it had. */
static void add_living_children(struct reporter *reporter, const struct edition *edition,
                                struct report *report)
{
    struct table by_snapshot = {0};

    for (size_t i = 0; reporter->last && i < reporter->last->children.count; i++) {
        struct report *child = reporter->last->children.items[i];

        if (!child->target.exited)
            table_put(&by_snapshot, (uintptr_t)child->storage, child);
    }
    vec_for_each (child, &edition->children) {
        struct report *made = table_get(&by_snapshot, (uintptr_t)*child);

        vec_push(&report->children, made ? report_retain(made) : account_report(*child, true));
    }
    table_release(&by_snapshot);
    report_release(reporter->last);
    reporter->last = report->children.count ? report_retain(report) : NULL;
}

/* A save may have put a later snapshot in the report than that of the beat. */
static void remember_beats(struct edition *edition, struct report *report)
{
    struct table made = {0};

    table_put(&made, (uintptr_t)report->storage, report);
    for (size_t i = 0; edition->beats.count && i < report->children.count; i++)
        table_put(&made, (uintptr_t)report->children.items[i]->storage, report->children.items[i]);
    vec_for_each (beat, &edition->beats) {
        account_remember(*beat, table_get(&made, (uintptr_t)*beat));
        shared_release(*beat);
    }
    vec_free(&edition->beats);
    table_release(&made);
}

/* Takes the edition. */
static struct report *make_report(struct reporter *reporter, struct edition *edition)
{
    struct report *report = account_report(edition->root, edition->all_names);
    const struct folded_children *folded = edition->ended->folded_children;

    report_add_remarks(report, edition->ended);
    if (edition->reason == REPORT_TRIGGERED)
        report->trigger = arena_strdup(&report->arena, edition->firing.conditions);
    report->set = set_summary_copy(edition->ended->set, &report->arena);
    if (folded)
        report->folded_children = arena_copy(&report->arena, folded, sizeof(*folded));
    vec_for_each (child, &edition->ended->children)
        vec_push(&report->children, report_retain(*child));
    if (edition->has_children)
        add_living_children(reporter, edition, report);
    remember_beats(edition, report);
    vec_for_each (child, &report->children)
        report->taken_at = MAX(report->taken_at, (*child)->taken_at);
    if (reporter->family && edition->is_point)
        record_family(reporter, edition);
    if (reporter->family && edition->has_children)
        family_watch_report(reporter->family, report);
    if (edition->is_family_beat)
        family_watch_remember(reporter->family, report->family);
    vec_for_each (child, &edition->children)
        shared_release(*child);
    vec_free(&edition->children);
    report_release(edition->ended);
    shared_release(edition->root);
    return report;
}

static void on_delivered(void *owner, void *message)
{
    struct reporter *reporter = owner;

    (void)message;
    reporter->delivering = false;
    if (reporter->delivered == REPORT_TRIGGERED) {
        trigger_watch_charge(reporter->triggers, now_ms(),
                             process_cpu_ns() - reporter->fired_cpu_ns);
        reporter->firing = (struct firing){0};
    }
    budget_count_own_work(reporter->set.budget);
}

static void publish(struct reporter *reporter, struct edition *edition)
{
    const struct tracker_listener *listener = &reporter->options->listener;

    if (edition->is_first)
        listener->ready(listener->context);

    struct report *report = make_report(reporter, edition);

    listener->report(listener->context, report, edition->reason);
    if (edition->reason == REPORT_TRIGGERED)
        listener->triggered(listener->context, report, edition->firing.figures);
    report_release(report);
}

/* On the reporter's own thread. */
static void on_edition(void *owner, void *message)
{
    struct reporter *reporter = owner;

    publish(reporter, message);
    mailbox_send(reporter->inbox, on_delivered, NULL, 0);
}

static void on_snapshot(void *owner, void *message)
{
    struct reporter *reporter = owner;
    const struct account_answer *answer = message;
    struct member *member = find_member(reporter, answer->epoch);

    reporter->awaited--;
    if (reporter->round == REPORT_TRIGGERED && answer->epoch == reporter->root_epoch)
        replace_snapshot(&reporter->triggered_root, shared_retain(answer->snapshot));
    if (member && reporter->request.on_beat) {
        int64_t bytes = MAX(account_figures(answer->snapshot)->total.private_bytes, 0);

        replace_snapshot(&member->beat, shared_retain(answer->snapshot));
        member->gain_bytes = bytes - member->private_bytes;
        member->private_bytes = bytes;
    }
    if (member)
        replace_snapshot(answer->epoch == reporter->root_epoch ? &reporter->root
                                                               : &member->snapshot,
                         answer->snapshot);
    else
        shared_release(answer->snapshot);
}

/* A trigger, or the first of those that are set after `last`, so that none starves; or NO_ROUND. */
static int take_reason(bool wanted[REASONS], int last)
{
    if (wanted[REPORT_TRIGGERED])
        last = REPORT_TRIGGERED - 1;
    for (int i = 1; i <= REASONS; i++) {
        int reason = (last + i) % REASONS;

        if (wanted[reason]) {
            wanted[reason] = false;
            return reason;
        }
    }
    return NO_ROUND;
}

/* A worker that is soon replaced can be judged only by figures from late in its life, so a young
 * one has them whenever it has aged by half. */
static bool has_aged(const struct member *member)
{
    const struct report *last = member->snapshot ? account_figures(member->snapshot) : NULL;

    return last && last->target.unseen_ms != FIGURE_UNKNOWN && last->duration_ms < YOUNG_MS &&
           (now_ns() - member->asked_ns) / 1000000 >= last->duration_ms / 2;
}

/* The budget says how many are updated on each beat. Those with no figures yet are, whatever it
 * says, and a save updates only a set that is updated whole on the beat. */
static bool has_turn(const struct reporter *reporter, struct member *member, size_t place)
{
    double count = (double)reporter->members.count;
    double seconds = (double)reporter->options->interval_ms / 1000;
    double earned = budget_updates_per_second(reporter->set.budget) * seconds / count;

    if (!(member->epoch == reporter->root_epoch ? reporter->root : member->snapshot)) {
        member->turns = -(double)place / count;
        return true;
    }
    if (earned >= 1 || reporter->round != REPORT_REFRESH)
        return earned >= 1 || reporter->request.fresh;
    member->turns += earned;
    if (member->turns < 0)
        return has_aged(member);
    member->turns--;
    return true;
}

static void ask_members(struct reporter *reporter)
{
    vec_for_each (member, &reporter->members) {
        if (reporter->set.budget && reporter->awaited >= MOST_SCANS_AT_ONCE)
            return;
        if (!member->is_due)
            continue;
        member->is_due = false;
        member->asked_ns = now_ns();
        reporter->awaited++;
        reporter->request.inspects = member->inspects;
        member->inspects = false;
        accountant_update(
            member->accountant, reporter->request,
            (struct account_answer){reporter->inbox, on_snapshot, .epoch = member->epoch});
    }
}

/* Of a family, the largest and the one that grows fastest. */
static void choose_inspected(struct reporter *reporter)
{
    struct member *largest = reporter->members.items, *fastest = largest;

    vec_for_each (member, &reporter->members) {
        largest = member->private_bytes > largest->private_bytes ? member : largest;
        fastest = member->gain_bytes > fastest->gain_bytes ? member : fastest;
    }
    if (!reporter->members.count)
        return;
    largest->inspects = true;
    fastest->inspects |= fastest->gain_bytes > 0;
}

static void check_triggers(struct reporter *reporter)
{
    VEC(struct watched_process) living = {0};

    vec_for_each (member, &reporter->members) {
        const struct account_snapshot *snapshot =
            member->epoch == reporter->root_epoch ? reporter->root : member->snapshot;
        const struct report *figures = snapshot ? account_figures(snapshot) : NULL;

        if (figures && !figures->target.exited && figures->resident_sampled_at_ms != FIGURE_UNKNOWN)
            vec_push(&living, (struct watched_process){
                                  figures, accountant_subject(member->accountant)->started_ms +
                                               figures->resident_sampled_at_ms});
    }
    if (trigger_watch_observe(reporter->triggers, living.items, living.count, now_ms(),
                              &reporter->firing)) {
        reporter->fired_cpu_ns = process_cpu_ns();
        (reporter->firing.is_affordable ? reporter->to_gather
                                        : reporter->to_deliver)[REPORT_TRIGGERED] = true;
    }
    vec_free(&living);
}

static void advance_round(struct reporter *reporter)
{
    int last = reporter->round;

    if (last == REPORT_REFRESH && reporter->triggers && !*reporter->firing.conditions)
        check_triggers(reporter);

    /* A root that has just run another program has nothing to show yet. */
    if (last != NO_ROUND)
        (reporter->root ? reporter->to_deliver : reporter->to_gather)[last] = true;
    reporter->round = NO_ROUND;
    if ((!reporter->root && !find_member(reporter, reporter->root_epoch)) ||
        (!reporter->begun && !reporter->to_gather[REPORT_REFRESH]))
        return;
    reporter->round = take_reason(reporter->to_gather, last);
    if (reporter->round == NO_ROUND)
        return;

    double stretch = MIN(budget_stretch(reporter->set.budget), MOST_WALK_STRETCH);

    reporter->request = (struct update_request){
        .fresh = !reporter->begun || reporter->round >= REPORT_REQUESTED,
        .on_beat = reporter->round == REPORT_REFRESH,
        .processes = (size_t)((double)reporter->members.count * stretch),
        .scan_rest = (double)reporter->members.count / budget_scan_share(reporter->set.budget),
    };

    reporter->begun = true;
    if (reporter->round == REPORT_TRIGGERED)
        choose_inspected(reporter);
    vec_for_each (member, &reporter->members)
        member->is_due = has_turn(reporter, member, member - reporter->members.items);
    ask_members(reporter);
}

static void deliver(struct reporter *reporter)
{
    if (reporter->delivering || !reporter->root)
        return;
    reporter->delivered = take_reason(reporter->to_deliver, reporter->delivered);
    reporter->delivering = reporter->delivered != NO_ROUND;
    if (reporter->delivering) {
        struct edition edition = gather_edition(reporter, reporter->delivered);

        mailbox_post(reporter->output, on_edition, edition);
    }
}

int64_t reporter_tick(struct reporter *reporter, int64_t now)
{
    mailbox_deliver(reporter->inbox);
    if (!reporter->refresh_due_ns || (reporter->set.budget && !reporter->is_ready))
        return INT64_MAX;
    if (now >= reporter->refresh_due_ns && reporter->members.count) {
        reporter->to_gather[REPORT_REFRESH] = true;
        reporter->refresh_due_ns =
            next_beat(reporter->refresh_due_ns, reporter->options->interval_ms, now);
    }
    if (now >= reporter->save_due_ns && reporter->members.count) {
        reporter->to_gather[REPORT_SAVE] = true;
        reporter->save_due_ns =
            next_beat(reporter->save_due_ns, reporter->options->save_every_ms, now);
    }
    ask_members(reporter);
    if (!reporter->awaited)
        advance_round(reporter);
    deliver(reporter);
    /* With no account to wait for, a round is over at once. */
    if (!reporter->awaited && reporter->round != NO_ROUND)
        return now;
    return reporter->members.count ? MIN(reporter->refresh_due_ns, reporter->save_due_ns)
                                   : INT64_MAX;
}

struct report *reporter_finish(struct reporter *reporter)
{
    mailbox_close(reporter->output);
    if (!reporter->root)
        return NULL;
    mailbox_deliver(reporter->inbox);
    /* The end that a trigger warned of may have come before its snapshot was saved. */
    if (*reporter->firing.conditions) {
        struct edition last = gather_edition(reporter, REPORT_TRIGGERED);

        publish(reporter, &last);
    }

    struct edition edition = gather_edition(reporter, REPORT_SAVE);

    /* A script that waits for the ready file must not wait for ever on a short run. */
    if (edition.is_first)
        reporter->options->listener.ready(reporter->options->listener.context);
    return make_report(reporter, &edition);
}
