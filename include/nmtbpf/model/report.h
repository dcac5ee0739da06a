/* The report: what every output shows, whether it comes from a live target or a saved file.
 *
 * Every string in it is already clean (text_clean). Strings and frames live in the report's arena,
 * or in storage that outlasts the report, so building one copies no stack. */
#pragma once

#include "nmtbpf/base/arena.h"
#include "nmtbpf/base/vec.h"
#include "nmtbpf/model/kinds.h"

/* A figure that is not known: null in JSON, and never shown as 0. */
#define FIGURE_UNKNOWN INT64_MIN

#define PPM_PER_PERCENT 10000

#define CATEGORY_THREAD "Thread"
#define CATEGORY_CODE "Code"
#define CATEGORY_PROGRAM_IMAGES "Program Images"
#define CATEGORY_MAPPED_FILES "Mapped Files"
#define CATEGORY_SHARED_MEMORY "Shared Memory"
#define CATEGORY_MALLOC_BEFORE_ATTACH "Malloc Before Attach"
#define CATEGORY_MALLOC_INHERITED "Malloc Inherited"
#define CATEGORY_MALLOC_FREE "Malloc Free"
#define CATEGORY_MALLOC_OVERHEAD "Malloc Overhead"
#define CATEGORY_MALLOC_UNTRACKED "Malloc Untracked"
#define CATEGORY_UNKNOWN "Unknown"

/* A margin is half the width of an estimate's 95% confidence interval. It is 0 for a figure that
 * was counted, and may be FIGURE_UNKNOWN. */

struct malloc_usage {
    int64_t live_bytes, live_count, peak_bytes, count_at_peak, allocated_bytes, allocated_count;
    int64_t live_margin_bytes;
    int64_t peak_at_ms; /* since the start; known for the total alone */
    /* The part of the live blocks that no pointer led to at the exit. Known only if that was
     * sought. */
    int64_t lost_bytes, lost_count;
};

#define MALLOC_USAGE_UNKNOWN                                                                       \
    {                                                                                              \
        FIGURE_UNKNOWN, FIGURE_UNKNOWN, FIGURE_UNKNOWN, FIGURE_UNKNOWN, FIGURE_UNKNOWN,            \
            FIGURE_UNKNOWN, FIGURE_UNKNOWN, FIGURE_UNKNOWN, FIGURE_UNKNOWN, FIGURE_UNKNOWN         \
    }

struct mmap_usage {
    int64_t reserved_bytes, committed_bytes, resident_bytes;
    int64_t peak_reserved_bytes, peak_committed_bytes;
};

struct usage {
    int64_t reserved_bytes, committed_bytes, resident_bytes;
    int64_t resident_margin_bytes; /* above 0 if they are apportioned, and not measured */
    int64_t peak_committed_bytes, peak_resident_bytes;
    int64_t swap_bytes;      /* swapped out, and so not resident */
    int64_t huge_page_bytes; /* the part of the resident bytes in transparent huge pages */
    /* Of the resident bytes: the process's share of them, and those that no other maps. */
    int64_t pss_bytes, private_bytes;
    /* The parts of the resident bytes that the kernel can drop, with no need for swap. */
    int64_t clean_file_bytes, lazy_free_bytes;
    struct malloc_usage malloc;
    struct mmap_usage mmap;
};

struct category {
    const char *name;
    struct usage usage;
};

struct frame {
    const char *function; /* demangled; NULL if unknown */
    const char *module;   /* "libz"; NULL for code outside any file */
    const char *file;     /* NULL if unknown */
    uint64_t offset; /* the return address as the module's ELF file numbers it; else absolute */
    uint32_t line;   /* 0 if unknown */
    bool inlined;    /* into the next frame, which has the same offset */
};

struct site {
    uint64_t id; /* the same in every report of one run; not saved */
    const char *category;
    enum site_kind kind;
    enum stack_state stack;
    int64_t live_bytes, live_count, allocated_bytes, allocated_count, resident_bytes;
    int64_t live_margin_bytes, resident_margin_bytes;
    int64_t at_peak_bytes;             /* what it held when the total's malloc bytes peaked */
    int64_t lost_bytes, lost_count;    /* as in a malloc_usage */
    int64_t mean_age_ms;               /* of the live blocks */
    const struct frame *const *frames; /* innermost first, starting at the allocator's caller */
    size_t frame_count;
    const char *other_kind;
    /* In a family alone. The live figures include what ended processes held at their end. */
    int64_t process_count, ended_bytes, ended_count;
    const struct folded_sites *folded; /* site_figures.h; NULL unless it stands for several */
};

struct finding {
    enum finding_kind kind;
    int64_t bytes;
    int64_t resident_bytes; /* of those; where it is FIGURE_UNKNOWN, `bytes` gives the rank */
    int64_t site;           /* an index into the sites: the largest; or FIGURE_UNKNOWN */
    const int64_t *sites;   /* all of them, in rising order */
    size_t site_count;
    const struct frame *owner; /* that the text leads with, or NULL */
    const char *category;      /* or NULL */
    const char *holder;        /* the path of what keeps the blocks alive, or NULL */
    bool pool;                 /* the blocks are a pool's chunks, and who fills it is not known */
    int64_t bytes_per_second, age_ms; /* of a leak; otherwise FIGURE_UNKNOWN */
    int64_t margin_bytes, margin_bytes_per_second;
    const char *text;
    const char *advice; /* what to do next; NULL if the text says it */
    const char *other_kind;
    int64_t process_count, pid; /* in a family alone; the pid is that of its text, or 0 */
    int64_t first_seen_at;      /* since when it has been a finding, as in clock.h; may be 0 */
};

/* A finding that is no longer current, as it was when it was largest. */
struct past_finding {
    enum finding_kind kind;
    int64_t bytes;
    int64_t held_bytes;   /* by its sites now; known only of a counted leak */
    const char *category; /* or NULL */
    const char *text;
    int64_t first_seen_at, largest_at, last_seen_at;
    const char *other_kind;
};

struct loss {
    const char *cause; /* a snake_case key */
    int64_t count;
};

struct report_module {
    const char *name, *path;
    const char *build_id; /* hex, or NULL */
};

/* A range of addresses whose resident bytes count under Unknown. */
struct unknown_region {
    uint64_t start, end;
    int64_t resident_bytes, swap_bytes;
    const char *permissions; /* as in /proc/PID/maps: "rw-p" */
    const char *name;        /* what the kernel calls it, such as "[anon:cache]"; or NULL */
};

/* One pattern of a config file's [category] section. */
struct rule {
    const char *category;
    enum rule_kind kind;
    const char *pattern;
    bool matched; /* some function, module or allocating thread of this process fits it */
    const char *other_kind;
};

struct report_target {
    int64_t pid;
    const char *command;
    const char *directory; /* the working one, when tracking began; NULL if unknown */
    const char *program;   /* the executable's file name */
    const char *allocator; /* "glibc", "jemalloc", ...; NULL if none was found */
    const char *runtime;   /* NULL if none was recognised */
    bool allocator_traced; /* false: allocations may have gone unseen */
    bool from_start;       /* tracked from its first instruction */
    bool forked;           /* it has run no program of its own */
    bool exited;
    bool oom_killed;           /* by the kernel, for lack of memory */
    int64_t exit_code, signal; /* FIGURE_UNKNOWN unless it ended that way */
    int64_t unseen_ms;         /* from its birth in an attached set to its probes; or unknown */
};

/* Children that have ended, and have no report of their own. */
struct folded_children {
    int64_t count, malloc_allocated_bytes, malloc_allocated_count, malloc_live_bytes;
    int64_t peak_resident_bytes; /* the highest of any; the others are sums */
};

struct family_members {
    int64_t process_count; /* alive */
    int64_t ended_count, ended_allocated_bytes, ended_allocated_count;
    int64_t peak_pss_bytes, peak_pss_at_ms, peak_process_count;
    int64_t peak_pss_margin_bytes; /* it may have been so much higher, between two samples */
};

struct report {
    bool heaps_alone; /* nothing was tracked: it has only warnings, findings and heaps */
    bool is_at_peak;  /* it comes from report_at_peak */
    struct report_target target;
    const char *started_at; /* RFC 3339, UTC */
    int64_t taken_at;       /* as in clock.h, so 0 in a report that was saved without it */
    const char *trigger;    /* the condition that it was taken for, or NULL */
    int64_t duration_ms, resident_sampled_at_ms;
    const char *mode;
    bool estimated;             /* the malloc figures come from sampling */
    int64_t estimated_since_ms; /* above 0 if calls were counted until then */
    /* The estimated time in probes over the last minute, and the most that the mode allows, in
     * millionths of one core. */
    int64_t overhead_ppm, max_overhead_ppm;
    int64_t probe_hit_ns; /* the measured mean cost of one */
    int64_t bursts;       /* so far */
    bool complete;        /* no losses */
    VEC(struct loss) losses;
    VEC(const char *) warnings;
    struct usage total;
    int64_t anonymous_pss_bytes; /* the part of its Pss that a cgroup calls anonymous; not saved */
    int64_t hugetlb_bytes;       /* in RAM, but not part of Rss; FIGURE_UNKNOWN in a new report */
    int64_t mapping_count, mapping_limit;       /* as the kernel counts them; likewise */
    VEC(struct unknown_region) unknown_regions; /* the most resident ones, the largest first */
    VEC(struct category) categories;            /* the most resident first */
    VEC(struct site) sites;                     /* in no order */
    VEC(struct finding) findings;               /* the most resident first */
    VEC(struct past_finding) past_findings;     /* the last to end first */
    VEC(struct rule) rules;
    VEC(struct report_module) modules;
    VEC(struct report *) children; /* each holds a reference */
    struct report *family;         /* family.h; a reference, or NULL for one process */
    struct report *baseline; /* an earlier report of the run, that changes count from; or NULL */
    struct family_members members; /* if it is a family */

    /* Parts with a header of their own. All are in the arena, and NULL when absent. */
    const struct check_result *check;   /* check.h */
    const struct cgroup_charge *cgroup; /* cgroup_charge.h */
    const struct history *history;      /* history.h */
    const struct jit_summary *jit;      /* jit_summary.h */
    const struct heap_summary *heaps;   /* heap_summary.h */
    size_t heap_count;
    const struct mapped_file *files, *other_files; /* row_parts.h, as are the threads */
    const struct thread_stack *threads;
    size_t file_count, other_file_count, listed_thread_count;
    const struct thread_totals *thread_totals;
    const struct own_heap *own_heaps; /* row_parts.h */
    size_t own_heap_count;
    const struct outside_rss *outside_rss; /* outside_rss.h */
    const struct headroom *headroom; /* headroom.h, like the next two; the first to be hit first */
    size_t headroom_count;
    const struct mapping_source *mapping_source;
    const struct failed_allocations *failed_allocations;
    const struct outside_malloc *outside_malloc; /* outside_malloc.h */
    const struct report_growth *growth;          /* growth_summary.h */
    const struct object_summary *objects;        /* objects.h */
    const struct folded_children *folded_children;
    const struct set_summary *set;   /* set_summary.h */
    const struct timeline *timeline; /* timeline.h: of the recording that it is from; not saved */
    struct heap_set *heap_set;       /* a reference that keeps the heaps' pages; may be NULL */

    struct arena arena;
    const void *storage; /* a `struct shared` that it points into; may be NULL */
    _Atomic int references;
};

/* An empty, complete report with one reference. Its figures on sampling and overhead are unknown.
 */
struct report *report_create(void);
/* A copy that can be added to. It holds `storage`, which keeps the original: that has no children.
 */
struct report *report_copy(const struct report *original, const void *storage);
/* A report that has been handed on is no longer changed, so threads may share it. */
struct report *report_retain(struct report *report);
/* Drops one reference. Accepts NULL. */
void report_release(struct report *report);

__attribute__((format(printf, 2, 3))) void report_warn(struct report *report, const char *format,
                                                       ...);
/* Adds to the count for `cause`, a string that outlasts the report, and marks it incomplete. */
void report_add_loss(struct report *report, const char *cause, int64_t count);
/* Adds the losses and warnings of another report. */
void report_add_remarks(struct report *report, const struct report *from);
/* NULL if there is none of that name. */
const struct category *report_find_category(const struct report *report, const char *name);
/* Whether its sizes rest on sampling: they include malloc bytes, or are what those leave over. */
bool category_is_estimated(const struct report *report, const struct category *category);
bool site_is_estimated(const struct report *report, const struct site *site);
/* Its resident bytes if they are known, and else its bytes. */
int64_t finding_weight(const struct finding *finding);
/* Puts categories and findings in their order. */
void report_sort(struct report *report);
