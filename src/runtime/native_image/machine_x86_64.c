#include "machine.h"

#include "nmtbpf/base/cursor.h"

#define WORD 8
/* An entry point first saves the six registers that C expects back. */
#define PROLOGUE_BYTES 96
#define MAX_CALL_BYTES 256
#define LOAD_BYTES 7

static bool accept(struct cursor *code, const char *bytes)
{
    size_t size = strlen(bytes);
    bool found = cursor_left(code) >= size && memcmp(code->at, bytes, size) == 0;

    cursor_take(code, found ? size : 0);
    return found;
}

struct prologue {
    uint32_t frame_size;
    int64_t fp_offset;
};

static struct prologue read_prologue(const struct elf_file *file, uint64_t vaddr)
{
    uint8_t bytes[PROLOGUE_BYTES];
    struct cursor code = {bytes, bytes + elf_file_read(file, vaddr, bytes, sizeof(bytes)), false};
    struct prologue found = {WORD, 0};

    accept(&code, "\xf3\x0f\x1e\xfa"); /* endbr64 */
    if (accept(&code, "\x55")) {       /* push %rbp; mov %rsp, %rbp */
        found = (struct prologue){2 * WORD, -2 * WORD};
        accept(&code, "\x48\x8b\xec");
    }
    if (accept(&code, "\x48\x83\xec")) /* sub $N, %rsp */
        found.frame_size += cursor_byte(&code);
    else if (accept(&code, "\x48\x81\xec"))
        found.frame_size += cursor_unsigned(&code, sizeof(uint32_t));
    for (; !found.fp_offset && cursor_left(&code); cursor_take(&code, 1)) {
        if (accept(&code, "\x48\x89\x2c\x24")) /* mov %rbp, N(%rsp) */
            found.fp_offset = -(int64_t)found.frame_size;
        else if (accept(&code, "\x48\x89\x6c\x24"))
            found.fp_offset = cursor_byte(&code) - (int64_t)found.frame_size;
        else if (accept(&code, "\x48\x89\xac\x24"))
            found.fp_offset = (int64_t)cursor_unsigned(&code, sizeof(uint32_t)) - found.frame_size;
    }
    return found;
}

bool machine_makes_frame(const struct elf_file *file, uint64_t vaddr, uint32_t frame_size)
{
    return read_prologue(file, vaddr).frame_size == frame_size;
}

/* Java code uses rbp like any other register. The C code above it may need its own back. */
struct unwind_row machine_rule(const struct elf_file *file, uint64_t vaddr, uint32_t frame_size,
                               bool is_entry_point)
{
    int64_t saved = is_entry_point ? read_prologue(file, vaddr).fp_offset : 0;

    return (struct unwind_row){.kind = UNWIND_CFA_SP,
                               .cfa_offset = (int32_t)frame_size,
                               .fp_offset = saved < 0 && saved >= INT16_MIN ? (int16_t)saved : 0};
}

uint64_t machine_c_function(const struct elf_file *file, struct elf_range range)
{
    uint8_t code[MAX_CALL_BYTES];
    size_t size = elf_file_read(file, range.vaddr, code, MIN(range.size, sizeof(code)));
    uint64_t found = 0;

    for (size_t i = 0; i + LOAD_BYTES <= size; i++) {
        uint64_t function = 0;
        int32_t distance;

        /* mov N(%rip), into any register */
        if ((code[i] & 0xfb) != 0x48 || code[i + 1] != 0x8b || (code[i + 2] & 0xc7) != 0x05)
            continue;
        memcpy(&distance, code + i + LOAD_BYTES - sizeof(distance), sizeof(distance));
        elf_file_read(file, range.vaddr + i + LOAD_BYTES + distance, &function, sizeof(function));
        if (!function || !elf_file_is_code(file, function))
            continue;
        if (found && found != function)
            return 0;
        found = function;
    }
    return found;
}
