#include "../../src/unwind/internal.h"
#include "../../src/unwind/steps.h"
#include "unit.h"

#include <dwarf.h>
#include <elfutils/libdw.h>
#include <fcntl.h>

#define LIBRARIES "/usr/lib/x86_64-linux-gnu/"
#define MUSL "/usr/lib/x86_64-linux-musl/libc.so"

enum {
    RBX = 3,
    RBP = 6,
    RSP = 7,
    RIP = 16
};

static struct elf_file *open_file(const char *path)
{
    struct elf_file *file;

    assert_int_equal(elf_file_open_path(path, &file), 0);
    return file;
}

static struct unwind_table table_of(const char *path)
{
    struct elf_file *file = open_file(path);
    struct unwind_table table = {0};

    unwind_table_build(file, &table);
    elf_file_close(file);
    return table;
}

/* The offset from the CFA at which libdw finds a register; 0 if it is not saved that way. */
static int64_t saved_at(Dwarf_Frame *frame, int number, bool *undefined)
{
    Dwarf_Op storage[3], *ops;
    size_t count;

    assert_int_equal(dwarf_frame_register(frame, number, storage, &ops, &count), 0);
    *undefined = count == 0 && ops;
    return count == 2 && ops[0].atom == DW_OP_call_frame_cfa && ops[1].atom == DW_OP_plus_uconst
               ? (int64_t)ops[1].number
               : 0;
}

static struct unwind_row row_from_libdw(Dwarf_Frame *frame, uint64_t vaddr)
{
    bool signal, outermost, ignored;
    Dwarf_Op *cfa;
    size_t count;

    dwarf_frame_info(frame, NULL, NULL, &signal);
    assert_int_equal(dwarf_frame_cfa(frame, &cfa, &count), 0);

    int64_t return_address = saved_at(frame, RIP, &outermost);
    struct unwind_row row = {.fp_offset = saved_at(frame, RBP, &ignored)};

    if (signal || outermost)
        return (struct unwind_row){.kind = signal ? UNWIND_SIGNAL : UNWIND_END};
    row.cfa_offset = count == 1 ? cfa->number2 : cfa->number;
    if (count == 1 && cfa->atom == DW_OP_bregx) {
        row.kind = cfa->number == RSP   ? UNWIND_CFA_SP
                   : cfa->number == RBP ? UNWIND_CFA_FP
                   : cfa->number == RBX ? UNWIND_CFA_BX
                                        : UNWIND_NONE;
    } else if (count == 2 && cfa->atom == DW_OP_breg6) {
        row.kind = UNWIND_CFA_AT_FP;
    } else if (count == 3 && cfa->atom == DW_OP_breg7 && cfa[2].number == 8) {
        row.kind = UNWIND_CFA_AT_SP;
    } else if (count == 9) {
        row.kind = UNWIND_CFA_SP;
        row.cfa_offset = vaddr % 16 >= (uint64_t)cfa[4].atom - DW_OP_lit0 ? 16 : 8;
    }
    return return_address == -8 && row.kind ? row : (struct unwind_row){0};
}

static bool same_rule(struct unwind_row a, struct unwind_row b)
{
    return a.kind == b.kind && a.cfa_offset == b.cfa_offset && a.fp_offset == b.fp_offset;
}

/* Counts the rows of each kind that were compared. */
static void compare_with_libdw(const char *path, size_t counts[])
{
    AUTO_CLOSE int fd = open(path, O_RDONLY);
    struct unwind_table table = table_of(path);
    Elf *elf = elf_begin(fd, ELF_C_READ, NULL);
    Dwarf_CFI *cfi = dwarf_getcfi_elf(elf);

    assert_non_null(cfi);
    assert_int_equal(vec_last(&table.rows)->kind, UNWIND_NONE);
    for (size_t i = 0; i + 1 < table.rows.count; i++) {
        struct unwind_row row = table.rows.items[i], next = table.rows.items[i + 1];
        const uint64_t ends[] = {row.vaddr, next.vaddr - 1};

        assert_true(row.vaddr < next.vaddr && !same_rule(row, next));
        for (size_t j = 0; j < ARRAY_SIZE(ends); j++) {
            struct unwind_row expected = {0};
            Dwarf_Frame *frame = NULL;

            if (dwarf_cfi_addrframe(cfi, ends[j], &frame) == 0)
                expected = row_from_libdw(frame, ends[j]);
            free(frame);
            /* Some outermost frames are recognised by their code. */
            if (!same_rule(row, expected) &&
                (row.kind != UNWIND_END || expected.kind == UNWIND_SIGNAL))
                fail_msg("%s at %#lx: kind %d, %d, %d; libdw has %d, %d, %d", path, ends[j],
                         row.kind, row.cfa_offset, row.fp_offset, expected.kind,
                         expected.cfa_offset, expected.fp_offset);
        }
        counts[row.kind]++;
    }
    dwarf_cfi_end(cfi);
    elf_end(elf);
    vec_free(&table.rows);
}

static void tables_agree_with_libdw(void **state)
{
    (void)state;
    size_t counts[UNWIND_END + 1] = {0};

    elf_version(EV_CURRENT);
    compare_with_libdw(LIBRARIES "libc.so.6", counts);
    compare_with_libdw(LIBRARIES "ld-linux-x86-64.so.2", counts);
    compare_with_libdw(LIBRARIES "libstdc++.so.6", counts);
    compare_with_libdw(LIBRARIES "libcrypto.so.3", counts);
    compare_with_libdw("/bin/ls", counts);
    assert_true(counts[UNWIND_CFA_SP] > 100000 && counts[UNWIND_CFA_FP] > 100);
    assert_true(counts[UNWIND_CFA_AT_SP] && counts[UNWIND_CFA_BX] && counts[UNWIND_SIGNAL]);
    assert_in_range(counts[UNWIND_END], 4, 10);
}

static void damaged_instructions_cost_only_their_function(void **state)
{
    (void)state;
    /* clang-format off */
    const uint8_t data[] = {
        14, 0, 0, 0,  0, 0, 0, 0,  1, 0, 1, 0x78, RIP,  DW_CFA_def_cfa, RSP, 8, DW_CFA_offset | RIP, 1,
        22, 0, 0, 0,  22, 0, 0, 0,  16, 0, 0, 0, 0, 0, 0, 0,  16, 0, 0, 0, 0, 0, 0, 0,
            DW_CFA_advance_loc | 4, DW_CFA_restore_state,
        26, 0, 0, 0,  48, 0, 0, 0,  32, 0, 0, 0, 0, 0, 0, 0,  16, 0, 0, 0, 0, 0, 0, 0,
            DW_CFA_advance_loc | 1, DW_CFA_def_cfa_expression, 3, DW_OP_breg6, 0x78, DW_OP_deref,
    };
    /* clang-format on */
    struct unwind_table table = {0};

    cfi_read_section(&(struct cfi_section){data, sizeof(data), 0, true}, 4096, &table);
    assert_int_equal(unwind_table_find(&table, 19).kind, UNWIND_CFA_SP);
    assert_int_equal(unwind_table_find(&table, 20).kind, UNWIND_NONE);
    assert_int_equal(unwind_table_find(&table, 32).cfa_offset, 8);
    assert_int_equal(unwind_table_find(&table, 33).kind, UNWIND_CFA_AT_FP);
    assert_int_equal(unwind_table_find(&table, 33).cfa_offset, -8);
    assert_int_equal(unwind_table_find(&table, 48).kind, UNWIND_NONE);
    vec_free(&table.rows);
}

struct score {
    size_t calls, missing, wrong;
};

/* How `table` does at each call, against `truth` if there is one. */
static struct score score_calls(struct elf_file *file, const struct unwind_table *table,
                                const struct unwind_table *truth)
{
    struct step_list code = {0};
    struct score score = {0};
    struct elf_range text;

    assert_true(elf_file_section_range(file, ".text", &text));
    steps_decode(file, &text, 1, &code);
    vec_for_each (step, &code.steps) {
        struct unwind_row row = unwind_table_find(table, step->vaddr);
        struct unwind_row expected = truth ? unwind_table_find(truth, step->vaddr) : row;

        if (step->kind != STEP_CALL || (truth && expected.kind != UNWIND_CFA_SP))
            continue;
        score.calls++;
        score.missing += row.kind == UNWIND_NONE;
        score.wrong += row.kind != UNWIND_NONE && !same_rule(row, expected);
    }
    vec_free(&code.steps);
    print_message("%zu calls, %zu without a rule, %zu wrong\n", score.calls, score.missing,
                  score.wrong);
    return score;
}

static void inferred_rules_agree_with_the_compilers(void **state)
{
    (void)state;
    const char *paths[] = {LIBRARIES "libz.so.1", LIBRARIES "libsqlite3.so.0"};

    for (size_t i = 0; i < ARRAY_SIZE(paths); i++) {
        struct elf_file *file = open_file(paths[i]);
        struct unwind_table truth = table_of(paths[i]), inferred = {0};
        struct elf_range text;

        assert_true(elf_file_section_range(file, ".text", &text));
        unwind_infer(file, &text, 1, &inferred);

        struct score score = score_calls(file, &inferred, &truth);

        assert_true(score.calls > 100 && score.missing * 100 <= score.calls);
        assert_true(score.wrong * 1000 <= score.calls);
        vec_free(&truth.rows);
        vec_free(&inferred.rows);
        elf_file_close(file);
    }
}

static void musl_has_rules_without_any_cfi(void **state)
{
    (void)state;
    struct elf_file *file = open_file(MUSL);
    struct unwind_table table = table_of(MUSL);
    struct score score = score_calls(file, &table, NULL);
    size_t counts[UNWIND_END + 1] = {0};

    assert_true(score.calls > 1000 && score.missing * 100 <= score.calls);
    vec_for_each (row, &table.rows)
        counts[row->kind]++;
    assert_int_equal(counts[UNWIND_SIGNAL], 1);
    assert_int_equal(counts[UNWIND_END], 2); /* the entry point and __clone */
    vec_free(&table.rows);
    elf_file_close(file);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tables_agree_with_libdw),
        cmocka_unit_test(damaged_instructions_cost_only_their_function),
        cmocka_unit_test(inferred_rules_agree_with_the_compilers),
        cmocka_unit_test(musl_has_rules_without_any_cfi),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
