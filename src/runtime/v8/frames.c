/* Names a JavaScript frame. The unwinder gives its function, whatever the tier. Optimised code also
 * has a table from calls to source positions, each of which tells what was inlined there. */
#include "v8.h"

#define ARRAY_LENGTH 8
#define ARRAY_BYTES 16
#define MAX_TABLE_BYTES (1 << 20)
#define MAX_INLINE_DEPTH 64
#define INLINING_ENTRY_BYTES 16 /* the call's source position, then the callee's literal index */
#define WEAK_BIT 2
#define NO_POSITION 0

/* Both count from 1 in a source position, where 0 is "none". */
static int64_t script_offset(uint64_t position)
{
    return position & 1 ? -1 : (int64_t)(position >> 1 & 0x3fffffff) - 1;
}

static int64_t inlining_id(uint64_t position)
{
    return (int64_t)(position >> 31 & 0xffff) - 1;
}

static uint64_t next_varint(const struct v8 *v8, uint64_t *at)
{
    uint64_t value = 0, byte = 0x80;

    for (int shift = 0; shift < 64 && (byte & 0x80); shift += 7) {
        byte = remote_number(v8->host->remote, (*at)++, 1);
        value |= (byte & 0x7f) << shift;
    }
    return value;
}

/* The position of the last entry that starts before a return address. */
static uint64_t position_at(const struct v8 *v8, uint64_t table, uint64_t return_offset)
{
    uint64_t at = table - 1 + ARRAY_BYTES, offset = 0, position = NO_POSITION;
    uint64_t end =
        at + MIN((uint32_t)v8_integer(v8_field(v8, table, ARRAY_LENGTH)), MAX_TABLE_BYTES);

    while (at < end) {
        offset += next_varint(v8, &at) >> (v8->version->positions_have_two_flags ? 2 : 1);
        if (offset >= return_offset)
            break;

        uint64_t change = next_varint(v8, &at);

        position += change >> 1 ^ -(change & 1);
    }
    return position;
}

static bool add_function(struct v8 *v8, uint64_t shared, uint64_t position,
                         struct runtime_frames *out)
{
    struct v8_function function;

    if (!v8_read_function(v8, shared, script_offset(position), &function))
        return false;
    adapter_add_frame(out, function.name.length ? function.name.text : "(anonymous)",
                      function.script.text, function.line);
    return true;
}

/* Adds the inlined functions. Returns the position in the outermost one. */
static uint64_t add_inlined(struct v8 *v8, const struct v8_code *code, uint64_t return_offset,
                            struct runtime_frames *out)
{
    const struct v8_version *version = v8->version;
    uint64_t deopt = code->words[version->code_deopt / V8_WORD];
    uint64_t calls = v8_element(v8, deopt, version->deopt_inlining);
    uint64_t literals = v8_element(v8, deopt, version->deopt_literals);
    int64_t count = v8_integer(v8_field(v8, calls, ARRAY_LENGTH)) / INLINING_ENTRY_BYTES;
    uint64_t position =
        position_at(v8, code->words[version->code_positions / V8_WORD], return_offset);

    for (int depth = 0; inlining_id(position) >= 0; depth++) {
        uint64_t entry = ARRAY_BYTES + inlining_id(position) * INLINING_ENTRY_BYTES;
        int32_t index = (int32_t)v8_field(v8, calls, entry + V8_WORD);
        uint64_t shared = index < 0 ? v8_shared_of(v8, code) : v8_element(v8, literals, index);

        if (depth == MAX_INLINE_DEPTH || inlining_id(position) >= count ||
            !add_function(v8, shared & ~(uint64_t)WEAK_BIT, position, out)) {
            out->frames.count = 0;
            return NO_POSITION;
        }
        position = v8_field(v8, calls, entry);
    }
    return position;
}

void v8_name_frame(void *self, const struct jit_event *event, struct runtime_frames *out)
{
    struct v8 *v8 = self;
    uint64_t pc = event->copy[JIT_FRAME_PC], shared = event->copy[JIT_FRAME_FUNCTION];
    const struct code *entry = code_map_find(v8->host->code, pc - 1, 1);
    uint64_t position = NO_POSITION;
    struct v8_code code;

    if (entry && (entry->kind == CODE_OPTIMIZED || entry->kind == CODE_MAGLEV) &&
        v8_code_of_stream(v8, entry->object, &code) && v8_shared_of(v8, &code) == shared)
        position = add_inlined(v8, &code, pc - entry->start, out);
    if (!add_function(v8, shared, position, out))
        out->frames.count = 0;
}
