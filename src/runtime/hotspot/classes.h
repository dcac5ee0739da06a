/* What an inspection needs of Java classes: where their objects may keep a native address. */
#pragma once

#include "hotspot.h"

struct long_field {
    uint32_t offset;
    bool is_static; /* so it is in the class's own java.lang.Class */
    const char *name;
};

struct java_class {
    const char *name; /* "java.util.Map$Entry"; "[J" for long[] */
    const struct java_class *super;
    uint32_t bytes; /* of an object, or of an array's header */
    const struct long_field *fields;
    size_t field_count;
};

struct java_classes {
    const struct hotspot *vm;
    struct vm_field layout_helper, super, constants;
    struct vm_field field_array, field_count; /* up to Java 20 */
    struct vm_field field_stream;
    uint64_t array_data; /* the offset of the items in either */
    struct table by_address;
    struct arena arena;
};

/* False if the tables lack something. */
bool java_classes_open(struct java_classes *classes, const struct hotspot *vm,
                       const struct vm_structs *structs);
void java_classes_release(struct java_classes *classes);

/* `klass` may be any number: NULL unless it has a name, and descends from java.lang.Object. */
const struct java_class *java_class_at(struct java_classes *classes, uint64_t klass);
/* Among those that the class itself declares. */
const struct long_field *java_class_field(const struct java_class *class, uint64_t offset,
                                          bool is_static);
