#include "pss_watch.h"

#include "nmtbpf/target/glance.h"

#define PROC_TEXT_BYTES 4096

struct pss_process pss_process_open(const struct target *target)
{
    return (struct pss_process){.rollup_fd = target_open_proc(target, "smaps_rollup"),
                                .status_fd = target_open_proc(target, "status"),
                                .stat_fd = target_open_proc(target, "stat")};
}

void pss_process_close(const struct pss_process *process)
{
    if (process->rollup_fd >= 0)
        close(process->rollup_fd);
    if (process->status_fd >= 0)
        close(process->status_fd);
    if (process->stat_fd >= 0)
        close(process->stat_fd);
}

static const char *read_text(int fd, char text[PROC_TEXT_BYTES])
{
    ssize_t size = pread(fd, text, PROC_TEXT_BYTES - 1, 0);

    text[MAX(size, 0)] = '\0';
    return text;
}

/* Of a line "LABEL N kB". 0 once the process has no memory. */
static int64_t size_in(const char *text, const char *label)
{
    int64_t kb = glance_number(text, label);

    return 1024 * MAX(kb, 0);
}

static int64_t read_resident(const struct pss_process *process)
{
    char text[PROC_TEXT_BYTES];

    return size_in(read_text(process->status_fd, text), "\nVmRSS:");
}

struct reading {
    struct pss_process process;
    int64_t resident_before; /* by the kernel's counter, which may lag */
};

static struct reading read_process(const struct pss_process *process)
{
    struct reading now = {.process = *process};
    char text[PROC_TEXT_BYTES];

    read_text(process->stat_fd, text);
    now.process.minor_faults = (int64_t)glance_stat_field(text, STAT_MINOR_FAULTS);
    read_text(process->status_fd, text);
    now.resident_before = size_in(text, "\nVmRSS:");
    now.process.peak_resident_bytes = size_in(text, "\nVmHWM:");
    read_text(process->rollup_fd, text);
    now.process.pss_bytes = size_in(text, "\nPss:");
    now.process.resident_bytes = size_in(text, "\nRss:");
    return now;
}

static void raise_peak(struct pss_watch *watch, int64_t bytes, int64_t count, int64_t at_ms)
{
    if (bytes <= watch->peak_bytes)
        return;
    watch->peak_bytes = bytes;
    watch->peak_process_count = count;
    watch->peak_at_ms = at_ms;
}

/* What its Rss has been above both samples. By itself it then had that much more Pss. */
static int64_t note_spike(struct pss_watch *watch, const struct pss_process *before,
                          const struct pss_process *now, int64_t at_ms)
{
    int64_t fall = now->peak_resident_bytes - now->resident_bytes;

    if (now->peak_resident_bytes <= before->peak_resident_bytes || fall <= 0)
        return 0;
    raise_peak(watch, MIN(now->pss_bytes, before->pss_bytes ?: now->pss_bytes) + fall, 1, at_ms);
    return MIN(fall, now->peak_resident_bytes - before->resident_bytes);
}

void pss_watch_sample(struct pss_watch *watch, struct pss_process *const *processes, size_t count,
                      int64_t at_ms)
{
    AUTO_FREE struct reading *readings = mem_alloc(count, sizeof(*readings));
    int64_t sum = 0, alive = 0;

    for (size_t i = 0; i < count; i++)
        readings[i] = read_process(processes[i]);
    for (size_t i = 0; i < count; i++) {
        struct pss_process now = readings[i].process;
        int64_t resident_after = read_resident(&now);

        if (!resident_after || !now.resident_bytes)
            continue;
        /* Pages that it has let go of meanwhile may have been counted in full for another. */
        int64_t let_go =
            MAX(MIN(readings[i].resident_before, now.resident_bytes) - resident_after, 0);

        now.pss_bytes = MAX(now.pss_bytes - let_go, 0);
        now.resident_bytes -= let_go;
        watch->unseen_bytes += note_spike(watch, processes[i], &now, at_ms);
        *processes[i] = now;
        sum += now.pss_bytes;
        alive++;
    }
    raise_peak(watch, sum, alive, at_ms);
    watch->ceiling_bytes =
        MAX(watch->ceiling_bytes, MAX(sum, watch->last_bytes) + watch->unseen_bytes);
    watch->last_bytes = sum;
    watch->unseen_bytes = 0;
}

void pss_watch_note_end(struct pss_watch *watch, const struct pss_process *process,
                        const struct usage *last, int64_t minor_faults, int64_t at_ms)
{
    struct pss_process end = {.pss_bytes = MAX(last->pss_bytes, 0),
                              .resident_bytes = MAX(last->resident_bytes, 0),
                              .peak_resident_bytes = MAX(last->peak_resident_bytes, 0)};
    /* Its Pss also rises as others let go of what it shares with them, and the sum stays. A page
     * that is new to the family raises its Rss, or is a copy that it took a fault for. */
    int64_t most_new = MAX(end.resident_bytes - process->resident_bytes, 0) +
                       MAX(minor_faults - process->minor_faults, 0) * (int64_t)page_size();
    int64_t gain = MIN(MAX(end.pss_bytes - process->pss_bytes, 0), most_new);

    raise_peak(watch, end.pss_bytes, 1, at_ms);
    watch->unseen_bytes += gain + note_spike(watch, process, &end, at_ms);
    watch->ceiling_bytes = MAX(watch->ceiling_bytes, watch->last_bytes + watch->unseen_bytes);
}

void pss_watch_report(const struct pss_watch *watch, struct report *family)
{
    struct family_members *members = &family->members;
    struct pss_watch now = *watch;

    raise_peak(&now, family->total.pss_bytes, members->process_count, family->duration_ms);
    members->peak_pss_bytes = now.peak_bytes;
    members->peak_pss_margin_bytes = MAX(now.ceiling_bytes - now.peak_bytes, 0);
    members->peak_pss_at_ms = now.peak_at_ms;
    members->peak_process_count = now.peak_process_count;
}
