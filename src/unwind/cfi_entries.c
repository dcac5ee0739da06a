/* The entries of .eh_frame and .debug_frame: an FDE for each function, which points to a CIE. */
#include "internal.h"

#include <dwarf.h>

/* Real ones take some 20 bytes. The limit bounds the work, as every FDE may name another. */
#define MAX_COMMON_BYTES 256
#define LENGTH_IS_64_BITS 0xffffffff

struct entry {
    struct cursor body;
    bool is_common;
    uint64_t common_offset; /* of an FDE's CIE */
};

struct function {
    uint32_t start, end;
    uint32_t instructions, instruction_bytes, common_offset; /* within the section */
};

struct reader {
    const struct cfi_section *section;
    VEC(struct function) functions;
    /* Neighbouring functions nearly always share a CIE, so the last one is kept. */
    uint64_t common_offset;
    bool common_valid;
    struct cfi_common common;
};

static uint64_t read_number(struct cursor *cursor, uint8_t encoding)
{
    switch (encoding & 0x0f) {
    case DW_EH_PE_absptr:
    case DW_EH_PE_udata8:
    case DW_EH_PE_sdata8:
        return cursor_unsigned(cursor, 8);
    case DW_EH_PE_udata4:
        return cursor_unsigned(cursor, 4);
    case DW_EH_PE_sdata4:
        return (int32_t)cursor_unsigned(cursor, 4);
    case DW_EH_PE_udata2:
        return cursor_unsigned(cursor, 2);
    case DW_EH_PE_sdata2:
        return (int16_t)cursor_unsigned(cursor, 2);
    case DW_EH_PE_uleb128:
        return cursor_uleb(cursor);
    case DW_EH_PE_sleb128:
        return cursor_sleb(cursor);
    default:
        cursor->failed = true;
        return 0;
    }
}

uint64_t cfi_read_pointer(struct cursor *cursor, uint8_t encoding,
                          const struct cfi_section *section)
{
    uint64_t here = section->vaddr + (cursor->at - section->data);
    uint64_t number = read_number(cursor, encoding);
    uint8_t base = encoding & 0xf0;

    cursor->failed |= base != DW_EH_PE_absptr && base != DW_EH_PE_pcrel;
    return base == DW_EH_PE_pcrel ? here + number : number;
}

/* False at the terminator, and at the end of the section. */
static bool read_entry(const struct cfi_section *section, struct cursor *cursor,
                       struct entry *entry)
{
    uint64_t length = cursor_unsigned(cursor, 4);
    bool wide = length == LENGTH_IS_64_BITS;

    if (wide)
        length = cursor_unsigned(cursor, 8);
    entry->body = cursor_take(cursor, length);

    uint64_t id_offset = entry->body.at - section->data;
    uint64_t id = cursor_unsigned(&entry->body, wide && !section->is_eh_frame ? 8 : 4);

    entry->is_common = id == (section->is_eh_frame ? 0 : wide ? UINT64_MAX : UINT32_MAX);
    entry->common_offset = section->is_eh_frame ? id_offset - id : id;
    return !entry->body.failed;
}

static bool read_augmentation(struct cfi_common *common, struct cursor letters, struct cursor *body)
{
    common->has_augmentation = cursor_accept(&letters, 'z');
    if (!common->has_augmentation)
        return cursor_left(&letters) == 0;

    struct cursor data = cursor_take(body, cursor_uleb(body));

    while (cursor_left(&letters)) {
        switch (cursor_byte(&letters)) {
        case 'R':
            common->pointer_encoding = cursor_byte(&data);
            break;
        case 'S':
            common->signal_frame = true;
            break;
        case 'B': /* arm64: signed with the second key */
        case 'G': /* arm64: a tagged stack */
            break;
        case 'L': /* how exception tables are referred to */
            cursor_byte(&data);
            break;
        case 'P': /* the personality routine */
            read_number(&data, cursor_byte(&data));
            break;
        default:
            return false;
        }
    }
    return !data.failed;
}

static bool read_common(const struct cfi_section *section, uint64_t offset,
                        struct cfi_common *common)
{
    struct cursor cursor = {section->data, section->data + section->size, false};
    struct entry entry;
    struct cursor *body = &entry.body;

    cursor_take(&cursor, offset);
    if (!read_entry(section, &cursor, &entry) || !entry.is_common ||
        cursor_left(body) > MAX_COMMON_BYTES)
        return false;

    uint8_t version = cursor_byte(body);
    struct cursor letters = cursor_take(body, strnlen((const char *)body->at, cursor_left(body)));

    cursor_byte(body);
    if (version >= 4)
        cursor_take(body, 2); /* the sizes of an address and of a segment selector */
    *common = (struct cfi_common){.pointer_encoding = DW_EH_PE_absptr};
    common->code_factor = cursor_uleb(body);
    common->data_factor = cursor_sleb(body);
    common->return_register = version == 1 ? cursor_byte(body) : cursor_uleb(body);
    return read_augmentation(common, letters, body) && !body->failed &&
           cfi_run_common(common, *body);
}

static const struct cfi_common *common_at(struct reader *reader, uint64_t offset)
{
    if (!reader->common_valid || reader->common_offset != offset) {
        reader->common_offset = offset;
        reader->common_valid = read_common(reader->section, offset, &reader->common);
    }
    return reader->common_valid ? &reader->common : NULL;
}

static void add_function(struct reader *reader, struct entry *entry, uint64_t code_end)
{
    const struct cfi_common *common = common_at(reader, entry->common_offset);
    struct cursor *body = &entry->body;

    if (!common)
        return;

    uint64_t start = cfi_read_pointer(body, common->pointer_encoding, reader->section);
    uint64_t size = read_number(body, common->pointer_encoding);

    if (common->has_augmentation)
        cursor_take(body, cursor_uleb(body));
    /* The linker leaves the functions that it discarded at address 0. */
    if (body->failed || start == 0 || size == 0 || start >= code_end || size > code_end - start)
        return;
    vec_push(&reader->functions,
             (struct function){start, start + size, body->at - reader->section->data,
                               cursor_left(body), entry->common_offset});
}

static int by_start(const void *left, const void *right)
{
    const struct function *a = left, *b = right;

    return COMPARE(a->start, b->start);
}

void cfi_read_section(const struct cfi_section *section, uint64_t code_end,
                      struct unwind_table *table)
{
    struct cursor cursor = {section->data, section->data + section->size, false};
    struct reader reader = {.section = section};
    struct entry entry;
    uint64_t covered = 0;

    while (read_entry(section, &cursor, &entry)) {
        if (!entry.is_common)
            add_function(&reader, &entry, code_end);
    }
    vec_sort(&reader.functions, by_start);
    vec_for_each (function, &reader.functions) {
        const struct cfi_common *common = common_at(&reader, function->common_offset);
        const uint8_t *first = section->data + function->instructions;

        if (!common || function->start < covered)
            continue;
        cfi_run_function(common, (struct cursor){first, first + function->instruction_bytes, false},
                         function->start, function->end, table);
        unwind_table_append(table, function->end, (struct unwind_row){.kind = UNWIND_NONE});
        covered = function->end;
    }
    vec_free(&reader.functions);
}
