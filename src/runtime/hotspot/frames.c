/* Names a Java frame. A compiled one may stand for several methods: each call site in an nmethod
 * has a PcDesc, which leads to a chain of scopes, one for each inlined call. */
#include "stream.h"

#define MAX_INLINE_DEPTH 64
#define MAX_LINE_ENTRIES 65536
#define HAS_LINE_TABLE 1 /* in ConstMethod's flags */
#define WIDE_LINE_ENTRY 0xff

static uint64_t bytecodes_of(const struct hotspot *vm, uint64_t method)
{
    return hotspot_get(vm, method, vm->layout.method_const) + vm->layout.const_method_size;
}

/* The line table follows the bytecodes. 0 if there is none, or `index` is outside them. */
static uint32_t line_of(const struct hotspot *vm, uint64_t method, uint64_t index)
{
    uint64_t constant = hotspot_get(vm, method, vm->layout.method_const);
    uint64_t size = hotspot_get(vm, constant, vm->layout.const_code_size);
    struct stream stream = {vm, bytecodes_of(vm, method) + size};
    uint32_t at = 0, line = 0, best_at = 0, best_line = 0;
    uint8_t byte;

    if (index >= size || !(hotspot_get(vm, constant, vm->layout.const_flags) & HAS_LINE_TABLE))
        return 0;
    for (int i = 0; i < MAX_LINE_ENTRIES && (byte = stream_byte(&stream)); i++) {
        at += byte == WIDE_LINE_ENTRY ? stream_signed(&stream) : byte >> 3;
        line += byte == WIDE_LINE_ENTRY ? stream_signed(&stream) : byte & 7;
        if (at <= index && at >= best_at) {
            best_at = at;
            best_line = line;
        }
    }
    return best_line;
}

static void add_method(const struct hotspot *vm, uint64_t method, uint64_t bytecode_index,
                       struct runtime_frames *out)
{
    struct name function = {0}, file;

    if (hotspot_method_name(vm, method, &function))
        adapter_add_frame(out, function.text,
                          hotspot_method_file(vm, method, &file) ? file.text : NULL,
                          line_of(vm, method, bytecode_index));
}

struct debug_info {
    uint64_t pcs, pcs_end, scopes, metadata;
};

static struct debug_info debug_info_of(const struct hotspot *vm, uint64_t blob)
{
    const struct hotspot_layout *l = &vm->layout;
    uint64_t data = hotspot_get(vm, blob, l->immutable_data);

    if (!l->immutable_data.size)
        return (struct debug_info){
            .pcs = blob + hotspot_get(vm, blob, l->pcs_offset),
            .pcs_end = blob + hotspot_get(vm, blob, l->dependencies_offset),
            .scopes = l->scopes_begin.size ? hotspot_get(vm, blob, l->scopes_begin)
                                           : blob + hotspot_get(vm, blob, l->scopes_offset),
            .metadata = blob + hotspot_get(vm, blob, l->metadata_offset),
        };
    return (struct debug_info){
        .pcs = data + hotspot_get(vm, blob, l->pcs_offset),
        .pcs_end = data + hotspot_get(vm, blob, l->scopes_offset),
        .scopes = data + hotspot_get(vm, blob, l->scopes_offset),
        .metadata =
            hotspot_get(vm, blob, l->mutable_data) + hotspot_get(vm, blob, l->relocation_size),
    };
}

/* The innermost scope's offset, or 0. The PcDescs are sorted by their signed offsets. */
static uint32_t find_scope(const struct hotspot *vm, const struct debug_info *info, int64_t offset)
{
    const struct hotspot_layout *l = &vm->layout;
    uint64_t low = 0, high = l->pc_size ? (info->pcs_end - info->pcs) / l->pc_size : 0;

    while (low < high) {
        uint64_t middle = low + (high - low) / 2, entry = info->pcs + middle * l->pc_size;
        int32_t found = (int32_t)hotspot_get(vm, entry, l->pc_offset);

        if (found == offset)
            return hotspot_get(vm, entry, l->pc_scope);
        if (found < offset)
            low = middle + 1;
        else
            high = middle;
    }
    return 0;
}

/* Returns false unless the chain ends in the nmethod's own method, as a true one does. */
static bool add_scopes(const struct hotspot *vm, uint64_t blob, uint64_t pc,
                       struct runtime_frames *out)
{
    struct debug_info info = debug_info_of(vm, blob);
    uint32_t scope = find_scope(vm, &info, (int64_t)(pc - hotspot_code_begin(vm, blob)));
    uint64_t method = 0;

    for (int depth = 0; scope && depth < MAX_INLINE_DEPTH; depth++) {
        struct stream stream = {vm, info.scopes + scope};

        scope = stream_unsigned(&stream);

        /* The index of the method and that of the bytecode both count from 1. */
        uint64_t slot = stream_unsigned(&stream) - 1;
        uint32_t bytecode = stream_unsigned(&stream);

        method = remote_u64(vm->host->remote, info.metadata + slot * sizeof(uint64_t));
        add_method(vm, method, bytecode ? bytecode - 1 : 0, out);
    }
    return !scope && method == hotspot_get(vm, blob, vm->layout.nmethod_method);
}

void hotspot_name_frame(void *self, const struct jit_event *event, struct runtime_frames *out)
{
    const struct hotspot *vm = self;
    uint64_t method = event->copy[JIT_FRAME_FUNCTION], blob = event->copy[JIT_FRAME_BLOB];
    uint64_t position = event->copy[JIT_FRAME_POSITION];

    if (method) {
        add_method(vm, method, position - bytecodes_of(vm, method), out);
        return;
    }
    /* Another compile id means that the blob has been replaced since. */
    if (hotspot_get(vm, blob, vm->layout.nmethod_compile_id) != position)
        return;
    if (!hotspot_is_nmethod(vm, blob)) {
        char name[MAX_BLOB_NAME];

        /* The code map may not have it yet: no probe announces stubs. */
        if (hotspot_blob_name(vm, blob, name))
            adapter_add_frame(out, name, NULL, 0);
    } else if (!add_scopes(vm, blob, event->copy[JIT_FRAME_PC], out)) {
        out->frames.count = 0;
        add_method(vm, hotspot_get(vm, blob, vm->layout.nmethod_method), UINT64_MAX, out);
    }
}
