#include "child_watch.h"
#include "exit_search.h"
#include "inspector.h"
#include "scanner.h"
#include "snapshot.h"
#include "spikes.h"
#include "stack_names.h"

#include "nmtbpf/base/clock.h"
#include "nmtbpf/base/pacer.h"

/* Reading smaps takes the target's mmap lock, so scans get at most one part in this of the time. */
#define SCAN_PACE 20
/* Of a target that is too busy for its calls to be counted, after a start that shows a trend. */
#define BUSY_SCAN_PACE 100
#define BUSY_SCAN_SAVINGS_NS 300000000
/* Times its processor time. A scan that took longer was waiting, which costs the target nothing. */
#define MOST_SCAN_STRETCH 2
/* An answer that waits for an inspection holds up all other reports. */
#define MOST_WAIT_NS 20000000000LL
#define WAIT_STEP_NS 20000000

struct accountant {
    struct accountant_options options;
    struct mailbox *mailbox;

    struct account *account;
    struct scanner *scanner;
    struct inspector *inspector;
    struct stack_source *stacks;
    const struct image *image;
    struct process_fate fate;
    struct spike_watch spikes;
    struct child_watch *children; /* may be NULL */
    struct exit_search exit_search;
    /* Apart, so that saving does not move the scans that trends rest on. */
    struct pacer scans_on_beat, other_scans;
    int64_t beat_scan_ns, beat_scan_cpu_ns; /* of the last that was not fresh */
    int64_t walk_off_beat_ns;               /* when the last walk began that was asked for */
    int64_t exit_scan_ns;                   /* when that ended; 0 if there was none */
    struct account_answer waiting;          /* for an inspection, if it has a snapshot */
    int64_t waiting_until_ns;
    bool has_demanded; /* one that was under way has ended first, since it may be too old */
};

static void on_events(void *owner, void *message)
{
    const struct accountant *accountant = owner;

    (void)message;
    if (accountant->scanner)
        scanner_catch_up(accountant->scanner);
}

static void remind(void *context)
{
    const struct accountant *accountant = context;

    mailbox_send(accountant->mailbox, on_events, NULL, 0);
}

static void stop_waiting(struct accountant *accountant)
{
    if (!accountant->waiting.snapshot)
        return;
    snapshot_add_inspection(accountant->waiting.snapshot, inspector_latest(accountant->inspector));
    mailbox_post(accountant->waiting.to, accountant->waiting.handle, accountant->waiting);
    accountant->waiting.snapshot = NULL;
}

static int64_t on_timer(void *owner, int64_t now)
{
    struct accountant *accountant = owner;

    if (!accountant->scanner)
        return INT64_MAX;
    if (accountant->waiting.snapshot && !accountant->has_demanded &&
        !inspector_is_busy(accountant->inspector)) {
        accountant->has_demanded = true;
        inspector_demand(accountant->inspector, scanner_latest(accountant->scanner),
                         accountant->image);
    }
    if (now >= accountant->waiting_until_ns || !inspector_is_busy(accountant->inspector))
        stop_waiting(accountant);

    int64_t due_ns = spike_watch_tick(&accountant->spikes, now);

    return accountant->waiting.snapshot ? MIN(due_ns, now + WAIT_STEP_NS) : due_ns;
}

struct accountant *accountant_create(const struct accountant_options *options)
{
    struct accountant *accountant = mem_alloc(1, sizeof(*accountant));

    *accountant = (struct accountant){
        .options = *options,
        .scanner = scanner_create(options),
        .inspector = inspector_create(options),
        .stacks = stack_names_create(options->subject),
        .spikes = spike_watch_create(options->subject->target, options->is_child),
        .children =
            options->watches_children ? child_watch_create(options->subject->bpf.pid) : NULL,
        .scans_on_beat = {.one_part_in = SCAN_PACE},
        .other_scans = {.one_part_in = SCAN_PACE},
    };
    accountant->account = account_create(options->subject, accountant->stacks);
    accountant->mailbox = mailbox_start("account", accountant, on_timer);
    event_queues_open(options->queues, options->subject->bpf.epoch, remind, accountant);
    return accountant;
}

void accountant_destroy(struct accountant *accountant)
{
    mailbox_destroy(accountant->mailbox);
    account_destroy(accountant->account);
    child_watch_destroy(accountant->children);
    exit_search_release(&accountant->exit_search);
    shared_release(accountant->stacks);
    shared_release(accountant->image);
    free(accountant);
}

const struct subject *accountant_subject(const struct accountant *accountant)
{
    return accountant->options.subject;
}

struct image_message {
    const struct image *image;
    struct maps_reading maps;
};

static void on_image(void *owner, void *message)
{
    struct accountant *accountant = owner;
    struct image_message *loaded = message;

    shared_release(accountant->image);
    accountant->image = loaded->image;
    /* The loader's own mmap calls have no probe. With launch, this keeps the totals and their peaks
     * in step with them. When attached, the first full scan knows more, so that is left to it. */
    if (loaded->maps.vmas.vmas.count && accountant->options.subject->from_start)
        scanner_take_maps(accountant->scanner, loaded->image, &loaded->maps);
    vma_list_release(&loaded->maps.vmas);
}

void accountant_set_image(struct accountant *accountant, const struct image *image,
                          const struct maps_reading *maps)
{
    mailbox_post(accountant->mailbox, on_image,
                 (struct image_message){shared_retain(image), *maps});
}

static void on_fate(void *owner, void *message)
{
    ((struct accountant *)owner)->fate = *(struct process_fate *)message;
}

void accountant_set_fate(struct accountant *accountant, struct process_fate fate)
{
    mailbox_post(accountant->mailbox, on_fate, fate);
}

/* Tells the collector how large the heap is. */
static void pass_on_measures(const struct accountant *accountant, const struct scan *scan)
{
    struct collection *collection = accountant->options.collection;
    struct alloc_snapshot *now = collection_snapshot(collection, false);
    struct malloc_heaps heaps = heap_sum_malloc(scan->heaps, &scan->allocators);

    if (heaps.is_measure && scan->heaps->began_ns != accountant->walk_off_beat_ns) {
        struct heap_measure walked = {GAUGE_USED,
                                      accountant->options.subject->started_ms + heaps.walked_at_ms,
                                      heaps.traced.used_bytes, scan->heaps->live.bytes,
                                      .counted_blocks = scan->heaps->live.count};

        class_census_take(scan->heaps, &walked.census);
        collection_observe(collection, &walked);
    }
    if (scan->heaps && scan->heaps->began_ns != accountant->walk_off_beat_ns)
        collection_observe_pools(collection, accountant->image, scan->heaps);
    if (scan->residency)
        collection_observe(
            collection,
            &(struct heap_measure){GAUGE_RESIDENT, scan->scanned_ms, scan->residency->heap_bytes,
                                   (int64_t)now->total.live_bytes,
                                   .counted_blocks = (int64_t)now->total.live_count});
    alloc_snapshot_destroy(now);
}

static void slow_scans_if_busy(struct accountant *accountant)
{
    struct alloc_snapshot *now = collection_snapshot(accountant->options.collection, false);

    if (now->estimated && now->counts_calls)
        accountant->scans_on_beat =
            (struct pacer){BUSY_SCAN_PACE, BUSY_SCAN_SAVINGS_NS, .paid_until_ns = 0};
    alloc_snapshot_destroy(now);
}

static void scan(struct accountant *accountant, const struct update_request *request)
{
    struct pacer *pacer = request->on_beat ? &accountant->scans_on_beat : &accountant->other_scans;
    int64_t began_ns = now_ns(), began_cpu_ns = thread_cpu_ns();

    if (accountant->options.is_child || !accountant->options.subject->from_start)
        spike_watch_share(&accountant->spikes, request->processes);
    if (accountant->scans_on_beat.one_part_in == SCAN_PACE)
        slow_scans_if_busy(accountant);

    bool is_rested = (double)(began_ns - accountant->beat_scan_ns) >=
                     (double)accountant->beat_scan_cpu_ns * request->scan_rest;

    if (request->fresh || (is_rested && pacer_is_due(pacer, began_ns))) {
        scanner_scan(accountant->scanner, accountant->image, request->fresh, request->processes);

        const struct scan *latest = scanner_latest(accountant->scanner);

        if (!request->fresh && request->on_beat) {
            accountant->beat_scan_ns = began_ns;
            accountant->beat_scan_cpu_ns = thread_cpu_ns() - began_cpu_ns;
        }
        if (!request->fresh)
            pacer_charge(
                pacer, now_ns(),
                MIN(now_ns() - began_ns, MOST_SCAN_STRETCH * (thread_cpu_ns() - began_cpu_ns)));
        if (request->on_beat && !(request->fresh && accountant->options.subject->from_start))
            inspector_step(accountant->inspector, latest, accountant->image, request->processes);
        if (request->on_beat)
            pass_on_measures(accountant, latest);
        else if (request->fresh && latest->heaps && latest->heaps->began_ns >= began_ns)
            accountant->walk_off_beat_ns = latest->heaps->began_ns;
    }
    if (!accountant->fate.exited)
        child_watch_refresh(accountant->children, accountant->fate.untracked_children,
                            request->fresh);
    scanner_follow_jit(accountant->scanner, request->fresh);
    stack_names_read_perf_map(accountant->stacks);
}

static void add_parts(void *context, struct report *report)
{
    const struct accountant *accountant = context;

    scanner_report(accountant->scanner, report);
    exit_search_report(&accountant->exit_search, report);
    inspector_report(accountant->inspector, report);
    child_watch_report(accountant->children, report);
    if (report->target.from_start && report->target.exited && !accountant->exit_scan_ns)
        report_warn(report, "the process was not held as it ended, so its resident figures are "
                            "those of the last scan before that");
}

static const struct account_snapshot *update(struct accountant *accountant, bool on_beat)
{
    struct alloc_snapshot *allocations = collection_snapshot(accountant->options.collection, true);

    scanner_catch_up(accountant->scanner);

    struct spike spike = on_beat ? spike_watch_take(&accountant->spikes) : (struct spike){0};
    const struct account_snapshot *snapshot =
        account_update(accountant->account, &(struct observation){
                                                .now_ms = now_ms(),
                                                .wall_ms = wall_ms(),
                                                .on_beat = on_beat,
                                                .image = accountant->image,
                                                .allocations = allocations,
                                                .scan = scanner_latest(accountant->scanner),
                                                .holders = inspector_latest(accountant->inspector),
                                                .fate = accountant->fate,
                                                .spike = spike,
                                                .add_parts = add_parts,
                                                .context = accountant,
                                            });

    alloc_snapshot_destroy(allocations);
    return snapshot;
}

struct question {
    struct account_answer answer;
    struct update_request request;
    enum account_ending ending;
    int64_t asked_ns;
};

static void reply(const struct question *question)
{
    mailbox_post(question->answer.to, question->answer.handle, question->answer);
}

static void on_update(void *owner, void *message)
{
    struct accountant *accountant = owner;
    struct question *question = message;

    scan(accountant, &question->request);
    question->answer.snapshot = update(accountant, question->request.on_beat);
    if (!question->request.inspects) {
        reply(question);
        return;
    }
    accountant->waiting = question->answer;
    accountant->waiting_until_ns = now_ns() + MOST_WAIT_NS;
    accountant->has_demanded = false;
}

void accountant_update(struct accountant *accountant, struct update_request request,
                       struct account_answer answer)
{
    mailbox_post(accountant->mailbox, on_update, (struct question){answer, .request = request});
}

static void on_exit_scan(void *owner, void *message)
{
    struct accountant *accountant = owner;
    const struct question *question = message;

    /* One scan serves all the threads that were held before it ended. */
    if (question->asked_ns > accountant->exit_scan_ns) {
        scan(accountant, &(struct update_request){.fresh = true, .on_beat = true, .processes = 1});
        spike_watch_catch_up(&accountant->spikes);
        exit_search_run(&accountant->exit_search, &accountant->options, accountant->image,
                        question->answer.tid);
        accountant->exit_scan_ns = now_ns();
    }
    reply(question);
}

void accountant_scan_at_exit(struct accountant *accountant, struct account_answer answer)
{
    mailbox_post(accountant->mailbox, on_exit_scan,
                 (struct question){answer, .asked_ns = now_ns()});
}

static void on_finish(void *owner, void *message)
{
    struct accountant *accountant = owner;
    const struct subject *subject = accountant->options.subject;
    struct question *question = message;
    bool is_reported = question->ending != ACCOUNT_DISCARDED;
    bool is_scanned = accountant->fate.exited && accountant->exit_scan_ns;
    bool is_gone_worker = accountant->fate.exited && accountant->fate.unseen_ms;

    inspector_stop(accountant->inspector);
    stop_waiting(accountant);
    if (question->ending == ACCOUNT_REPORTED && is_gone_worker) {
        scanner_follow_jit(accountant->scanner, true);
        stack_names_read_perf_map(accountant->stacks);
    } else if (question->ending == ACCOUNT_REPORTED && !is_scanned) {
        scan(accountant, &(struct update_request){.fresh = true, .on_beat = true, .processes = 1});
    }
    /* Naming reads files, which can give warnings. A child is named last all the same, so that the
     * kernel has room for the next one however long that takes. */
    stack_names_rescue(accountant->stacks,
                       is_reported && !accountant->options.is_child ? accountant->image : NULL);
    if (is_reported)
        question->answer.snapshot = update(accountant, true);
    event_queues_close(accountant->options.queues, subject->bpf.epoch);
    inspector_destroy(accountant->inspector);
    scanner_destroy(accountant->scanner);
    accountant->scanner = NULL;
    collection_destroy(accountant->options.collection);
    image_forget_code(accountant->image, subject);
    subject_close(subject);
    if (question->answer.snapshot)
        question->answer.report = account_report(question->answer.snapshot, true);
    reply(question);
}

void accountant_finish(struct accountant *accountant, enum account_ending ending,
                       struct account_answer answer)
{
    mailbox_post(accountant->mailbox, on_finish, (struct question){answer, .ending = ending});
}
