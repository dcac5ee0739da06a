/* The Java objects in an image's file. An object is known by its offset in the heap's section, and
 * 0 stands for null and for whatever cannot be one. */
#pragma once

#include "nmtbpf/base/util.h"
#include "nmtbpf/elf/elf_file.h"

#define HEAP_SECTION ".svm_heap"
/* Longer strings are cut. */
#define JAVA_TEXT_BYTES 512

/* It depends on the edition, the version and the collector, and nothing in the file states it. */
struct object_layout {
    unsigned reference_bytes, reference_shift;
    unsigned length_offset; /* in an array */
    uint64_t null_bytes;    /* that lie between the origin of references and the section */
    uint32_t string_class;
    unsigned string_bytes_offset;
};

struct objects {
    const struct elf_file *file;
    struct elf_range section;
    struct object_layout layout;
    struct block_cache *cache;
    bool failed; /* a part of the file could not be read */
};

struct java_array {
    uint64_t first; /* element */
    uint32_t length;
};

bool objects_open(struct objects *objects, const struct elf_file *file);
void objects_close(struct objects *objects);

/* Of up to 8 bytes; 0 outside the section. */
uint64_t objects_number(struct objects *objects, uint64_t offset, size_t size);
/* The object that the field or element at `offset` refers to. */
uint64_t objects_follow(struct objects *objects, uint64_t offset);
/* Equal for objects of one class. */
uint32_t objects_class(struct objects *objects, uint64_t object);

/* Empty unless all of it lies in the section. */
struct java_array objects_array(struct objects *objects, uint64_t object, size_t element_bytes);
uint64_t objects_element(struct objects *objects, struct java_array array, uint32_t index);

/* Completes the layout, from one String and one byte[]. */
bool objects_learn_strings(struct objects *objects, uint64_t string, uint64_t bytes);
/* As cleaned UTF-8. False if the object is no String. */
bool objects_text(struct objects *objects, uint64_t object, char text[JAVA_TEXT_BYTES]);
