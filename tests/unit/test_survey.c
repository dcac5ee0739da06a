/* This program is its own target, and has the marks by which every owner is recognised. */
#include "unit.h"

#include "nmtbpf/ledger/survey.h"

#include <sys/auxv.h>
#include <sys/mman.h>

#define PAGE 4096ULL
#define AREA_BYTES (48ULL << 20)
#define USED_BYTES (4ULL << 20)
#define CHUNK_BYTES (256ULL << 10)

__attribute__((used, section(".go.buildinfo"))) static const char go_mark = 1;
const char python_mark __asm__("PyObject_Malloc") = 1;
const char v8_mark __asm__("_ZN2v82V810GetVersionEv") = 1;

static volatile uint64_t roots[512];

struct subject {
    struct target *target;
    struct vma_list vmas;
    struct loaded_code_list modules;
    uint64_t *area;
};

static int set_up(void **state)
{
    struct subject *subject = *state = mem_alloc(1, sizeof(*subject));
    struct loaded_code module = {.name = "self", .allocator = "musl", .has_nameless_malloc = true};
    uint64_t start = (uintptr_t)mmap(NULL, AREA_BYTES + (2 << 20), PROT_READ | PROT_WRITE,
                                     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct vma area = {align_up(start, 2 << 20), .prot = PROT_READ | PROT_WRITE, .path = "",
                       .resident = USED_BYTES};
    struct vma data = {(uintptr_t)roots, (uintptr_t)roots + sizeof(roots), .prot = area.prot,
                       .path = "/self"};

    assert_int_equal(target_open(getpid(), &subject->target, NULL), 0);
    assert_int_equal(elf_file_open_path("/proc/self/exe", &module.file), 0);
    module.bias = getauxval(AT_ENTRY) - elf_file_entry(module.file);
    vec_push(&subject->modules.code, module);
    area.end = area.start + AREA_BYTES;
    subject->area = (uint64_t *)area.start;
    vec_push(&subject->vmas.vmas, data.start < area.start ? data : area);
    vec_push(&subject->vmas.vmas, data.start < area.start ? area : data);
    return 0;
}

static int tear_down(void **state)
{
    struct subject *subject = *state;

    elf_file_close(subject->modules.code.items[0].file);
    vec_free(&subject->modules.code);
    vma_list_release(&subject->vmas);
    target_close(subject->target);
    free(subject);
    return 0;
}

/* The claims on the area. */
static struct claim_list run_survey(const struct subject *subject)
{
    struct survey_input input = {&subject->vmas, &subject->modules, .now_ns = now_ns()};
    struct survey *survey = survey_create();
    struct claim_list all = {0}, found = {0};

    assert_true(survey_ask(survey, subject->target, &input, true));
    survey_claims(survey, &input, &all);
    vec_for_each (claim, &all.claims) {
        if (strcmp(claim->category, CATEGORY_PROGRAM_IMAGES) != 0)
            vec_push(&found.claims, *claim);
    }
    vec_free(&all.claims);
    survey_destroy(survey);
    return found;
}

/* What programs keep in memory: zeros, counts, sizes, and pointers of any alignment. */
static uint64_t random_word(const struct subject *subject, uint64_t *seed)
{
    uint64_t pointer = (uintptr_t)subject->area + random_below(seed, USED_BYTES);
    const uint64_t kinds[] = {0,
                              random_below(seed, 256),
                              random_below(seed, 1024) * PAGE,
                              align_down(pointer, 8),
                              align_down(pointer, PAGE),
                              random_below(seed, UINT64_MAX)};

    return kinds[random_below(seed, ARRAY_SIZE(kinds))];
}

static void memory_full_of_pointers_and_sizes_has_no_owner(void **state)
{
    struct subject *subject = *state;
    uint64_t seed = 11;
    unsigned char in_memory[(AREA_BYTES - USED_BYTES) / PAGE];

    for (int round = 0; round < 4; round++) {
        for (size_t i = 0; i < USED_BYTES / 8; i++)
            subject->area[i] = random_word(subject, &seed);
        for (size_t i = 0; i < ARRAY_SIZE(roots); i++)
            roots[i] = random_word(subject, &seed);

        struct claim_list found = run_survey(subject);

        vec_for_each (range, &found.claims)
            fail_msg("%s claimed a range", range->category);
    }
    assert_int_equal(mincore(subject->area + USED_BYTES / 8, AREA_BYTES - USED_BYTES, in_memory),
                     0);
    assert_null(memchr(in_memory, 1, sizeof(in_memory)));
}

static void a_chunk_of_v8_must_agree_with_its_own_address(void **state)
{
    struct subject *subject = *state;
    uint64_t chunk = (uintptr_t)subject->area + CHUNK_BYTES;
    const uint64_t header[] = {CHUNK_BYTES, 0, 0, chunk + 0x138, chunk + CHUNK_BYTES};

    memcpy((void *)chunk, header, sizeof(header));
    memcpy((void *)(chunk + CHUNK_BYTES), header, sizeof(header));

    struct claim_list found = run_survey(subject);

    assert_int_equal(found.claims.count, 1);
    vec_for_each (claim, &found.claims) {
        assert_string_equal(claim->category, "V8 Heap");
        assert_int_equal(claim->start, chunk);
        assert_int_equal(claim->end, chunk + CHUNK_BYTES);
    }
    vec_free(&found.claims);
}

extern const struct memory_owner v8_owner, thread_stack_owner;

/* The one range that the owner claims where a page has that size. */
static struct claim ask_with_pages_of(const struct subject *subject, uint64_t page_bytes,
                                      const struct memory_owner *owner)
{
    struct owner_answer answer = {0};
    struct inquiry inquiry = {subject->target, &subject->vmas, subject->modules.code.items, &answer,
                              .page_bytes = page_bytes};

    inquiry_run(&inquiry, owner);
    assert_int_equal(answer.ranges.claims.count, 1);

    struct claim claim = answer.ranges.claims.items[0];

    vec_free(&answer.ranges.claims);
    return claim;
}

/* Neither a large object nor a stack fills its last page. */
static void owners_claim_whole_pages_of_any_size(void **state)
{
    struct subject *subject = *state;
    uint64_t chunk = (uintptr_t)subject->area + CHUNK_BYTES;
    uint64_t top = (uintptr_t)subject->area + AREA_BYTES, stack = top - (1 << 20);

    for (uint64_t page = PAGE; page <= 64 << 10; page *= 4) {
        const uint64_t header[] = {CHUNK_BYTES + page, 0, 0, chunk + 0x138,
                                   chunk + CHUNK_BYTES + 8};
        const uint64_t end = top - page + PAGE, descriptor[] = {end - 512, stack, end - stack};

        memset((void *)stack, 0, top - stack);
        memcpy((void *)chunk, header, sizeof(header));
        memcpy((void *)descriptor[0], descriptor, sizeof(descriptor));
        assert_int_equal(ask_with_pages_of(subject, page, &v8_owner).end, chunk + header[0]);

        struct claim claim = ask_with_pages_of(subject, page, &thread_stack_owner);

        assert_true(claim.start == stack && claim.end == top);
    }
}

static void a_stack_is_found_below_used_memory_that_has_merged_with_it(void **state)
{
    struct subject *subject = *state;
    const uint64_t bytes = 1 << 20, stack = (uintptr_t)subject->area + PAGE;
    const uint64_t descriptor[] = {stack + bytes - 512, stack, bytes};

    assert_int_equal(madvise(subject->area, AREA_BYTES, MADV_NOHUGEPAGE), 0);
    memcpy((void *)descriptor[0], descriptor, sizeof(descriptor));
    memset((void *)(stack + bytes), 1, bytes);
    subject->vmas.vmas.count = 0;
    vec_push(&subject->vmas.vmas, (struct vma){stack - PAGE, stack, .path = ""});
    vec_push(&subject->vmas.vmas,
             (struct vma){stack, stack + 2 * bytes, .path = "", .prot = PROT_READ | PROT_WRITE,
                          .resident = PAGE + bytes});

    struct claim claim = ask_with_pages_of(subject, PAGE, &thread_stack_owner);

    assert_true(claim.start == stack && claim.end == stack + bytes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(memory_full_of_pointers_and_sizes_has_no_owner, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(a_chunk_of_v8_must_agree_with_its_own_address, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(owners_claim_whole_pages_of_any_size, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_stack_is_found_below_used_memory_that_has_merged_with_it,
                                        set_up, tear_down),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
