/* Lines move with every edit, so they are not compared but counted: a function that calls another
 * from more lines than it did has a new call. */
#include "call_graph.h"

#include "nmtbpf/analysis/diff.h"
#include "nmtbpf/model/folding.h"
#include "nmtbpf/symbolize/symbolize.h"

struct call {
    size_t old_lines, new_lines; /* the latter of processes that have a counterpart */
};

enum run {
    OLD_RUN,
    PAIRED_RUN,
    ADDED_RUN
};

static uint64_t hash_function(const struct frame *frame)
{
    return frame->function ? hash_function_name(0, frame->function) : 0;
}

static uint64_t hash_pair(uint64_t first, uint64_t second)
{
    return hash_bytes(first, &second, sizeof(second));
}

static void add_call(struct call_graph *graph, uint64_t callee, uint64_t caller, uint32_t line,
                     enum run run)
{
    uint64_t key = hash_pair(callee, caller), place = hash_pair(key, (uint64_t)line << 2 | run);

    if (table_get(&graph->seen, place))
        return;
    table_put(&graph->seen, place, graph);

    struct call *call = table_get(&graph->calls, key);

    if (!call) {
        table_put(&graph->calls, key, call = arena_alloc(&graph->arena, 1, sizeof(*call)));
        table_put(&graph->callers, callee,
                  (void *)((size_t)table_get(&graph->callers, callee) + 1));
    }
    call->old_lines += run == OLD_RUN;
    call->new_lines += run == PAIRED_RUN;
}

static void add_process(struct call_graph *graph, const struct report *process, enum run run)
{
    /* Folding takes lines away, and whole stacks. */
    graph->has_baseline &= !report_is_folded(process);
    vec_for_each (site, &process->sites) {
        uint64_t callee = 0;

        for (size_t i = 0; i < site->frame_count; i++) {
            uint64_t caller = hash_function(site->frames[i]);

            if (caller)
                add_call(graph, callee, caller, site->frames[i]->line, run);
            callee = caller;
        }
    }
}

void call_graph_init(struct call_graph *graph, const struct process_list *news,
                     const struct process_list *olds, const struct pairing *pairing)
{
    *graph = (struct call_graph){.has_baseline = olds->count > 0};
    vec_for_each (old, olds)
        add_process(graph, *old, OLD_RUN);
    vec_for_each (process, news) {
        const struct peers *peers = pairing_find(pairing, *process);

        add_process(graph, *process, peers && !peers->olds_are_taken ? PAIRED_RUN : ADDED_RUN);
    }
}

void call_graph_release(struct call_graph *graph)
{
    table_release(&graph->calls);
    table_release(&graph->seen);
    table_release(&graph->callers);
    arena_release(&graph->arena);
}

static bool is_new_call(const struct call_graph *graph, const struct site *site, size_t index)
{
    uint64_t callee = index ? hash_function(site->frames[index - 1]) : 0;
    const struct frame *frame = site->frames[index];
    const struct call *call = table_get(&graph->calls, hash_pair(callee, hash_function(frame)));

    /* The names of a runtime's frames depend on which debug files a machine has. */
    return call && call->new_lines > call->old_lines && !module_is_runtime(frame->module);
}

/* Its name alone may say what the memory is for, as buffer_realloc does, unless many call it. */
static bool is_own_wrapper(const struct call_graph *graph, const struct frame *frame)
{
    static const char *const names[] = {"*[mcz]alloc", "*realloc", "*str*dup", "*memdup"};
    bool is_named_so = false;

    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        is_named_so |= function_matches(names[i], frame->function);
    return is_named_so && (size_t)table_get(&graph->callers, hash_function(frame)) > 1;
}

struct lead call_graph_lead(const struct call_graph *graph, const struct site *site, bool has_grown)
{
    size_t first = site_responsible_frame(site);

    for (size_t i = first; has_grown && graph->has_baseline && i < site->frame_count; i++) {
        if (is_new_call(graph, site, i))
            return (struct lead){.index = i, .is_new_call = true};
    }
    while (first + 1 < site->frame_count && is_own_wrapper(graph, site->frames[first]))
        first++;
    return (struct lead){.index = first};
}
