/* From a SharedFunctionInfo to a function's name, script and line. */
#include "v8.h"

#define SCRIPT_SOURCE 8
#define SCRIPT_NAME 16
#define SCRIPT_LINE_OFFSET 24
#define SCRIPT_COLUMN_OFFSET 32
#define SCRIPT_ID 64
#define DEBUG_INFO_SCRIPT 24

#define SCOPE_LOCAL_COUNT 24
#define SCOPE_TYPE_MASK 0xf
#define SCOPE_HAS_CLASS_VARIABLE (1 << 10)
#define SCOPE_HAS_FUNCTION_NAME (3 << 12)
#define SCOPE_HAS_INFERRED_NAME (1 << 14)
#define SCOPE_MAX_INLINE_NAMES 75 /* from here on, one table holds them */

#define SOURCE_CHUNK 32768
#define MAX_SOURCE_UNITS (256 << 20)
#define MAX_CACHED_LINES (4 << 20)
#define SCRIPT_COST_IN_LINES 16

/* V8 works out line ends only when asked, so they are counted here, as far as is needed. */
struct script_lines {
    VEC(uint32_t) ends;
    size_t scanned;
    uint16_t last_unit;
};

void v8_forget_scripts(struct v8 *v8)
{
    table_for_each (slot, &v8->scripts) {
        vec_free(&((struct script_lines *)slot->value)->ends);
        free(slot->value);
    }
    table_release(&v8->scripts);
    v8->scripts = (struct table){0};
    v8->cached_lines = 0;
}

static struct script_lines *lines_of(struct v8 *v8, uint64_t script, int64_t length)
{
    uint64_t identity[] = {script, v8_field(v8, script, SCRIPT_ID), length};
    uint64_t key = hash_bytes(0, identity, sizeof(identity));

    if (v8->cached_lines >= MAX_CACHED_LINES)
        v8_forget_scripts(v8);

    struct script_lines *lines = table_get(&v8->scripts, key);

    if (!lines) {
        lines = mem_alloc(1, sizeof(*lines));
        table_put(&v8->scripts, key, lines);
        v8->cached_lines += SCRIPT_COST_IN_LINES;
    }
    return lines;
}

static bool scan_lines(struct v8 *v8, struct script_lines *lines, uint64_t source, size_t length)
{
    size_t count = MIN(length - lines->scanned, SOURCE_CHUNK), before = lines->ends.count;
    AUTO_FREE uint16_t *units = mem_resize(NULL, count, sizeof(*units));

    if (before >= MAX_CACHED_LINES || !v8_string_read(v8, source, lines->scanned, count, units))
        return false;
    for (size_t i = 0; i < count; i++) {
        uint16_t unit = units[i];

        if (unit == '\n' && lines->last_unit == '\r')
            ++*vec_last(&lines->ends);
        else if (unit == '\n' || unit == '\r' || unit == 0x2028 || unit == 0x2029)
            vec_push(&lines->ends, lines->scanned + i);
        lines->last_unit = unit;
    }
    lines->scanned += count;
    v8->cached_lines += lines->ends.count - before;
    return true;
}

static void locate(struct v8 *v8, uint64_t script, int64_t position, struct v8_function *out)
{
    uint64_t source = v8_field(v8, script, SCRIPT_SOURCE);
    int64_t length = v8_string_length(v8, source);

    if (position < 0 || position > length || position > MAX_SOURCE_UNITS)
        return;

    struct script_lines *lines = lines_of(v8, script, length);

    while (lines->scanned < (size_t)position)
        if (!scan_lines(v8, lines, source, length))
            return;

    size_t line = 0, high = lines->ends.count;

    while (line < high) {
        size_t middle = line + (high - line) / 2;

        if (lines->ends.items[middle] < position)
            line = middle + 1;
        else
            high = middle;
    }
    out->line = line + 1 + v8_integer(v8_field(v8, script, SCRIPT_LINE_OFFSET));
    out->column = line ? position - lines->ends.items[line - 1]
                       : position + 1 + v8_integer(v8_field(v8, script, SCRIPT_COLUMN_OFFSET));
}

/* Adds the function's own name, or else the one inferred for it. Returns where it starts. */
static int64_t read_scope(const struct v8 *v8, uint64_t scope, struct name *name)
{
    const struct v8_version *version = v8->version;
    uint32_t flags = remote_u32(v8->host->remote, scope - 1 + version->scope_flags);
    uint64_t locals = (uint32_t)v8_integer(v8_field(v8, scope, SCOPE_LOCAL_COUNT));
    uint64_t slots = locals + (locals < SCOPE_MAX_INLINE_NAMES ? locals : 1);

    slots += version->module_scope && (flags & SCOPE_TYPE_MASK) == version->module_scope;
    slots += !!(flags & SCOPE_HAS_CLASS_VARIABLE);

    uint64_t at = version->scope_variables + slots * V8_WORD;

    if (flags & SCOPE_HAS_FUNCTION_NAME) {
        v8_add_string(v8, v8_field(v8, scope, at), name);
        at += 2 * V8_WORD;
    }
    if (flags & SCOPE_HAS_INFERRED_NAME) {
        if (!name->length)
            v8_add_string(v8, v8_field(v8, scope, at), name);
        at += V8_WORD;
    }
    return v8_integer(v8_field(v8, scope, version->scope_position ? version->scope_position : at));
}

bool v8_read_function(struct v8 *v8, uint64_t shared, int64_t position, struct v8_function *out)
{
    *out = (struct v8_function){0};
    if (v8_type(v8, shared) != v8->shared_type)
        return false;

    uint64_t name = v8_field(v8, shared, v8->version->shared_name);
    uint64_t script = v8_field(v8, shared, v8->version->shared_script);
    int64_t start = -1;

    if (v8_type(v8, name) == v8->scope_type)
        start = read_scope(v8, name, &out->name);
    else
        v8_add_string(v8, name, &out->name);

    /* While a debugger is attached, older releases keep its record in the script's place. */
    if (v8_type(v8, script) != v8->script_type)
        script = v8_field(v8, script, DEBUG_INFO_SCRIPT);
    if (v8_type(v8, script) == v8->script_type) {
        v8_add_string(v8, v8_field(v8, script, SCRIPT_NAME), &out->script);
        locate(v8, script, position < 0 ? start : position, out);
    }
    return true;
}
