/* The kernel's counters of a process's resident pages. */
#pragma once

#include "tasks.bpf.h"

/* Since Linux 6.2. */
struct percpu_counter {
    __s64 count;
} __attribute__((preserve_access_index));

struct mm_struct___counted {
    unsigned long hiwater_rss;
    struct percpu_counter rss_stat[4];
} __attribute__((preserve_access_index));

/* Before that. */
struct mm_rss_stat {
    __s64 count[4];
};

struct mm_struct___summed {
    struct mm_rss_stat rss_stat;
} __attribute__((preserve_access_index));

/* Of files, anonymous ones and shared ones. */
static __always_inline __s64 resident_pages(const struct mm_struct___counted *mm)
{
    struct mm_rss_stat stat;

    if (bpf_core_field_exists(mm->rss_stat[0].count))
        return BPF_CORE_READ(mm, rss_stat[0].count) + BPF_CORE_READ(mm, rss_stat[1].count) +
               BPF_CORE_READ(mm, rss_stat[3].count);
    bpf_core_read(&stat, sizeof(stat), &((const struct mm_struct___summed *)mm)->rss_stat);
    return stat.count[0] + stat.count[1] + stat.count[3];
}

/* In pages. 0 once the task's memory has gone. */
static __always_inline __u64 own_peak(const struct task_struct *task)
{
    const struct mm_struct___counted *mm = (const void *)task->mm;

    if (!mm)
        return 0;

    __s64 now = resident_pages(mm);
    __s64 peak = BPF_CORE_READ(mm, hiwater_rss);

    return now > peak ? now : peak;
}
