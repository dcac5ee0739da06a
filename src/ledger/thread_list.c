/* Gives each live thread its stack, without stopping it. */
#include "inventory_part.h"

#include "nmtbpf/base/file.h"
#include "nmtbpf/base/text.h"
#include "nmtbpf/model/row_parts.h"

#include <limits.h>
#include <sys/syscall.h>

#define MAX_LISTED_THREADS 1024
#define MAX_PROC_FILE_BYTES 4096

struct thread {
    struct thread_stack stack;
    uint64_t anchor; /* an address in its stack, near the top; 0 if none is known */
};

typedef VEC(struct thread) thread_list;

static char *read_of_thread(DIR *tasks, int64_t tid, const char *name)
{
    AUTO_FREE char *path = mem_printf("%d/%s", (int)tid, name);
    char *text;

    return file_read(dirfd(tasks), path, MAX_PROC_FILE_BYTES, &text, NULL) ? NULL : text;
}

/* The file ends in "SP PC", unless the thread is running. */
static uint64_t stack_pointer(DIR *tasks, int64_t tid)
{
    AUTO_FREE char *text = read_of_thread(tasks, tid, "syscall");
    char *last = text ? strrchr(text, ' ') : NULL;
    const char *before = last ? memrchr(text, ' ', last - text) : NULL;

    return before ? strtoull(before, NULL, 16) : 0;
}

static bool is_in_stack(const struct inventory_input *input, uint64_t address)
{
    const struct mapping *mapping = inventory_mapping_at(input, address);

    return mapping && mapping->category == CATEGORY_ID_THREAD;
}

static uint64_t main_stack(const struct inventory_input *input)
{
    for (size_t i = input->vmas->vmas.count; i-- > 0;) {
        if (strcmp(input->vmas->vmas.items[i].path, "[stack]") == 0)
            return input->vmas->vmas.items[i].end - 1;
    }
    return 0;
}

/* glibc's list of a thread's robust mutexes is at the top of its stack, and the kernel knows where
 * even while the thread runs. */
static uint64_t find_anchor(const struct inventory_input *input, DIR *tasks, int64_t tid)
{
    uint64_t head = 0, size;

    syscall(SYS_get_robust_list, (int)tid, &head, &size);
    if (is_in_stack(input, head))
        return head;

    uint64_t anchor =
        tid == target_pid(input->target) ? main_stack(input) : stack_pointer(tasks, tid);

    return is_in_stack(input, anchor) ? anchor : 0;
}

static int lowest_first(const void *left, const void *right)
{
    return COMPARE(((const struct thread *)left)->anchor, ((const struct thread *)right)->anchor);
}

static int largest_first(const void *left, const void *right)
{
    const struct thread_stack *a = left, *b = right;

    return COMPARE(b->stack_resident_bytes, a->stack_resident_bytes) ?: COMPARE(a->tid, b->tid);
}

/* Stacks without guards may have merged, and are then divided at their anchors. */
static int64_t measure_stacks(const struct inventory_input *input, thread_list *threads)
{
    uint64_t done = 0;
    int64_t sum = 0;

    vec_sort(threads, lowest_first);
    vec_for_each (thread, threads) {
        const struct mapping *mapping = inventory_mapping_at(input, thread->anchor);
        const struct vma *vma = vma_list_find(input->vmas, thread->anchor);

        if (!thread->anchor || !vma)
            continue;

        bool has_grown = strcmp(vma->path, "[stack]") == 0; /* a mapping at each scan */
        bool is_last = thread == vec_last(threads) || thread[1].anchor >= mapping->end;
        uint64_t start = MAX(has_grown ? vma->start : mapping->start, done);

        done = is_last ? mapping->end : align_up(thread->anchor + 1, page_size());
        sum += thread->stack.stack_resident_bytes = inventory_resident_in(input, vma, start, done);
    }
    return sum;
}

/* A thread that has ended since it was listed has no name. */
static const char *name_of(DIR *tasks, int64_t tid, struct arena *arena)
{
    AUTO_FREE char *name = read_of_thread(tasks, tid, "comm");

    if (!name || !*name)
        return "";
    name[strlen(name) - 1] = '\0';
    return arena_strdup(arena, text_clean(name));
}

static void measure(const struct inventory_input *input, struct report *found)
{
    DIR *tasks = target_open_threads(input->target);
    thread_list threads = {0};
    int64_t tid;

    if (!tasks)
        return;
    for (struct dirent *task; (task = readdir(tasks));) {
        if (parse_integer(task->d_name, 1, INT_MAX, &tid))
            vec_push(&threads,
                     (struct thread){{tid, NULL, FIGURE_UNKNOWN}, find_anchor(input, tasks, tid)});
    }

    struct thread_totals totals = {(int64_t)threads.count, measure_stacks(input, &threads)};
    size_t count = MIN(threads.count, MAX_LISTED_THREADS);
    struct thread_stack *listed = arena_alloc(&found->arena, count, sizeof(*listed));

    vec_sort(&threads, largest_first);
    for (size_t i = 0; i < count; i++) {
        listed[i] = threads.items[i].stack;
        listed[i].name = name_of(tasks, listed[i].tid, &found->arena);
    }
    found->threads = listed;
    found->listed_thread_count = count;
    found->thread_totals = arena_copy(&found->arena, &totals, sizeof(totals));
    vec_free(&threads);
    closedir(tasks);
}

static void copy(const struct report *found, struct report *report)
{
    struct arena *arena = &report->arena;
    size_t count = found->listed_thread_count;

    if (!found->thread_totals)
        return;

    struct thread_stack *threads = arena_copy(arena, found->threads, count * sizeof(*threads));

    for (size_t i = 0; i < count; i++)
        threads[i].name = arena_strdup(arena, threads[i].name);
    report->threads = threads;
    report->listed_thread_count = count;
    report->thread_totals = arena_copy(arena, found->thread_totals, sizeof(struct thread_totals));
}

const struct inventory_part threads_part = {200, measure, copy};
