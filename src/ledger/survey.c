#include "nmtbpf/ledger/survey.h"

#include "nmtbpf/ledger/thread_stacks.h"

#include "nmtbpf/base/pacer.h"
#include "nmtbpf/heap/allocators.h"

#include <sys/mman.h>

/* Each owner that has to search gets at most one part in this of the time. */
#define SURVEY_PACE 200

/* An owner in one module. */
struct tenant {
    const struct memory_owner *owner; /* NULL once it has been moved to another list */
    struct loaded_code module;
    void *state;
    struct pacer pacer;
    struct owner_answer answer;
};

struct tenant_list {
    VEC(struct tenant) tenants;
};

struct survey {
    struct tenant_list list;
    uint64_t code_hash; /* of the modules that the list was made for */
};

struct survey *survey_create(void)
{
    return mem_alloc(1, sizeof(struct survey));
}

static void release_tenants(struct tenant_list *list)
{
    vec_for_each (tenant, &list->tenants) {
        if (tenant->state)
            tenant->owner->release(tenant->state);
        vec_free(&tenant->answer.ranges.claims);
        vec_free(&tenant->answer.blocks);
    }
    vec_free(&list->tenants);
}

void survey_destroy(struct survey *survey)
{
    release_tenants(&survey->list);
    free(survey);
}

/* A further mapping of a file's code, as node makes, has no data around it. */
static bool is_further_mapping(const struct loaded_code_list *list, const struct loaded_code *code)
{
    return code > list->code.items && code[-1].file == code->file;
}

static void add_tenant(struct survey *survey, struct tenant_list *old,
                       const struct memory_owner *owner, const struct loaded_code *module)
{
    struct tenant tenant = {owner, *module, .pacer = {.one_part_in = SURVEY_PACE}};

    vec_for_each (known, &old->tenants) {
        if (known->owner == owner && known->module.file == module->file &&
            known->module.bias == module->bias) {
            tenant = *known;
            *known = (struct tenant){0};
        }
    }
    vec_push(&survey->list.tenants, tenant);
}

static void add_tenants(struct survey *survey, struct tenant_list *old,
                        const struct memory_owner *owner, const struct loaded_code_list *list)
{
    if (!owner)
        return;
    if (!owner->lives_in)
        add_tenant(survey, old, owner, &(struct loaded_code){0});
    vec_for_each (code, &list->code) {
        if (owner->lives_in && !is_further_mapping(list, code) && owner->lives_in(code))
            add_tenant(survey, old, owner, code);
    }
}

/* A runtime knows best, so its claims come last. */
static void follow_modules(struct survey *survey, const struct loaded_code_list *list)
{
    struct tenant_list old = survey->list;
    uint64_t hash = 1;

    vec_for_each (code, &list->code)
        hash = hash_bytes(hash, (uint64_t[]){(uintptr_t)code->file, code->bias}, sizeof(hash) * 2);
    if (hash == survey->code_hash)
        return;
    *survey = (struct survey){.code_hash = hash};
    add_tenants(survey, &old, &thread_stack_owner, list);
    for (size_t i = 0; allocators_owner(i); i++)
        add_tenants(survey, &old, allocators_owner(i), list);
    for (size_t i = 0; runtime_registry[i]; i++)
        add_tenants(survey, &old, runtime_registry[i]->owner, list);
    release_tenants(&old);
}

static bool is_due(const struct tenant *tenant, int64_t now_ns, bool fresh)
{
    enum owner_pace pace = tenant->owner->pace;

    if (pace == ASK_UNTIL_FOUND && tenant->answer.ranges.claims.count)
        return false;
    return fresh || pace == ASK_EVERY_SCAN || pacer_is_due(&tenant->pacer, now_ns);
}

static void ask(struct tenant *tenant, const struct target *target,
                const struct survey_input *input)
{
    struct inquiry inquiry = {target,
                              input->vmas,
                              &tenant->module,
                              &tenant->answer,
                              .state = tenant->state,
                              .page_bytes = page_size()};
    int64_t cpu_before = thread_cpu_ns();

    tenant->answer.ranges.claims.count = tenant->answer.blocks.count = 0;
    inquiry_run(&inquiry, tenant->owner);
    tenant->state = inquiry.state;
    vec_for_each (claim, &tenant->answer.ranges.claims)
        claim->as_of_ns = MAX(claim->as_of_ns, input->now_ns);

    int64_t cost = thread_cpu_ns() - cpu_before;

    pacer_charge(&tenant->pacer, input->now_ns + cost, cost);
}

bool survey_ask(struct survey *survey, const struct target *target,
                const struct survey_input *input, bool fresh)
{
    struct target_status status;

    follow_modules(survey, input->code);
    vec_for_each (tenant, &survey->list.tenants) {
        if (is_due(tenant, input->now_ns, fresh))
            ask(tenant, target, input);
    }
    return target_read_status(target, &status) == 0 && status.resident_bytes;
}

static void claim_image(struct claim_list *list, uint64_t start, uint64_t end, int64_t as_of_ns)
{
    vec_push(&list->claims,
             (struct claim){align_down(start, page_size()), align_up(end, page_size()),
                            CATEGORY_PROGRAM_IMAGES, CLAIM_ALL, as_of_ns});
}

static void claim_images(const struct survey_input *input, struct claim_list *list)
{
    vec_for_each (code, &input->code->code) {
        uint64_t start, end;

        if (is_further_mapping(input->code, code)) {
            claim_image(list, code->start, code->end, CLAIM_UNSEEN);
            continue;
        }
        /* The kernel leaves the gaps between segments free, for anyone's small mappings. */
        elf_file_extent(code->file, &start, &end);
        claim_image(list, code->bias + start, code->bias + end, CLAIM_UNSEEN);
        for (size_t i = 0; elf_file_next_segment(code->file, &i, &start, &end);)
            claim_image(list, code->bias + start, code->bias + end, input->now_ns);
    }
}

/* A malloc that is linked in and not traced maps memory like any other code of its program. A
 * partial heap may have the program's own sbrk memory in it. */
static void claim_walked_heaps(const struct heap_set *set, struct claim_list *list)
{
    vec_for_each (range, &set->malloc_ranges)
        vec_push(&list->claims, (struct claim){range->start, range->end, CATEGORY_ALLOCATOR,
                                               CLAIM_ANONYMOUS, CLAIM_UNSEEN});
    vec_for_each (range, &set->whole_ranges)
        vec_push(&list->claims, (struct claim){range->start, range->end, CATEGORY_ALLOCATOR,
                                               CLAIM_ANONYMOUS, set->began_ns});
}

/* Shared anonymous memory shows as a deleted /dev/zero. */
static bool is_anonymous(const struct vma *vma)
{
    return !*vma->path || starts_with(vma->path, "[anon") || starts_with(vma->path, "/dev/zero");
}

/* A JIT that may not write where it executes maps a memfd, or another file without a name, twice.
 */
static bool is_nameless_file(const struct vma *vma)
{
    const char *last_word = strrchr(vma->path, ' ');

    return vma->shared && !is_anonymous(vma) && last_word && strcmp(last_word, " (deleted)") == 0;
}

static uint64_t file_key(const struct vma *vma)
{
    return hash_bytes(vma->device, &vma->inode, sizeof(vma->inode));
}

/* Every view of such a file counts, if any is executable. */
static void claim_code_files(const struct survey_input *input, struct claim_list *list)
{
    struct table executable = {0};

    vec_for_each (vma, &input->vmas->vmas) {
        if ((vma->prot & PROT_EXEC) && is_nameless_file(vma))
            table_put(&executable, file_key(vma), list);
    }
    vec_for_each (vma, &input->vmas->vmas) {
        if (executable.count && vma->shared && table_get(&executable, file_key(vma)))
            vec_push(&list->claims, (struct claim){vma->start, vma->end, CATEGORY_CODE,
                                                   CLAIM_ANY_KIND, input->now_ns});
    }
    table_release(&executable);
}

/* An executable stack stays a stack, and code in a malloc block is counted there. */
static void claim_jit_code(const struct survey_input *input, struct claim_list *list)
{
    vec_for_each (vma, &input->vmas->vmas) {
        if (is_anonymous(vma) && (vma->prot & PROT_EXEC))
            vec_push(&list->claims,
                     (struct claim){vma->start, vma->end, CATEGORY_CODE,
                                    vma->shared ? CLAIM_ANY_KIND : CLAIM_ANONYMOUS, input->now_ns});
    }
}

void survey_claims(const struct survey *survey, const struct survey_input *input,
                   struct claim_list *claims)
{
    claim_images(input, claims);
    if (input->heaps)
        claim_walked_heaps(input->heaps, claims);
    vec_for_each (tenant, &survey->list.tenants) {
        vec_for_each (claim, &tenant->answer.ranges.claims)
            vec_push(&claims->claims, *claim);
    }
    claim_jit_code(input, claims);
    claim_code_files(input, claims);
}

static void add_earlier_blocks(const struct owned_blocks *owned, uint16_t id,
                               const struct malloc_counters *seen, struct earlier_list *list)
{
    struct earlier_blocks earlier = {id, owned->bytes - (int64_t)seen->live_bytes,
                                     MAX(owned->count - (int64_t)seen->live_count, 0)};

    if (id && earlier.bytes > 0)
        vec_push(&list->blocks, earlier);
}

void survey_earlier_blocks(const struct survey *survey, struct categories *categories,
                           const struct malloc_counters *counters, struct earlier_list *earlier)
{
    earlier->blocks.count = 0;
    vec_for_each (tenant, &survey->list.tenants) {
        vec_for_each (owned, &tenant->answer.blocks) {
            uint16_t id = categories_id(categories, owned->category);

            add_earlier_blocks(owned, id, &counters[id], earlier);
        }
    }
}

void survey_warn(const struct survey *survey, struct report *report)
{
    vec_for_each (tenant, &survey->list.tenants) {
        if (tenant->state && tenant->owner->warn)
            tenant->owner->warn(tenant->state, report);
    }
}

void survey_jit_mappings(const struct mapping_list *mappings, const struct vma_list *vmas,
                         const struct categories *categories, struct jit_mapping_list *jit)
{
    jit->mappings.count = 0;
    vec_for_each (mapping, &mappings->mappings) {
        const struct vma *vma = vma_list_find(vmas, mapping->start);
        const char *maker = categories_is_added(categories, mapping->maker)
                                ? categories_name(categories, mapping->maker)
                                : NULL;

        if (vma && (is_anonymous(vma) || is_nameless_file(vma)) && (mapping->prot & PROT_EXEC) &&
            mapping->category != CATEGORY_ID_THREAD)
            vec_push(&jit->mappings, (struct jit_mapping){mapping->start, mapping->end,
                                                          vma->resident, maker, vma->shared});
    }
}
