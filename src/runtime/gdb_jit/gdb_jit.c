/* The interface that JITs offer to debuggers: a list of ELF objects in memory, and an empty
 * function that is called whenever one is added or removed. */
#include "../adapter.h"
#include "../elf_functions.h"

#include "nmtbpf/symbolize/demangle.h"

#define MAX_OBJECT_BYTES (64 << 20)
#define MAX_OBJECTS (1 << 20)
#define MAX_SCAN_BYTES (1ULL << 30)
#define INTERFACE_VERSION 1

struct descriptor {
    uint32_t version, action;
    uint64_t relevant_entry, first_entry;
};

struct list_entry {
    uint64_t next, previous, image, size;
};

/* An entry of the list, and where its functions are. */
struct object {
    uint64_t identity;
    VEC(uint64_t) starts;
    int64_t seen_ns;
};

struct gdb_jit {
    const struct runtime_host *host;
    uint64_t descriptor;
    struct table objects; /* by the address of the entry */
    struct demangler demangler;
};

static int gdb_jit_open(const struct runtime_host *host, struct runtime_module *module, void **self,
                        struct error *err)
{
    struct gdb_jit jit = {.host = host,
                          .descriptor = adapter_symbol(module, "__jit_debug_descriptor")};

    (void)err;
    if (!jit.descriptor)
        return -ENOENT;
    adapter_probe(module, "__jit_debug_register_code", JIT_OP_GDB, 0, 0);
    *self = memcpy(mem_alloc(1, sizeof(jit)), &jit, sizeof(jit));
    return 0;
}

static void gdb_jit_describe(const void *self, bool started, struct jit_layout *layout)
{
    const struct gdb_jit *jit = self;

    (void)started;
    layout->sources[jit->host->source].gdb_descriptor = jit->descriptor;
}

static void object_destroy(struct object *object)
{
    if (object)
        vec_free(&object->starts);
    free(object);
}

static void gdb_jit_close(void *self)
{
    struct gdb_jit *jit = self;

    table_for_each (slot, &jit->objects)
        object_destroy(slot->value);
    table_release(&jit->objects);
    free(jit);
}

static uint64_t identity_of(uint64_t address, const struct list_entry *entry)
{
    return hash_bytes(hash_bytes(address, &entry->image, sizeof(entry->image)), &entry->size,
                      sizeof(entry->size));
}

/* Calls code_map_keep or code_map_free on each function that has not been replaced since. */
static void for_each_function(const struct gdb_jit *jit, const struct object *object,
                              void (*act)(struct code_map *, struct code *, int64_t),
                              int64_t time_ns)
{
    vec_for_each (start, &object->starts) {
        struct code *code = code_map_find(jit->host->code, *start, 1);

        if (code && code->identity == object->identity)
            act(jit->host->code, code, time_ns);
    }
}

static void remove_object(struct gdb_jit *jit, uint64_t address, int64_t time_ns)
{
    struct object *object = table_remove(&jit->objects, address);

    if (object)
        for_each_function(jit, object, code_map_free, time_ns);
    object_destroy(object);
}

/* Returns false if the image is gone, or is not ELF (Erlang's has a format of its own). */
static bool add_object(struct gdb_jit *jit, uint64_t address, const struct list_entry *entry,
                       int64_t time_ns)
{
    struct elf_functions elf = {0};

    if (!entry->size || entry->size > MAX_OBJECT_BYTES || jit->objects.count >= MAX_OBJECTS)
        return false;

    AUTO_FREE char *image = mem_alloc(entry->size, 1);

    if (!target_read(jit->host->target, entry->image, image, entry->size) ||
        !elf_functions_read_image(image, entry->size, &elf))
        return false;

    struct object *object = mem_alloc(1, sizeof(*object));

    remove_object(jit, address, time_ns);
    *object = (struct object){.identity = identity_of(address, entry), .seen_ns = time_ns};
    vec_for_each (function, &elf.functions) {
        adapter_add(jit->host,
                    (struct code){.start = function->start,
                                  .size = function->size,
                                  .identity = object->identity,
                                  .kind = CODE_FUNCTION,
                                  .name = demangle(&jit->demangler, function->name)},
                    time_ns);
        vec_push(&object->starts, function->start);
    }
    table_put(&jit->objects, address, object);
    elf_functions_release(&elf);
    return true;
}

static bool gdb_jit_event(void *self, const struct jit_event *event)
{
    struct list_entry entry;

    if (event->type == JIT_FREE) {
        remove_object(self, event->object, (int64_t)event->time_ns);
        return true;
    }
    memcpy(&entry, event->copy, sizeof(entry));
    return add_object(self, event->object, &entry, (int64_t)event->time_ns);
}

static void forget_unlisted(struct gdb_jit *jit, int64_t time_ns)
{
    VEC(uint64_t) gone = {0};

    table_for_each (slot, &jit->objects)
        if (((const struct object *)slot->value)->seen_ns < time_ns)
            vec_push(&gone, slot->key);
    vec_for_each (address, &gone)
        remove_object(jit, *address, time_ns);
    vec_free(&gone);
}

static bool gdb_jit_scan(void *self, enum scan_depth depth, int64_t time_ns)
{
    struct gdb_jit *jit = self;
    struct descriptor descriptor;
    uint64_t previous = 0, bytes = 0;

    if (depth == SCAN_UNPROBED ||
        !remote_read(jit->host->remote, jit->descriptor, &descriptor, sizeof(descriptor)) ||
        descriptor.version != INTERFACE_VERSION)
        return false;
    for (uint64_t at = descriptor.first_entry, count = 0; at; count++) {
        struct object *known = depth == SCAN_ALL ? NULL : table_get(&jit->objects, at);
        struct list_entry entry;

        /* The backward link gives away a loop, and a list that is being changed. */
        if (count == MAX_OBJECTS || bytes > MAX_SCAN_BYTES ||
            !remote_read(jit->host->remote, at, &entry, sizeof(entry)) ||
            entry.previous != previous)
            return false;
        if (known && known->identity == identity_of(at, &entry)) {
            known->seen_ns = time_ns;
            for_each_function(jit, known, code_map_keep, time_ns);
        } else {
            bytes += MIN(entry.size, MAX_OBJECT_BYTES);
            add_object(jit, at, &entry, now_ns());
        }
        previous = at;
        at = entry.next;
    }
    forget_unlisted(jit, time_ns);
    return true;
}

const struct runtime_ops gdb_jit_ops = {
    .name = "gdb-jit",
    .often_unused = true,
    .open = gdb_jit_open,
    .close = gdb_jit_close,
    .describe = gdb_jit_describe,
    .event = gdb_jit_event,
    .scan = gdb_jit_scan,
};
