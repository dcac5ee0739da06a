#include "child_watch.h"

#include "nmtbpf/base/pacer.h"
#include "nmtbpf/base/series.h"
#include "nmtbpf/base/table.h"
#include "nmtbpf/base/text.h"
#include "nmtbpf/target/census.h"

#define SEARCH_PACE 1000
#define READ_PACE 500
#define MOST_WATCHED 4096
#define MOST_NAMED 3
#define LEAST_GROWTH (1 << 20)

struct child {
    pid_t pid;
    int64_t bytes;
    struct series history;
};

struct child_watch {
    pid_t parent;
    int64_t forks; /* at the last search; negative before the first */
    VEC(struct child) children;
    struct pacer searches, reads;
};

struct child_watch *child_watch_create(pid_t parent)
{
    struct child_watch *watch = mem_alloc(1, sizeof(*watch));

    *watch = (struct child_watch){.parent = parent,
                                  .forks = -1,
                                  .searches = {.one_part_in = SEARCH_PACE},
                                  .reads = {.one_part_in = READ_PACE}};
    return watch;
}

void child_watch_destroy(struct child_watch *watch)
{
    if (watch)
        vec_free(&watch->children);
    free(watch);
}

static void search(struct child_watch *watch)
{
    __typeof__(watch->children) old = watch->children;
    struct table by_pid = {0};
    pid_list pids = {0};

    vec_for_each (child, &old)
        table_put(&by_pid, child->pid, child);
    vec_push(&pids, watch->parent);
    census_add_descendants(&pids);
    memset(&watch->children, 0, sizeof(watch->children));
    for (size_t i = 1; i < MIN(pids.count, MOST_WATCHED + 1); i++) {
        const struct child *known = table_get(&by_pid, pids.items[i]);

        vec_push(&watch->children, known ? *known : (struct child){.pid = pids.items[i]});
    }
    table_release(&by_pid);
    vec_free(&pids);
    vec_free(&old);
}

static void read_sizes(struct child_watch *watch)
{
    static const struct series_plan plan = {.first_slot_ms = 50, .widest_slot_ms = 60000};
    size_t kept = 0;

    vec_for_each (child, &watch->children) {
        child->bytes = census_anonymous_bytes(child->pid);
        if (child->bytes < 0)
            continue;
        series_add(&child->history, plan, ((struct series_point){now_ms(), child->bytes}));
        watch->children.items[kept++] = *child;
    }
    watch->children.count = kept;
}

static void run_paced(struct child_watch *watch, struct pacer *pacer,
                      void (*work)(struct child_watch *watch))
{
    int64_t before_ns = thread_cpu_ns();

    work(watch);
    pacer_charge(pacer, now_ns(), thread_cpu_ns() - before_ns);
}

void child_watch_refresh(struct child_watch *watch, int64_t forks, bool fresh)
{
    if (!watch)
        return;
    if ((forks != watch->forks || watch->children.count) &&
        (fresh || pacer_is_due(&watch->searches, now_ns()))) {
        watch->forks = forks;
        run_paced(watch, &watch->searches, search);
    }
    if (pacer_is_due(&watch->reads, now_ns()))
        run_paced(watch, &watch->reads, read_sizes);
}

struct grower {
    const struct child *child;
    double rate;
};

static int by_rate(const void *left, const void *right)
{
    return COMPARE(((const struct grower *)right)->rate, ((const struct grower *)left)->rate);
}

void child_watch_report(const struct child_watch *watch, struct report *report)
{
    if (!watch || !watch->children.count)
        return;

    size_t count = watch->children.count, growing = 0;
    AUTO_FREE struct grower *growers = mem_alloc(count, sizeof(*growers));
    mem_text text = {0};
    FILE *out = mem_text_open(&text);

    vec_for_each (child, &watch->children) {
        struct series_rise rise = series_judge_rise(&child->history, 1, LEAST_GROWTH);

        if (rise.is_rising)
            growers[growing++] = (struct grower){.child = child, .rate = rise.rate};
    }
    qsort(growers, growing, sizeof(*growers), by_rate);
    fprintf(out, "the process has %zu child%s, not tracked here", count, count == 1 ? "" : "ren");
    if (growing)
        fprintf(out, ", of which %zu %s growing", growing, growing == 1 ? "is" : "are");
    for (size_t i = 0; i < MIN(growing, MOST_NAMED); i++) {
        const struct child *child = growers[i].child;
        struct process_facts facts;

        fprintf(out, "%s %s (pid %d) by %s/s to %s", i ? "," : ":",
                census_read(child->pid, &facts) ? facts.name : "?", child->pid,
                size_text((int64_t)growers[i].rate).text, size_text(child->bytes).text);
    }
    fclose(out);
    report_warn(report, "%s; --follow tracks %s", text.items, count == 1 ? "it" : "them");
    free(text.items);
}
