/* V8's Code objects, and the names that --perf-basic-prof would give them. */
#include "v8.h"

#define STREAM_CODE 8
#define WRAPPED_SHARED 8
#define KIND_MASK 0xf
#define UNKNOWN_NAME "<unknown>"

static uint32_t half_word(const struct v8_code *code, unsigned offset)
{
    return code->words[offset / V8_WORD] >> offset % V8_WORD * 8;
}

uint64_t v8_code_of_stream(const struct v8 *v8, uint64_t stream, struct v8_code *code)
{
    unsigned link = v8->version->code_stream;
    uint64_t reference = link ? v8_field(v8, stream, STREAM_CODE) : stream;

    if (v8_type(v8, reference) != v8->code_type ||
        !remote_read(v8->host->remote, reference - 1, code, sizeof(*code)))
        return 0;
    return !link || code->words[link / V8_WORD] == stream ? reference : 0;
}

struct code v8_describe(const struct v8 *v8, uint64_t reference, const struct v8_code *code)
{
    const struct v8_version *version = v8->version;
    uint64_t stream =
        version->code_stream ? code->words[version->code_stream / V8_WORD] : reference;
    int kind = (int)(half_word(code, version->code_flags) & KIND_MASK);

    return (struct code){
        .start = stream - 1 + version->instructions,
        .size = v8_is_reference(stream) ? half_word(code, version->code_size) : 0,
        .object = stream,
        .identity = kind,
        .kind = kind == version->regexp_kind    ? CODE_REGEXP
                : kind == v8->baseline_kind     ? CODE_BASELINE
                : kind == v8->baseline_kind + 1 ? CODE_MAGLEV
                : kind == v8->baseline_kind + 2 ? CODE_OPTIMIZED
                                                : CODE_STUB,
    };
}

uint64_t v8_shared_of(const struct v8 *v8, const struct v8_code *code)
{
    uint64_t deopt = code->words[v8->version->code_deopt / V8_WORD];
    uint64_t shared = v8_element(v8, deopt, v8->version->deopt_shared);

    return v8->version->shared_is_wrapped ? v8_field(v8, shared, WRAPPED_SHARED) : shared;
}

static void add_tier(const struct v8 *v8, enum code_kind kind, const struct v8_code *code,
                     struct name *name)
{
    const struct v8_version *version = v8->version;

    if (kind == CODE_BASELINE) {
        name_printf(name, "%s:^", version->baseline_tag);
        return;
    }

    bool on_stack = version->code_osr && (int32_t)half_word(code, version->code_osr) != -1;
    bool specialized = half_word(code, version->code_flags) & version->specialized_flag;

    name_printf(name, "%s:%s%s%s", version->optimized_tag, on_stack ? "o" : "",
                kind == CODE_MAGLEV ? "+" : "*", specialized && !on_stack ? "'" : "");
}

void v8_add_code(struct v8 *v8, struct code entry, const struct v8_code *code, uint64_t shared,
                 int64_t time_ns)
{
    struct v8_function function;
    struct name name = {0};

    if (entry.kind == CODE_REGEXP) {
        v8_add_regexp(v8, entry, NULL, 0, time_ns);
        return;
    }
    entry.name = entry.kind == CODE_STUB ? "V8 stub" : name.text;
    if (entry.kind != CODE_STUB) {
        add_tier(v8, entry.kind, code, &name);
        if (entry.kind != CODE_BASELINE)
            shared = v8_shared_of(v8, code);
        entry.unnamed = !v8_read_function(v8, shared, -1, &function);
        if (entry.unnamed)
            name_printf(&name, UNKNOWN_NAME);
        else
            name_printf(&name, "%s %s", function.name.text, function.script.text);
        if (function.line)
            name_printf(&name, ":%u", function.line);
        if (function.line && v8->version->columns)
            name_printf(&name, ":%u", function.column);
    }
    adapter_add(v8->host, entry, time_ns);
}

void v8_add_regexp(const struct v8 *v8, struct code entry, const char *pattern, uint32_t flags,
                   int64_t time_ns)
{
    static const char by_bit[] = "gimyusldv", in_order[] = "dgilmsuvy";
    struct name name = {0};

    if (pattern && v8->version->regexp_tag) {
        name_printf(&name, "%s src: '%s' flags: '", v8->version->regexp_tag, pattern);
        for (const char *letter = in_order; *letter; letter++)
            if (flags >> (strchr(by_bit, *letter) - by_bit) & 1)
                name_add(&name, letter, 1);
        name_printf(&name, "'");
    } else {
        name_printf(&name, "RegExp:%s", pattern ? pattern : UNKNOWN_NAME);
    }
    entry.name = name.text;
    entry.unnamed = !pattern;
    adapter_add(v8->host, entry, time_ns);
}
