#include "nmtbpf/base/file.h"
#include "nmtbpf/elf/elf_file.h"
#include "nmtbpf/unwind/unwind.h"
#include "unit.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#define LIBC "/usr/lib/x86_64-linux-gnu/libc.so.6"
#define LIBZ "/usr/lib/x86_64-linux-gnu/libz.so.1"

static void fill(int fd, const char *source)
{
    AUTO_FREE char *data = NULL;
    size_t size;

    assert_int_equal(file_read(AT_FDCWD, source, 1 << 24, &data, &size), 0);
    assert_int_equal(pwrite(fd, data, size, 0), size);
}

static int copy_of(const char *source)
{
    int fd = memfd_create("copy", 0);

    fill(fd, source);
    return fd;
}

static struct elf_file *open_file(int fd)
{
    AUTO_FREE char *path = mem_printf("/proc/%d/fd/%d", getpid(), fd);
    struct elf_file *file;

    assert_int_equal(elf_file_open_path(path, &file), 0);
    return file;
}

static void check_against_the_loader(struct elf_file *file)
{
    /* realpath and glob each have an older version as well. */
    const char *names[] = {"malloc", "realpath", "glob", "_IO_2_1_stdout_"};
    void *library = dlopen(LIBC, RTLD_NOW);
    struct elf_symbol symbol;
    struct link_map *map;

    assert_int_equal(dlinfo(library, RTLD_DI_LINKMAP, &map), 0);
    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        assert_true(elf_file_find_symbol(file, names[i], &symbol));
        assert_int_equal(map->l_addr + symbol.vaddr, (uintptr_t)dlsym(library, names[i]));
        assert_int_equal(symbol.function, names[i][0] != '_');
        assert_true(symbol.exported);
    }
    assert_false(elf_file_find_symbol(file, "mallo", &symbol));
    assert_false(elf_file_find_symbol(file, "strlen", &symbol)); /* chosen at load time */
    dlclose(library);
}

static void a_file_reads_the_same_without_section_headers(void **state)
{
    (void)state;
    int fd = copy_of(LIBC);
    const uint16_t none = 0;

    assert_int_equal(pwrite(fd, &none, sizeof(none), offsetof(Elf64_Ehdr, e_shnum)), sizeof(none));

    struct elf_file *files[] = {open_file(open(LIBC, O_RDONLY)), open_file(fd)};
    struct unwind_table tables[2] = {0};

    assert_string_equal(elf_file_build_id(files[0]), elf_file_build_id(files[1]));
    for (size_t i = 0; i < 2; i++) {
        assert_int_equal(elf_file_has_section(files[i], ".text"), i == 0);
        check_against_the_loader(files[i]);
        unwind_table_build(files[i], &tables[i]);
        elf_file_close(files[i]);
    }
    assert_int_equal(tables[0].rows.count, tables[1].rows.count);
    assert_memory_equal(tables[0].rows.items, tables[1].rows.items,
                        tables[0].rows.count * sizeof(struct unwind_row));
    vec_free(&tables[0].rows);
    vec_free(&tables[1].rows);
}

static void slots_name_what_a_library_imports(void **state)
{
    (void)state;
    struct elf_file *file = open_file(open(LIBZ, O_RDONLY));
    size_t found = 0;
    uint64_t start, end;

    elf_file_extent(file, &start, &end);
    for (uint64_t vaddr = start; vaddr < end; vaddr += 8) {
        const char *name = elf_file_slot_symbol(file, vaddr);

        found += name && strcmp(name, "malloc") == 0;
    }
    assert_int_equal(found, 1);
    elf_file_close(file);
}

static void a_changed_file_is_no_longer_read(void **state)
{
    (void)state;
    struct elf_symbol symbol;
    char byte;

    for (int truncated = 0; truncated < 2; truncated++) {
        AUTO_CLOSE int fd = copy_of(LIBC);
        struct elf_file *file = open_file(fd);

        assert_int_equal(elf_file_read(file, 0, &byte, 1), 1);
        if (truncated)
            assert_int_equal(ftruncate(fd, 4096), 0);
        else
            fill(fd, LIBZ);
        assert_int_equal(elf_file_read(file, 0, &byte, 1), 0);
        assert_false(elf_file_find_symbol(file, "deflate", &symbol));
        elf_file_close(file);
    }
}

static void the_vdso_reads_as_the_loader_has_it(void **state)
{
    (void)state;
    void *library = dlopen("linux-vdso.so.1", RTLD_NOW);
    struct elf_symbol symbol;
    struct elf_file *file;

    assert_int_equal(elf_file_open_vdso(&file), 0);
    assert_true(elf_file_find_symbol(file, "__vdso_clock_gettime", &symbol));
    assert_int_equal(getauxval(AT_SYSINFO_EHDR) + symbol.vaddr,
                     (uintptr_t)dlsym(library, "__vdso_clock_gettime"));
    elf_file_close(file);
}

static void other_files_are_refused(void **state)
{
    (void)state;
    const char *paths[] = {"/etc/passwd", "/usr/lib/x86_64-linux-gnu/crt1.o"};
    struct elf_file *file;

    for (size_t i = 0; i < ARRAY_SIZE(paths); i++)
        assert_int_equal(elf_file_open_path(paths[i], &file), -ENOEXEC);
    assert_int_equal(elf_file_open_path("/", &file), -EINVAL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_file_reads_the_same_without_section_headers),
        cmocka_unit_test(slots_name_what_a_library_imports),
        cmocka_unit_test(a_changed_file_is_no_longer_read),
        cmocka_unit_test(the_vdso_reads_as_the_loader_has_it),
        cmocka_unit_test(other_files_are_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
