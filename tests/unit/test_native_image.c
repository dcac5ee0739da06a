/* The readers of a native image's tables, on made-up images. tests/e2e has real ones. */
#include "../../src/runtime/native_image/categories.h"
#include "fake_image.h"
#include "unit.h"

#include "nmtbpf/subject/file_tables.h"

#define NEWEST (fake_forms[4])

struct read_image {
    struct elf_file *file;
    struct symbolizer *symbolizer;
    struct unwind_table table;
    struct file_troubles troubles;
};

/* Takes `image`. */
static struct read_image read_image(struct fake_image *image, bool is_program)
{
    struct read_image read = {0};

    assert_int_equal(elf_file_open_image(image->file, sizeof(image->file), &read.file), 0);
    read.symbolizer = symbolizer_create(read.file, "/nonexistent/shop", NULL);
    read.troubles = file_tables_read(read.file, is_program, read.symbolizer, &read.table);
    free(image);
    return read;
}

static void release(struct read_image *read)
{
    vec_free(&read->table.rows);
    symbolizer_destroy(read->symbolizer);
    elf_file_close(read->file);
}

static uint64_t address(unsigned method, unsigned offset)
{
    return FAKE_CODE + method * FAKE_METHOD_BYTES + offset;
}

static struct unwind_row row_of(const struct read_image *read, unsigned method, unsigned offset)
{
    return unwind_table_find(&read->table, address(method, offset) - 1);
}

/* As "function file:line", with " < " before each caller. */
static void assert_frames(const struct read_image *read, uint64_t vaddr, const char *expected)
{
    const struct frame *frames;
    size_t count = symbolizer_resolve(read->symbolizer, vaddr, &frames), used = 0;
    char text[512];

    for (size_t i = 0; i < count; i++) {
        assert_string_equal(frames[i].module, "shop");
        assert_int_equal(frames[i].offset, vaddr);
        used += snprintf(text + used, sizeof(text) - used, "%s %s:%u%s", frames[i].function ?: "-",
                         frames[i].file ?: "-", frames[i].line, frames[i].inlined ? " < " : "");
    }
    assert_string_equal(text, expected);
}

static void every_form_gives_sizes_names_and_lines(void **state)
{
    (void)state;
    for (size_t form = 0; form < ARRAY_SIZE(fake_forms); form++) {
        struct read_image read = read_image(fake_image(fake_forms[form]), true);

        assert_null(read.troubles.code);
        for (unsigned n = 3; n < FAKE_METHODS; n++) {
            AUTO_FREE char *alone = mem_printf("shop.Cart.m%u Cart.kt:0", n);
            AUTO_FREE char *plain = mem_printf("shop.Cart.m%u Cart.kt:%u", n, 1000 + n);
            AUTO_FREE char *inlined =
                mem_printf("com.oracle.svm.core.memory.NativeMemory.malloc NativeMemory.java:10 < "
                           "jdk.internal.misc.Unsafe.allocateMemory0 Unsafe.java:20 < %s",
                           plain);

            assert_frames(&read, address(n, FAKE_PLAIN_CALL), plain);
            assert_frames(&read, address(n, FAKE_SHARED_CALL), inlined);
            assert_frames(&read, address(n, FAKE_LONG_CALL), inlined);
            assert_frames(&read, address(n, FAKE_LONG_CALL - 1), alone);
            assert_frames(&read, address(n, FAKE_METHOD_BYTES), alone);
            for (unsigned offset = 1; offset <= FAKE_METHOD_BYTES; offset++) {
                assert_int_equal(row_of(&read, n, offset).kind, UNWIND_CFA_SP);
                assert_int_equal(row_of(&read, n, offset).cfa_offset, fake_frame_size(n));
            }
        }
        assert_frames(&read, FAKE_CODE, "- -:0");
        assert_frames(&read, address(FAKE_METHODS, 1), "- -:0");
        assert_int_equal(row_of(&read, FAKE_METHODS, 1).kind, UNWIND_NONE);
        release(&read);
    }
}

static void names_become_clean_utf8(void **state)
{
    struct read_image read = read_image(fake_image(NEWEST), true);

    (void)state;
    assert_frames(&read, address(0, FAKE_PLAIN_CALL), "shop.Cart.中文 Cart.kt:1000");
    assert_frames(&read, address(1, FAKE_PLAIN_CALL), "shop.Cart.grüß Cart.kt:1001");
    assert_frames(&read, address(2, FAKE_PLAIN_CALL), "shop.Cart.a?b Cart.kt:1002");
    release(&read);
}

#ifdef __x86_64__
static void an_entry_point_gives_c_its_frame_pointer_back(void **state)
{
    struct read_image read = read_image(fake_image(NEWEST), true);

    (void)state;
    assert_int_equal(row_of(&read, FAKE_ENTRY_POINT, FAKE_PLAIN_CALL).fp_offset,
                     0x10 - (int)fake_frame_size(FAKE_ENTRY_POINT));
    assert_int_equal(row_of(&read, FAKE_ENTRY_POINT + 1, FAKE_PLAIN_CALL).fp_offset, 0);
    release(&read);
}
#endif

static const char *name_of_tag(unsigned category)
{
    assert_in_range(category, ROW_FIRST_TAG + FIRST_IMAGE_TAG, UINT8_MAX);
    return image_category_name(category - ROW_FIRST_TAG - FIRST_IMAGE_TAG);
}

static void only_a_programs_calls_have_categories(void **state)
{
    struct read_image program = read_image(fake_image(NEWEST), true);
    struct read_image library = read_image(fake_image(NEWEST), false);

    (void)state;
    assert_int_equal(row_of(&program, 7, FAKE_PLAIN_CALL).category, 0);
    assert_string_equal(name_of_tag(row_of(&program, 7, FAKE_SHARED_CALL).category), "Unsafe");
    assert_int_equal(row_of(&program, 7, FAKE_LONG_CALL + 1).category, 0);
    assert_int_equal(row_of(&program, FAKE_METHODS, 1).category, ROW_PASSES_ON);
    vec_for_each (row, &library.table.rows)
        assert_int_equal(row->category, 0);
    release(&program);
    release(&library);
}

static void the_method_tells_the_category(void **state)
{
    const char *provider = "com.oracle.svm.core.genscavenge.AddressRangeCommittedMemoryProvider";
    const char *base = "com.oracle.svm.core.os.AbstractCommittedMemoryProvider";

    (void)state;
    assert_string_equal(name_of_tag(image_category_of(provider, "allocNodeOrNull")), "GC");
    assert_string_equal(name_of_tag(image_category_of(provider, "initialize")), "Java Heap");
    assert_string_equal(name_of_tag(image_category_of(base, "allocateExecutableMemory")), "Code");
    assert_int_equal(image_category_of(base, "allocate"), ROW_PASSES_ON);
    assert_int_equal(image_category_of("jdk.internal.misc.Unsafe", "allocateMemory"), 0);
    assert_int_equal(
        image_category_of("com.oracle.svm.core.thread.VMThreads", "allocateIsolateThread"), 0);
    assert_int_equal(image_category_of("shop.jfr.Cart", "malloc"), 0);
}

static void count_range(const struct function_range *range, void *context)
{
    uint64_t *bytes = context;

    assert_in_range(range->depth, 0, 2);
    assert_non_null(
        strstr(range->name, (const char *[]){"shop.", "Unsafe.", "malloc"}[range->depth]));
    bytes[range->depth] += range->end - range->start;
}

static void rules_see_methods_and_inlined_calls(void **state)
{
    struct read_image read = read_image(fake_image(NEWEST), true);
    uint64_t bytes[3] = {0};

    (void)state;
    symbolizer_for_each_function(read.symbolizer, count_range, bytes);
    assert_int_equal(bytes[0], FAKE_CODE_BYTES);
    assert_int_equal(bytes[1], FAKE_METHODS * (FAKE_LONG_CALL - FAKE_PLAIN_CALL));
    assert_int_equal(bytes[2], bytes[1]);
    release(&read);
}

static void assert_refused(struct fake_image *image)
{
    struct read_image read = read_image(image, true);

    assert_non_null(strstr(read.troubles.code, "tables of methods are not understood"));
    assert_int_equal(row_of(&read, 7, FAKE_PLAIN_CALL).kind, UNWIND_NONE);
    assert_frames(&read, address(7, FAKE_PLAIN_CALL), "- -:0");
    release(&read);
}

static void tables_that_disagree_with_the_image_are_refused(void **state)
{
    struct fake_image *image = fake_image(NEWEST);

    (void)state;
    /* Each method has the frame of the next. */
    memmove(image->file + FAKE_CODE, image->file + address(1, 0), FAKE_CODE_BYTES);
    assert_refused(image);
    image = fake_image(NEWEST);
    image->file[image->index_at + 20]++;
    assert_refused(image);
    image = fake_image(NEWEST);
    image->file[image->entries_at + image->last_entry + 1] = 16;
    assert_refused(image);
}

static void frames_of_an_unknown_form_leave_stacks_whole_and_nameless(void **state)
{
    struct fake_form form = fake_forms[2];

    (void)state;
    form.frames.spare_numbers = 3;

    struct read_image read = read_image(fake_image(form), true);

    assert_non_null(strstr(read.troubles.code, "names of methods"));
    assert_int_equal(row_of(&read, 7, FAKE_SHARED_CALL).cfa_offset, fake_frame_size(7));
    assert_int_equal(row_of(&read, 7, FAKE_SHARED_CALL).category, 0);
    assert_frames(&read, address(7, FAKE_PLAIN_CALL), "- -:0");
    release(&read);
}

static void a_static_image_without_a_known_malloc_says_so(void **state)
{
    struct read_image read = read_image(fake_image(NEWEST), true);
    struct elf_symbol symbol;

    (void)state;
    assert_non_null(strstr(read.troubles.allocator, "there are no malloc figures"));
    assert_false(elf_file_find_symbol(read.file, "malloc", &symbol));
    release(&read);
}

static void damage_leaves_a_table_that_can_be_searched(void **state)
{
    uint64_t seed = 19;
    unsigned believed = 0, rounds = 300;

    (void)state;
    for (unsigned round = 0; round < rounds; round++) {
        struct fake_image *image = fake_image(fake_forms[round % ARRAY_SIZE(fake_forms)]);
        const struct frame *frames;

        for (uint64_t i = random_below(&seed, 8); i-- > 0;)
            image->file[FAKE_HEAP + random_below(&seed, image->heap_used)] =
                random_below(&seed, 256);

        struct read_image read = read_image(image, true);

        believed += !read.troubles.code;
        for (size_t i = 1; i < read.table.rows.count; i++)
            assert_true(read.table.rows.items[i - 1].vaddr < read.table.rows.items[i].vaddr);
        for (uint64_t at = FAKE_CODE; at <= address(FAKE_METHODS, 0); at += 16)
            assert_in_range(symbolizer_resolve(read.symbolizer, at, &frames), 1, MAX_JAVA_FRAMES);
        release(&read);
    }
    assert_in_range(believed, rounds / 10, rounds - rounds / 10);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_form_gives_sizes_names_and_lines),
        cmocka_unit_test(names_become_clean_utf8),
#ifdef __x86_64__
        cmocka_unit_test(an_entry_point_gives_c_its_frame_pointer_back),
#endif
        cmocka_unit_test(only_a_programs_calls_have_categories),
        cmocka_unit_test(the_method_tells_the_category),
        cmocka_unit_test(rules_see_methods_and_inlined_calls),
        cmocka_unit_test(tables_that_disagree_with_the_image_are_refused),
        cmocka_unit_test(frames_of_an_unknown_form_leave_stacks_whole_and_nameless),
        cmocka_unit_test(a_static_image_without_a_known_malloc_says_so),
        cmocka_unit_test(damage_leaves_a_table_that_can_be_searched),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
