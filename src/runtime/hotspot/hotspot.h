/* What the parts of the HotSpot adapter share. */
#pragma once

#include "structs.h"
#include "tags.h"

#define MAX_BLOB_NAME 128

/* Where two fields stand side by side, a version has one or the other. */
struct hotspot_layout {
    int version; /* of Java */
    struct vm_field heaps, only_heap;
    struct vm_field array_length, array_data;
    struct vm_field heap_memory, heap_segment_map, heap_segment_shift;
    struct vm_field space_start, space_end, space_committed_end;
    struct vm_field block_length, block_used;
    struct vm_field interpreter, interpreter_code;
    struct vm_field blob_name, blob_size, blob_frame_size;
    struct vm_field code_begin, code_offset;
    struct vm_field code_end, data_offset;
    struct vm_field nmethod_method, nmethod_level, nmethod_compile_id;
    struct vm_field method_const, const_pool, const_name, const_signature, const_code_size;
    struct vm_field const_flags, pool_holder, class_name;
    struct vm_field pool_source_file, class_source_file;
    struct vm_field symbol_length, symbol_body;
    uint64_t block_header_size, pool_size, const_method_size;

    /* Debug information, for inlined calls and lines. */
    struct vm_field immutable_data, mutable_data, relocation_size, metadata_offset;
    struct vm_field pcs_offset, dependencies_offset, scopes_offset, scopes_begin;
    struct vm_field pc_offset, pc_scope;
    uint64_t pc_size;
};

struct hotspot {
    const struct runtime_host *host;
    struct vm_structs_symbols symbols;
    struct hotspot_layout layout;
    uint16_t tag_categories[RUNTIME_MAX_TAGS];
    struct jit_code_heap heaps[JIT_MAX_CODE_HEAPS];
    uint64_t heap_objects[JIT_MAX_CODE_HEAPS];
    size_t heap_count;
    uint64_t interpreter;
    uint64_t nmethod_name; /* the address of one, which spares reading it again */
    unsigned segment_shift;
    bool layout_read;
};

static inline uint64_t hotspot_get(const struct hotspot *vm, uint64_t object, struct vm_field field)
{
    return vm_get(vm->host->remote, object, field);
}

/* -EAGAIN until the JVM's tables are filled. */
int hotspot_read_layout(struct hotspot *vm, struct error *err);
/* Reads the layout and finds the code heaps. -EAGAIN until the JVM is about to run Java code. */
int hotspot_start(void *self, struct error *err);

extern const struct memory_owner hotspot_owner;
extern const struct heap_guide hotspot_guide;

uint64_t hotspot_code_begin(const struct hotspot *vm, uint64_t blob);
bool hotspot_blob_name(const struct hotspot *vm, uint64_t blob, char name[MAX_BLOB_NAME]);
bool hotspot_is_nmethod(const struct hotspot *vm, uint64_t blob);

/* Replaces `name` with a text of a constant pool. */
bool hotspot_pool_symbol(const struct hotspot *vm, uint64_t pool, uint64_t index,
                         struct name *name);
/* Adds "java.lang.String". */
bool hotspot_class_name(const struct hotspot *vm, uint64_t klass, struct name *name);
/* "java.lang.String.charAt". Each returns false if the Method cannot be read. */
bool hotspot_method_name(const struct hotspot *vm, uint64_t method, struct name *name);
/* "char java.lang.String.charAt(int)", as jcmd writes it. */
bool hotspot_method_signature(const struct hotspot *vm, uint64_t method, struct name *name);
/* The same from a probe's copy; false if a part of that is cut short. */
bool hotspot_copied_signature(const struct hotspot *vm, const struct java_code_copy *copy,
                              struct name *name);
bool hotspot_method_file(const struct hotspot *vm, uint64_t method, struct name *name);

void hotspot_name_frame(void *self, const struct jit_event *event, struct runtime_frames *out);
