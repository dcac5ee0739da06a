/* Picks the fields that the adapter needs out of VMStructs. No version is refused for its number.
 */
#include "hotspot.h"

struct wanted_field {
    struct vm_field *field;
    const char *type, *name;
    bool optional;
};

/* Returns the first that is required and absent, or NULL. A field listed twice takes either. */
static const struct wanted_field *find_fields(const struct vm_structs *structs,
                                              const struct wanted_field *wanted, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (!wanted[i].field->size)
            *wanted[i].field = vm_structs_field(structs, wanted[i].type, wanted[i].name);
        if (!wanted[i].field->size && !wanted[i].optional)
            return &wanted[i];
    }
    return NULL;
}

static int find_code_fields(const struct vm_structs *structs, struct hotspot_layout *l,
                            struct error *err)
{
    const struct wanted_field wanted[] = {
        {&l->heaps, "CodeCache", "_heaps", true},
        {&l->only_heap, "CodeCache", "_heap", true},
        {&l->array_length, "GenericGrowableArray", "_len", true},
        {&l->array_length, "GrowableArrayBase", "_len", false},
        {&l->array_data, "GrowableArray<int>", "_data", false},
        {&l->heap_memory, "CodeHeap", "_memory", false},
        {&l->heap_segment_map, "CodeHeap", "_segmap", false},
        {&l->heap_segment_shift, "CodeHeap", "_log2_segment_size", false},
        {&l->space_start, "VirtualSpace", "_low_boundary", false},
        {&l->space_end, "VirtualSpace", "_high_boundary", false},
        {&l->space_committed_end, "VirtualSpace", "_high", false},
        {&l->block_length, "HeapBlock::Header", "_length", false},
        {&l->block_used, "HeapBlock::Header", "_used", false},
        {&l->interpreter, "AbstractInterpreter", "_code", false},
        {&l->interpreter_code, "StubQueue", "_stub_buffer", false},
        {&l->blob_name, "CodeBlob", "_name", false},
        {&l->blob_size, "CodeBlob", "_size", false},
        {&l->blob_frame_size, "CodeBlob", "_frame_size", false},
        {&l->code_begin, "CodeBlob", "_code_begin", true},
        {&l->code_end, "CodeBlob", "_code_end", true},
        {&l->code_offset, "CodeBlob", "_code_offset", true},
        {&l->data_offset, "CodeBlob", "_data_offset", false},
        {&l->nmethod_method, "CompiledMethod", "_method", true},
        {&l->nmethod_method, "nmethod", "_method", false},
        {&l->nmethod_level, "nmethod", "_comp_level", false},
        {&l->nmethod_compile_id, "nmethod", "_compile_id", false},
        {&l->method_const, "Method", "_constMethod", false},
        {&l->const_pool, "ConstMethod", "_constants", false},
        {&l->const_name, "ConstMethod", "_name_index", false},
        {&l->const_signature, "ConstMethod", "_signature_index", false},
        {&l->pool_holder, "ConstantPool", "_pool_holder", false},
        {&l->class_name, "Klass", "_name", false},
        {&l->symbol_length, "Symbol", "_length", false},
        {&l->symbol_body, "Symbol", "_body", true},
        {&l->symbol_body, "Symbol", "_body[0]", false},
    };
    const struct wanted_field *missing = find_fields(structs, wanted, ARRAY_SIZE(wanted));

    if (missing)
        return fail(err, -ENOTSUP, "this build of HotSpot %d does not describe %s::%s", l->version,
                    missing->type, missing->name);
    l->block_header_size = vm_structs_size(structs, "HeapBlock");
    l->pool_size = vm_structs_size(structs, "ConstantPool");
    if (!l->block_header_size || !l->pool_size || !(l->code_end.size || l->code_offset.size))
        return fail(err, -ENOTSUP, "this build of HotSpot %d lays out its code in an unknown way",
                    l->version);
    return 0;
}

/* Without these, frames only lack their lines and inlined calls. */
static void find_debug_fields(const struct vm_structs *structs, struct hotspot_layout *l)
{
    const struct wanted_field wanted[] = {
        {&l->const_code_size, "ConstMethod", "_code_size", true},
        {&l->const_flags, "ConstMethod", "_flags", true},
        {&l->const_flags, "ConstMethod", "_flags._flags", true},
        {&l->pool_source_file, "ConstantPool", "_source_file_name_index", true},
        {&l->class_source_file, "InstanceKlass", "_source_file_name_index", true},
        {&l->immutable_data, "nmethod", "_immutable_data", true},
        {&l->mutable_data, "CodeBlob", "_mutable_data", true},
        {&l->relocation_size, "CodeBlob", "_relocation_size", true},
        {&l->metadata_offset, "nmethod", "_metadata_offset", true},
        {&l->pcs_offset, "nmethod", "_scopes_pcs_offset", true},
        {&l->dependencies_offset, "nmethod", "_dependencies_offset", true},
        {&l->scopes_offset, "nmethod", "_scopes_data_offset", true},
        {&l->scopes_begin, "CompiledMethod", "_scopes_data_begin", true},
        {&l->pc_offset, "PcDesc", "_pc_offset", true},
        {&l->pc_scope, "PcDesc", "_scope_decode_offset", true},
    };

    find_fields(structs, wanted, ARRAY_SIZE(wanted));
    l->const_method_size = vm_structs_size(structs, "ConstMethod");
    l->pc_size = vm_structs_size(structs, "PcDesc");
}

/* Up to Java 8 the VM has a number of its own, which was 25 then. */
static int java_version(struct remote *remote, const struct vm_structs *structs)
{
    struct vm_field current = vm_structs_field(structs, "JDK_Version", "_current");

    if (current.size)
        return (int)vm_get(remote, current.offset,
                           vm_structs_field(structs, "JDK_Version", "_major"));
    return (int)vm_get(remote, 0,
                       vm_structs_field(structs, "Abstract_VM_Version", "_vm_major_version"));
}

static int fill_layout(struct remote *remote, const struct vm_structs *structs,
                       struct hotspot_layout *layout, struct error *err)
{
    uint64_t only_heap = vm_get(remote, 0, vm_structs_field(structs, "CodeCache", "_heap"));

    /* The code cache is made long after the constructors, so by then the tables are whole. Where
     * it is one heap, a constructor makes that, and its space comes later. */
    if (!vm_get(remote, 0, vm_structs_field(structs, "CodeCache", "_high_bound")) &&
        !vm_get(remote, only_heap + vm_structs_field(structs, "CodeHeap", "_memory").offset,
                vm_structs_field(structs, "VirtualSpace", "_high_boundary")))
        return -EAGAIN;
    *layout = (struct hotspot_layout){.version = java_version(remote, structs)};
    find_debug_fields(structs, layout);
    return find_code_fields(structs, layout, err);
}

int hotspot_read_layout(struct hotspot *vm, struct error *err)
{
    struct remote *remote = vm->host->remote;
    struct vm_structs structs = {0};
    int rc = vm_structs_read(remote, &vm->symbols, &structs)
                 ? fill_layout(remote, &structs, &vm->layout, err)
                 : -EAGAIN;

    vm_structs_release(&structs);
    return rc;
}
