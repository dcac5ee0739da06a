#include "placement.h"

struct planner {
    struct exit_search search;
    struct probe_plan *plan;
    VEC(struct probe_request) requests; /* one for each placement of the plan */
    VEC(struct probe_point) entries;    /* likewise */
    bool probes_core;
};

static void add_point(struct planner *planner, const char *family, enum probe_kind kind,
                      struct probe_point point)
{
    struct probe_group *group = NULL;
    uint64_t offset;

    if (!elf_file_offset_of(planner->search.file, point.vaddr, &offset))
        return;
    if (!point.emulated)
        point.cookie |= COOKIE_STEPPED;
    vec_for_each (candidate, &planner->plan->groups) {
        if (candidate->kind == kind && strcmp(candidate->family, family) == 0)
            group = candidate;
    }
    if (!group) {
        vec_push(&planner->plan->groups, (struct probe_group){.family = family, .kind = kind});
        group = vec_last(&planner->plan->groups);
    }
    for (size_t i = 0; i < group->offsets.count; i++) {
        if (group->offsets.items[i] == offset && group->cookies.items[i] == point.cookie)
            return; /* code that two functions share */
    }
    vec_push(&group->offsets, offset);
    vec_push(&group->cookies, point.cookie);
}

static void count_point(struct probe_placement *placement, struct probe_point point)
{
    if (point.emulated)
        placement->emulated++;
    else if (!point.on_failure)
        placement->stepped++;
}

static bool is_requested(const struct planner *planner, uint64_t vaddr)
{
    vec_for_each (request, &planner->requests) {
        if (request->vaddr == vaddr)
            return true;
    }
    return false;
}

static void add_request(struct planner *planner, struct probe_request request)
{
    if (is_requested(planner, request.vaddr))
        return;

    struct probe_point entry = place_entry(planner->search.decoder, &request);

    vec_push(&planner->requests, request);
    vec_push(&planner->entries, entry);
    vec_push(&planner->search.entry_points, entry.vaddr);
}

static bool plan_exits(struct planner *planner, const struct probe_request *request,
                       struct probe_placement *placement)
{
    struct exit_search *search = &planner->search;

    if (!place_exits(search, request))
        return false;
    vec_for_each (exit, &search->exits)
        placement->escapes |= (exit->cookie & COOKIE_ESCAPES) != 0;
    /* Without an entry, nothing could count the calls that are lost. */
    if (placement->escapes && request->skip_entry)
        return false;
    vec_for_each (exit, &search->exits) {
        add_point(planner, request->family, PROBE_EXIT, *exit);
        count_point(placement, *exit);
    }
    return true;
}

/* A call that goes on to another probed function is counted there. So is one that goes on to the
 * allocator's core, as all do that make a new block, once that has a probe. */
static void plan_detours(struct planner *planner, const struct probe_request *request)
{
    detour_list detours = {0};

    if (strcmp(request->family, ALLOC_FAMILY) != 0 || request->op > ALLOC_OR_FREE)
        return;
    place_detours(planner->search.decoder, request, &detours);
    vec_for_each (detour, &detours) {
        bool is_seen_in_core = planner->probes_core && !request->arguments[ALLOC_OLD];

        if (detour->is_inner || (!is_seen_in_core && !is_requested(planner, detour->target)))
            add_point(planner, request->family, PROBE_ENTRY, detour->point);
        planner->probes_core |= detour->is_inner;
    }
    vec_free(&detours);
}

static void plan_function(struct planner *planner, const struct probe_request *request,
                          struct probe_point entry)
{
    struct probe_placement placement = {request->family, request->name,
                                        .entry_offset = entry.vaddr - request->vaddr};
    struct instruction first;

    /* The symbol may be a lie, and the kernel refuses a whole link for one bad instruction. */
    placement.failed =
        !decode_instruction(planner->search.decoder, request->vaddr, &first) ||
        first.kind == INSTRUCTION_TRAP || (first.refused && entry.vaddr == request->vaddr) ||
        (request->result != RESULT_UNUSED && !plan_exits(planner, request, &placement));
    if (!placement.failed) {
        if (!request->skip_entry)
            add_point(planner, request->family, PROBE_ENTRY, entry);
        count_point(&placement, entry);
        plan_detours(planner, request);
    }
    vec_push(&planner->plan->placements, placement);
}

static int by_kind(const void *left, const void *right)
{
    const struct probe_group *a = left, *b = right;

    return COMPARE(a->kind, b->kind);
}

void probe_plan_build(struct elf_file *file, const struct unwind_table *unwind,
                      const struct probe_request *requests, size_t count, struct probe_plan *plan)
{
    struct planner planner = {
        .search = {.decoder = count ? decoder_create(file) : NULL, .file = file, .unwind = unwind},
        .plan = plan,
    };

    for (size_t i = 0; i < count; i++) {
        if (planner.search.decoder)
            add_request(&planner, requests[i]);
        else
            vec_push(&plan->placements, (struct probe_placement){requests[i].family,
                                                                 requests[i].name, .failed = true});
    }
    for (size_t i = 0; i < planner.requests.count; i++)
        plan_function(&planner, &planner.requests.items[i], planner.entries.items[i]);
    vec_sort(&plan->groups, by_kind);
    decoder_destroy(planner.search.decoder);
    vec_free(&planner.search.entry_points);
    vec_free(&planner.search.exits);
    vec_free(&planner.requests);
    vec_free(&planner.entries);
}

void probe_plan_release(struct probe_plan *plan)
{
    vec_for_each (group, &plan->groups) {
        vec_free(&group->offsets);
        vec_free(&group->cookies);
    }
    vec_free(&plan->groups);
    vec_free(&plan->placements);
}
