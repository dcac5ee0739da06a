#include "structs.h"

#define MAX_ENTRIES 8192
#define MAX_NAME 256

struct field_entry {
    uint64_t offset;
    uint64_t type_hash;
    bool pointer, is_static;
};

bool vm_structs_locate(const struct runtime_module *module, struct vm_structs_symbols *symbols)
{
    const struct {
        const char *name;
        uint64_t *address;
    } wanted[] = {
        {"gHotSpotVMStructs", &symbols->fields},
        {"gHotSpotVMStructEntryArrayStride", &symbols->field_stride},
        {"gHotSpotVMStructEntryTypeNameOffset", &symbols->field_type},
        {"gHotSpotVMStructEntryFieldNameOffset", &symbols->field_name},
        {"gHotSpotVMStructEntryTypeStringOffset", &symbols->field_type_text},
        {"gHotSpotVMStructEntryIsStaticOffset", &symbols->field_is_static},
        {"gHotSpotVMStructEntryOffsetOffset", &symbols->field_offset},
        {"gHotSpotVMStructEntryAddressOffset", &symbols->field_address},
        {"gHotSpotVMTypes", &symbols->types},
        {"gHotSpotVMTypeEntryArrayStride", &symbols->type_stride},
        {"gHotSpotVMTypeEntryTypeNameOffset", &symbols->type_name},
        {"gHotSpotVMTypeEntrySizeOffset", &symbols->type_size},
    };

    for (size_t i = 0; i < ARRAY_SIZE(wanted); i++) {
        *wanted[i].address = adapter_symbol(module, wanted[i].name);
        if (!*wanted[i].address)
            return false;
    }
    return true;
}

/* A column of a table's entry. `column` is the address of the variable that holds its offset. */
static uint64_t cell(struct remote *remote, uint64_t entry, uint64_t column)
{
    return remote_u64(remote, entry + remote_u64(remote, column));
}

static bool cell_text(struct remote *remote, uint64_t entry, uint64_t column, char text[MAX_NAME])
{
    return remote_string(remote, cell(remote, entry, column), text, MAX_NAME);
}

static uint64_t field_key(const char *type, const char *name)
{
    return hash_text(hash_text(0, type), name);
}

static const char *without_prefix(const char *text, const char *prefix)
{
    return text + (starts_with(text, prefix) ? strlen(prefix) : 0);
}

static bool read_field(struct remote *remote, const struct vm_structs_symbols *symbols,
                       uint64_t entry, struct vm_structs *structs)
{
    char type[MAX_NAME], name[MAX_NAME], value_type[MAX_NAME];

    if (!cell_text(remote, entry, symbols->field_type, type) ||
        !cell_text(remote, entry, symbols->field_name, name))
        return false;
    if (!cell_text(remote, entry, symbols->field_type_text, value_type))
        strcpy(value_type, "u1"); /* an array whose type is not given */

    bool is_static = (uint32_t)cell(remote, entry, symbols->field_is_static) != 0;
    const char *bare = without_prefix(without_prefix(value_type, "const "), "volatile ");
    struct field_entry field = {
        .offset = cell(remote, entry, is_static ? symbols->field_address : symbols->field_offset),
        .type_hash = hash_text(0, bare),
        .pointer = strchr(bare, '*') || strcmp(bare, "address") == 0,
        .is_static = is_static,
    };

    table_put(&structs->fields, field_key(type, name),
              arena_copy(&structs->arena, &field, sizeof(field)));
    return true;
}

static bool read_type(struct remote *remote, const struct vm_structs_symbols *symbols,
                      uint64_t entry, struct vm_structs *structs)
{
    uint64_t size = cell(remote, entry, symbols->type_size);
    char name[MAX_NAME];

    if (!cell_text(remote, entry, symbols->type_name, name))
        return false;
    table_put(&structs->types, hash_text(0, name),
              arena_copy(&structs->arena, &size, sizeof(size)));
    return true;
}

bool vm_structs_read(struct remote *remote, const struct vm_structs_symbols *symbols,
                     struct vm_structs *structs)
{
    uint64_t fields = remote_u64(remote, symbols->fields);
    uint64_t types = remote_u64(remote, symbols->types);
    uint64_t field_stride = remote_u64(remote, symbols->field_stride);
    uint64_t type_stride = remote_u64(remote, symbols->type_stride);

    if (!field_stride || !type_stride)
        return false;
    /* Each table ends in an entry without a name. */
    for (size_t i = 0; i < MAX_ENTRIES; i++)
        if (!read_field(remote, symbols, fields + i * field_stride, structs))
            break;
    for (size_t i = 0; i < MAX_ENTRIES; i++)
        if (!read_type(remote, symbols, types + i * type_stride, structs))
            break;
    return structs->fields.count && structs->types.count;
}

void vm_structs_release(struct vm_structs *structs)
{
    table_release(&structs->fields);
    table_release(&structs->types);
    arena_release(&structs->arena);
}

struct vm_field vm_structs_field(const struct vm_structs *structs, const char *type,
                                 const char *name)
{
    const struct field_entry *field = table_get(&structs->fields, field_key(type, name));

    if (!field)
        return (struct vm_field){0};

    const uint64_t *size = table_get(&structs->types, field->type_hash);

    /* Of an enum or a struct that is not described, the first byte is the part that is sure. */
    uint32_t bytes = field->pointer ? sizeof(uint64_t) : size && *size <= 8 ? *size : 1;

    return (struct vm_field){field->offset, bytes, field->is_static};
}

struct vm_field vm_structs_either(const struct vm_structs *structs, const char *type,
                                  const char *other_type, const char *name)
{
    struct vm_field field = vm_structs_field(structs, type, name);

    return field.size ? field : vm_structs_field(structs, other_type, name);
}

uint64_t vm_structs_size(const struct vm_structs *structs, const char *type)
{
    const uint64_t *size = table_get(&structs->types, hash_text(0, type));

    return size ? *size : 0;
}

uint64_t vm_flag(struct remote *remote, const struct vm_structs *structs, const char *name,
                 size_t size, uint64_t absent)
{
    const char *type = vm_structs_size(structs, "JVMFlag") ? "JVMFlag" : "Flag";
    uint64_t flag = vm_get(remote, 0, vm_structs_field(structs, type, "flags"));
    uint64_t count = vm_get(remote, 0, vm_structs_field(structs, type, "numFlags"));
    uint64_t stride = vm_structs_size(structs, type);
    struct vm_field flag_name = vm_structs_field(structs, type, "_name");
    struct vm_field place = vm_structs_field(structs, type, "_addr");
    char text[MAX_NAME];

    for (uint64_t i = 0; i < MIN(count, MAX_ENTRIES); i++, flag += stride) {
        if (remote_string(remote, vm_get(remote, flag, flag_name), text,
                          MIN(strlen(name) + 1, MAX_NAME)) &&
            strcmp(text, name) == 0)
            return remote_number(remote, remote_u64(remote, flag + place.offset), size);
    }
    return absent;
}
