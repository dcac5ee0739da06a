#include "../../src/model/known_names.h"
#include "nmtbpf/model/folding.h"
#include "unit.h"

#define MAX_FRAMES 12

/* Each frame is "FUNCTION" in the program, or "MODULE!FUNCTION"; an empty function is unknown. */
static struct site site_of(struct arena *arena, const char *const *texts)
{
    const struct frame **frames = arena_alloc(arena, MAX_FRAMES, sizeof(*frames));
    struct site site = {.frames = frames};

    for (; site.frame_count < MAX_FRAMES && *texts; texts++) {
        struct frame *frame = arena_alloc(arena, 1, sizeof(*frame));
        const char *bang = strchr(*texts, '!'), *function = bang ? bang + 1 : *texts;

        frame->module = bang ? arena_printf(arena, "%.*s", (int)(bang - *texts), *texts) : "app";
        frame->function = function[0] ? function : NULL;
        frames[site.frame_count++] = frame;
    }
    return site;
}

static void assert_covers_no_other(const char *name, enum name_role role)
{
    size_t length = strcspn(name, "*");

    traits_for_each (traits) {
        for (const char *const *other = (*traits)->names[role]; other && *other; other++) {
            if (name[length] && strncmp(name, *other, length) == 0 && strcmp(name, *other) != 0)
                fail_msg("%s is covered by %s", *other, name);
        }
    }
}

static void lists_can_be_searched(void **state)
{
    (void)state;
    for (enum name_role role = 0; role < NAME_ROLES; role++) {
        traits_for_each (traits) {
            for (const char *const *name = (*traits)->names[role]; name && *name; name++) {
                assert_true(name_has_role(*name, role));
                assert_covers_no_other(*name, role);
            }
        }
    }
}

static void runtimes_and_allocators_give_their_names(void **state)
{
    (void)state;
    assert_true(name_has_role("libtcmalloc_minimal", ALLOCATOR_MODULE));
    assert_true(name_has_role("sysmalloc_mmap", WRAPPER_FUNCTION));
    assert_true(name_has_role("os::malloc(unsigned long)", WRAPPER_FUNCTION));
    assert_true(name_has_role("Image Heap", RUNTIME_CATEGORY));
    assert_true(name_has_role("node:buffer", PLATFORM_FILE));
    assert_false(name_has_role("libjvm", ALLOCATOR_MODULE));
    assert_false(name_has_role("os::malloc_trim", WRAPPER_FUNCTION));
}

static void wrappers_and_libraries_are_folded(void **state)
{
    (void)state;
    static const struct {
        size_t responsible;
        const char *frames[MAX_FRAMES];
    } cases[] = {
        {0, {NULL}},
        {0, {"leak_with_malloc", "main"}},
        {0, {"", "main"}},
        {2, {"xmalloc", "xstrdup", "parse", "main"}},
        {2, {"ztrymalloc_usable", "zmalloc", "dictCreate"}},
        {2, {"sqlite3MemMalloc", "sqlite3Malloc", "pcache1Alloc"}},
        {2, {"libc!", "libc!fopen", "load", "main"}},
        {2, {"libjemalloc!", "operator new[](unsigned long)", "Tree::grow()"}},
        {2,
         {"__gnu_cxx::new_allocator<int>::allocate(unsigned long)", "std::vector<int>::f()",
          "g()"}},
        {0, {"core::Engine::start(int) const", "main"}},
        {3,
         {"__rust_alloc", "alloc::raw_vec::finish_grow",
          "<T as alloc::string::ToString>::to_string", "app::run"}},
        {2, {"<alloc::vec::Vec<T> as core::clone::Clone>::clone", "<[u8]>::to_vec", "app::run"}},
        {0, {"<app::Tree as core::clone::Clone>::clone", "app::run"}},
        {0, {"<u8 as app::Encode>::encode", "app::run"}},
        {1,
         {"libstdc++!operator new(unsigned long)", "std::thread::_State_impl<F>::_M_run()",
          "libstdc++!", "libc!"}},
        {1, {"libc!strdup", "libc!setlocale", "libc!", "_start"}},
    };
    struct arena arena = {0};

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct site site = site_of(&arena, cases[i].frames);

        if (site_responsible_frame(&site) != cases[i].responsible)
            fail_msg("case %zu gave frame %zu", i, site_responsible_frame(&site));
    }
    arena_release(&arena);
}

/* A stripped program may export a library's templates, which call its own nameless code. */
static void nameless_code_is_passed_over_only_beneath_a_runtimes_sources(void **state)
{
    const char *const *texts =
        NAMES("libc!fopen", "", "", "com.oracle.svm.core.Limits.read", "A.b");
    struct arena arena = {0};
    struct site site = site_of(&arena, texts);
    struct frame caller = *site.frames[3];

    (void)state;
    site.frames = (const struct frame *[]){site.frames[0], site.frames[1], site.frames[2], &caller};
    site.frame_count = 4;
    assert_int_equal(site_responsible_frame(&site), 1);
    caller.file = "Limits.java";
    assert_int_equal(site_responsible_frame(&site), 3);
    assert_true(site_is_machine_structure(&site));
    caller.function = "shop.Cart.callC";
    assert_int_equal(site_responsible_frame(&site), 1);
    assert_false(site_is_machine_structure(&site));
    arena_release(&arena);
}

static void only_the_runtimes_own_blocks_are_excused(void **state)
{
    (void)state;
    static const struct {
        bool owned;
        const char *frames[MAX_FRAMES];
    } cases[] = {
        {true, {"libc!_IO_file_doallocate", "libc!_IO_doallocbuf", "libc!puts", "main"}},
        {true, {"libstdc++!", "ld-linux-x86-64!", "ld-linux-x86-64!"}},
        {true, {"libc!strdup", "libc!", "libc!", "main"}}, /* localtime */
        {true, {"strdup", "tzset_internal", "__tz_convert", "main"}},
        {true, {"alloc::alloc::alloc", "std::io::stdio::stdout", "app::main"}},
        {false, {NULL}},
        {false, {"libc!strdup", "main"}},
        {false, {"libc!", "main"}}, /* fopen */
        {false, {"libc!", "libc!asprintf", "main"}},
        {false, {"libc!strdup", "libc!", "libc!"}}, /* a thread that ends in a call */
        {false, {"libplugin!init", "ld-linux-x86-64!", "libc!dlopen", "main"}},
        {false, {"app::show", "std::io::stdio::_print", "app::main"}},
        {false,
         {"alloc::alloc::alloc", "std::sys_common::backtrace::__rust_begin_short_backtrace",
          "std::rt::lang_start_internal"}},
    };
    struct arena arena = {0};

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct site site = site_of(&arena, cases[i].frames);

        if (site_is_runtime_owned(&site) != cases[i].owned)
            fail_msg("case %zu", i);
    }
    arena_release(&arena);
}

static void a_frame_always_has_text(void **state)
{
    (void)state;
    char name[601] = "";

    for (size_t i = 0; i + 3 < sizeof(name); i += 3)
        memcpy(name + i, "\xe2\x82\xac", 4);
    assert_string_equal(frame_text(&(struct frame){.module = "libz", .offset = 31}).text,
                        "libz+0x1f");
    assert_string_equal(frame_text(&(struct frame){.offset = 31}).text, "0x1f");
    assert_string_equal(strrchr(frame_text(&(struct frame){.function = name}).text, '\xe2'),
                        "\xe2\x82\xac...");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lists_can_be_searched),
        cmocka_unit_test(runtimes_and_allocators_give_their_names),
        cmocka_unit_test(wrappers_and_libraries_are_folded),
        cmocka_unit_test(nameless_code_is_passed_over_only_beneath_a_runtimes_sources),
        cmocka_unit_test(only_the_runtimes_own_blocks_are_excused),
        cmocka_unit_test(a_frame_always_has_text),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
