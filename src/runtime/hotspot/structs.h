/* HotSpot's description of its own C++ types (VMStructs), read from a running JVM. */
#pragma once

#include "../adapter.h"

/* Where the tables' descriptions are in the process. */
struct vm_structs_symbols {
    uint64_t fields, field_stride, field_type, field_name, field_type_text, field_is_static;
    uint64_t field_offset, field_address;
    uint64_t types, type_stride, type_name, type_size;
};

/* False if the module is not a libjvm. */
bool vm_structs_locate(const struct runtime_module *module, struct vm_structs_symbols *symbols);

struct vm_field {
    uint64_t offset; /* for a static field, its address */
    uint32_t size;   /* of a number or a pointer; 0 if the JVM has no such field */
    bool is_static;
};

struct vm_structs {
    struct table fields, types;
    struct arena arena;
};

/* Fills empty tables. The JVM completes them in its constructors: until those have run, this
 * returns false or finds too little. */
bool vm_structs_read(struct remote *remote, const struct vm_structs_symbols *symbols,
                     struct vm_structs *structs);
void vm_structs_release(struct vm_structs *structs);

struct vm_field vm_structs_field(const struct vm_structs *structs, const char *type,
                                 const char *name);
/* For a field that versions keep in different classes. */
struct vm_field vm_structs_either(const struct vm_structs *structs, const char *type,
                                  const char *other_type, const char *name);
/* 0 if the JVM has no such type. */
uint64_t vm_structs_size(const struct vm_structs *structs, const char *type);

/* The field of `object`, which a static field does without. 0 if it is absent or unreadable. */
static inline uint64_t vm_get(struct remote *remote, uint64_t object, struct vm_field field)
{
    return remote_number(remote, (field.is_static ? 0 : object) + field.offset, field.size);
}

/* The value of a -XX option that is `size` bytes wide, or `absent` if the JVM has no such option.
 */
uint64_t vm_flag(struct remote *remote, const struct vm_structs *structs, const char *name,
                 size_t size, uint64_t absent);
