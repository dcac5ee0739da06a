/* qemu-user translates the guest a basic block at a time. Each block's record, a TranslationBlock,
 * lies just before its code, and a hash table (a QHT) holds those that are valid.
 *
 * All probes are on entries: the translator leaves by longjmp. The binary describes none of its
 * types, so only the release that these layouts were checked against is accepted. */
#include "../guest_names.h"

#define KNOWN_VERSION "7.2"
#define VERSION_MARK " version "
#define MAX_SEARCHED_BYTES (64 << 20)

#define MAX_RECORD_BYTES 512
#define MAX_BLOCK_BYTES (1 << 20)
#define RECORD_WORDS 6
#define EPILOGUE_BYTES 32

#define QHT_MAP_BUCKETS 16
#define QHT_MAP_BUCKET_COUNT 24
#define MAX_BUCKETS (1 << 23)

struct qht_bucket {
    uint32_t lock, sequence, hashes[4];
    uint64_t blocks[4], next;
};

struct qemu {
    const struct runtime_host *host;
    struct guest_names *names;
    uint64_t table, guest_base, prologue, epilogue; /* the addresses of these variables */
};

/* Finds "7.2.22" in "qemu-x86_64 version 7.2.22 (Debian ...)", which --version prints. */
static bool find_version(const struct elf_file *file, char version[static 16])
{
    enum {
        CHUNK = 1 << 16,
        OVERLAP = 64
    };
    AUTO_FREE char *text = mem_alloc(CHUNK + OVERLAP + 1, 1);
    uint64_t start, end;

    elf_file_extent(file, &start, &end);
    for (uint64_t at = start; at < end && at - start < MAX_SEARCHED_BYTES;) {
        size_t size = elf_file_read(file, at, text, CHUNK + OVERLAP);

        text[size] = '\0';
        for (char *name = text; (name = memmem(name, text + size - name, "qemu-", 5)); name++)
            if (name < text + CHUNK &&
                sscanf(name, "qemu-%*16[a-z0-9_]" VERSION_MARK "%15[0-9.]", version) == 1)
                return true;
        at = size > CHUNK ? at + CHUNK : align_up(at + size + 1, page_size());
    }
    return false;
}

static int qemu_open(const struct runtime_host *host, struct runtime_module *module, void **self,
                     struct error *err)
{
    struct qemu qemu = {.host = host, .table = adapter_symbol(module, "tb_ctx")};
    char version[16] = "";

    /* Only the user-mode emulators have a guest_base. */
    qemu.guest_base = qemu.table ? adapter_symbol(module, "guest_base") : 0;
    if (!qemu.guest_base)
        return -ENOENT;
    if (!find_version(module->file, version) || !starts_with(version, KNOWN_VERSION "."))
        return fail(err, -ENOTSUP, "qemu-user %s is not a version that nmtbpf understands (%s)",
                    *version ? version : "of unknown age", KNOWN_VERSION);
    qemu.prologue = adapter_symbol(module, "tcg_qemu_tb_exec");
    qemu.epilogue = adapter_symbol(module, "tcg_code_gen_epilogue");
    qemu.names = guest_names_create(host->target);

    adapter_probe(module, "tcg_tb_insert", JIT_OP_PUBLISH_COPY, 1, 0);
    adapter_probe(module, "tcg_tb_remove", JIT_OP_FREE, 1, 0);
    adapter_probe(module, "qht_remove", JIT_OP_FREE, 2, 0);
    adapter_probe(module, "tcg_region_reset_all", JIT_OP_FREE_ALL, 0, 0);
    *self = memcpy(mem_alloc(1, sizeof(qemu)), &qemu, sizeof(qemu));
    return 0;
}

static void qemu_close(void *self)
{
    struct qemu *qemu = self;

    guest_names_destroy(qemu->names);
    free(qemu);
}

/* The record starts with two guest addresses, so its code pointer is the fifth word for a 64-bit
 * guest and the fourth for a 32-bit one. The identity is the guest's pc. */
static bool describe(uint64_t block, const __u64 words[RECORD_WORDS], struct code *code)
{
    for (int at = 4; at >= 3; at--) {
        if (words[at] - block < MAX_RECORD_BYTES && words[at + 1] < MAX_BLOCK_BYTES) {
            *code = (struct code){.start = words[at],
                                  .size = words[at + 1],
                                  .object = block,
                                  .identity = at == 4 ? words[0] : (uint32_t)words[0],
                                  .kind = CODE_BLOCK};
            return true;
        }
    }
    return false;
}

static void add_block(const struct qemu *qemu, struct code code, int64_t made_ns, int64_t since_ns)
{
    struct name name = {0};

    guest_names_refresh(qemu->names, made_ns);
    guest_names_add(qemu->names, code.identity, remote_u64(qemu->host->remote, qemu->guest_base),
                    &name);
    code.name = name.text;
    adapter_add(qemu->host, code, since_ns);
}

/* The way into and out of translated code. */
static void add_prologue(const struct qemu *qemu, int64_t time_ns)
{
    uint64_t start = remote_u64(qemu->host->remote, qemu->prologue);
    uint64_t size = remote_u64(qemu->host->remote, qemu->epilogue) - start;

    if (start && size < MAX_RECORD_BYTES)
        adapter_add(qemu->host,
                    (struct code){.start = start,
                                  .size = size + EPILOGUE_BYTES,
                                  .kind = CODE_STUB,
                                  .name = "qemu prologue"},
                    time_ns);
}

static bool qemu_event(void *self, const struct jit_event *event)
{
    const struct qemu *qemu = self;
    struct code_map *map = qemu->host->code;
    int64_t time_ns = (int64_t)event->time_ns;
    struct code code;

    if (event->type == JIT_FREE) {
        code_map_free(map, code_map_find_object(map, event->object), time_ns);
    } else if (event->type == JIT_FREE_ALL) {
        code_map_sweep(map, qemu->host->source, time_ns);
        add_prologue(qemu, time_ns);
    } else if (describe(event->object, event->copy, &code)) {
        add_block(qemu, code, time_ns, time_ns);
    } else {
        return false;
    }
    return true;
}

static void scan_block(const struct qemu *qemu, uint64_t block, enum scan_depth depth,
                       int64_t time_ns)
{
    __u64 words[RECORD_WORDS];
    struct code code;

    if (block && remote_read(qemu->host->remote, block, words, sizeof(words)) &&
        describe(block, words, &code) && !adapter_keep(qemu->host, &code, depth, time_ns))
        add_block(qemu, code, time_ns, now_ns());
}

static bool qemu_scan(void *self, enum scan_depth depth, int64_t time_ns)
{
    const struct qemu *qemu = self;
    struct remote *remote = qemu->host->remote;
    uint64_t map = remote_u64(remote, qemu->table);
    uint64_t buckets = remote_u64(remote, map + QHT_MAP_BUCKETS);
    uint64_t count = remote_u64(remote, map + QHT_MAP_BUCKET_COUNT), budget = MAX_BUCKETS;

    add_prologue(qemu, time_ns);
    if (depth == SCAN_UNPROBED || !buckets || count > MAX_BUCKETS)
        return false;
    for (uint64_t i = 0; i < count; i++) {
        struct qht_bucket bucket = {.next = buckets + i * sizeof(bucket)};

        while (bucket.next) {
            if (!budget-- || !remote_read(remote, bucket.next, &bucket, sizeof(bucket)))
                return false;
            for (size_t slot = 0; slot < ARRAY_SIZE(bucket.blocks); slot++)
                scan_block(qemu, bucket.blocks[slot], depth, time_ns);
        }
    }
    /* A table that grew meanwhile has been replaced. */
    remote_forget(remote);
    return remote_u64(remote, qemu->table) == map;
}

const struct runtime_ops qemu_ops = {
    .name = "qemu-user",
    .open = qemu_open,
    .close = qemu_close,
    .event = qemu_event,
    .scan = qemu_scan,
};
