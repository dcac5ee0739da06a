#include "adapter.h"

#include "nmtbpf/base/text.h"

#include <stdarg.h>

#define MAX_ADDRESS_BITS 56

uint64_t adapter_symbol(const struct runtime_module *module, const char *name)
{
    struct elf_symbol symbol;

    return elf_file_find_symbol(module->file, name, &symbol) ? module->bias + symbol.vaddr : 0;
}

bool adapter_constant(const struct runtime_module *module, const char *name, int32_t *value)
{
    struct elf_symbol symbol;

    if (!elf_file_find_symbol(module->file, name, &symbol))
        return false;
    /* A zero lives in .bss, which the file does not hold. */
    if (elf_file_read(module->file, symbol.vaddr, value, sizeof(*value)) != sizeof(*value))
        *value = 0;
    return true;
}

static void add_probe(struct runtime_module *module, struct probe_request probe)
{
    struct elf_symbol symbol;

    if (module->probe_count == RUNTIME_MAX_PROBES ||
        !elf_file_find_symbol(module->file, probe.name, &symbol) || !symbol.function) {
        module->probes_missing = true;
        return;
    }
    probe.family = RUNTIME_PROBE_FAMILY;
    probe.vaddr = symbol.vaddr;
    probe.size = symbol.size;
    module->probes[module->probe_count++] = probe;
}

void adapter_probe(struct runtime_module *module, const char *function, enum jit_op op,
                   unsigned first, unsigned second)
{
    add_probe(module,
              (struct probe_request){.name = function, .op = op, .arguments = {first, second}});
}

void adapter_probe_result(struct runtime_module *module, const char *function, enum jit_op op)
{
    add_probe(module,
              (struct probe_request){
                  .name = function, .op = op, .result = RESULT_RETURNED, .skip_entry = true});
}

bool adapter_keep(const struct runtime_host *host, const struct code *code, enum scan_depth depth,
                  int64_t time_ns)
{
    struct code *known = depth == SCAN_ALL ? NULL : code_map_find(host->code, code->start, 1);

    if (!known || known->source != host->source || known->start != code->start ||
        known->size != code->size || known->object != code->object ||
        known->identity != code->identity)
        return false;
    code_map_keep(host->code, known, time_ns);
    return true;
}

void adapter_add(const struct runtime_host *host, struct code code, int64_t time_ns)
{
    code.source = host->source;
    code.since_ns = time_ns;
    code_map_add(host->code, &code);
}

void adapter_claim_reservation(struct claim_list *out, const char *category, uint64_t start,
                               uint64_t end)
{
    if (start && start < end && !(end >> MAX_ADDRESS_BITS))
        vec_push(&out->claims,
                 (struct claim){align_down(start, page_size()), align_up(end, page_size()),
                                category, CLAIM_ANY_KIND, CLAIM_STANDING});
}

static const char *intern_clean(struct string_pool *strings, const char *text)
{
    AUTO_FREE char *copy = text && *text ? text_clean(mem_strdup(text)) : NULL;

    return pool_intern(strings, copy);
}

void adapter_add_frame(struct runtime_frames *out, const char *function, const char *file,
                       uint32_t line)
{
    if (out->frames.count)
        vec_last(&out->frames)->inlined = true;
    vec_push(&out->frames, (struct frame){.function = intern_clean(out->strings, function),
                                          .file = intern_clean(out->strings, file),
                                          .line = line});
}

void name_add(struct name *name, const char *text, size_t length)
{
    length = MIN(length, sizeof(name->text) - 1 - name->length);
    memcpy(name->text + name->length, text, length);
    name->length += length;
    name->text[name->length] = '\0';
}

void name_printf(struct name *name, const char *format, ...)
{
    size_t room = sizeof(name->text) - name->length;
    va_list arguments;

    va_start(arguments, format);
    int length = vsnprintf(name->text + name->length, room, format, arguments);
    va_end(arguments);

    if (length > 0)
        name->length += MIN((size_t)length, room - 1);
}
