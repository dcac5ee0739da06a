/* Publishes blocks as box64 does, on any machine, and runs none of them. Its arguments are the
 * offsets of a record's fields, so it can pass for any version, or for one that never was. */
#include "../puppet.h"

#include <fcntl.h>
#include <stdint.h>
#include <sys/mman.h>

#define HOOK __attribute__((noipa))
#define BLOCKS 64
#define BLOCK_BYTES 512
#define CHUNK_BYTES ((size_t)BLOCKS * BLOCK_BYTES)
#define CODE_BYTES 96
#define RECORD_AT 256
#define PROGRAM_BYTES 65536

enum field {
    GUEST_START,
    GUEST_SIZE,
    SIZE,
    DONE,
    GONE,
    INSTRUCTIONS,
    SIZES,
    STUB,
    FIELDS
};

static long offsets[FIELDS];
static uint8_t *chunk;
static void *jump_table[BLOCKS];
static uintptr_t guest_shift;
static void *mapped_guest;
static int from_cache;

HOOK void my___libc_start_main(void)
{
}

HOOK void arm64_lock_storeifref(void **slot, void *value, const void *expected)
{
    if (*slot == expected)
        *slot = value;
}

HOOK void arm64_lock_store_dd(void **slot, void *value)
{
    *slot = value;
}

#ifdef UNSTRIPPED
/* Neither calls the routines above, so a block is seen only if these are the ones probed. */
HOOK void addJumpTableIfDefault64(uintptr_t guest, void *code)
{
    jump_table[guest % BLOCKS] = code;
}

HOOK void FreeDynarecMap(uint8_t *allocation)
{
    jump_table[(allocation - chunk) / BLOCK_BYTES] = NULL;
}
#endif

/* What the blocks claim to be translations of. */
HOOK void guest_function(void)
{
    __asm__ volatile(".fill 256, 1, 0");
}

static void put(uint8_t *at, uintptr_t value, size_t size)
{
    memcpy(at, &value, size);
}

/* Block N has two instructions, from guest_function + N. Answers with the address of its code. */
COMMAND(publish)
{
    uint8_t *allocation = chunk + number[0] * BLOCK_BYTES, *code = allocation + 8;
    uint8_t *stub = code + CODE_BYTES + 8, *sizes = stub + 24, *record = allocation + RECORD_AT;
    uintptr_t guest = (uintptr_t)guest_function + guest_shift + number[0];

    put(allocation, (uintptr_t)record, 8);
    put(stub - 8, (uintptr_t)record, 8);
    put(stub, 0xd61f004058000082, 8);
    /* 3 bytes became 4 words, and 5 bytes became 15 + 5. */
    put(sizes, 0x50f543, 4);
    put(record, (uintptr_t)code, 8);
    put(record + 8, (uintptr_t)allocation, 8);
    put(record + offsets[GUEST_START], guest, 8);
    put(record + offsets[GUEST_SIZE], 8, 8);
    put(record + offsets[SIZE], RECORD_AT, 4);
    put(record + offsets[INSTRUCTIONS], 2, 4);
    put(record + offsets[SIZES], (uintptr_t)sizes, 8);
    put(record + offsets[STUB], (uintptr_t)stub, 8);
#ifdef UNSTRIPPED
    addJumpTableIfDefault64(guest, code);
#else
    record[offsets[DONE]] = from_cache;
    arm64_lock_storeifref(&jump_table[number[0]], from_cache ? stub : code, NULL);
#endif
    record[offsets[DONE]] = 1;
    return (long)code;
}

COMMAND(invalidate)
{
    uint8_t *record = chunk + number[0] * BLOCK_BYTES + RECORD_AT;

#ifdef UNSTRIPPED
    FreeDynarecMap(record - RECORD_AT);
#else
    arm64_lock_store_dd(&jump_table[number[0]], NULL);
#endif
    record[offsets[DONE]] = 0;
    record[offsets[GONE]] = 1;
    return 0;
}

/* Where the host's pages are larger than the guest's, box64 reads the guest into anonymous memory.
 * The pages on either side keep the copy a mapping of its own. */
COMMAND(copy_guest)
{
    extern const char __executable_start[];
    uint8_t *area = mmap(NULL, 3UL * PROGRAM_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    uint8_t *copy = area + PROGRAM_BYTES;
    int fd = open("/proc/self/exe", O_RDONLY);

    REQUIRE(area != MAP_FAILED && mprotect(copy, PROGRAM_BYTES, PROT_READ | PROT_WRITE) == 0);
    REQUIRE(read(fd, copy, PROGRAM_BYTES) > 0);
    guest_shift = (uintptr_t)copy - (uintptr_t)__executable_start;
    return close(fd);
}

COMMAND(map_guest)
{
    extern const char __executable_start[];
    int fd = open("/proc/self/exe", O_RDONLY);

    mapped_guest = mmap(NULL, PROGRAM_BYTES, PROT_READ, MAP_PRIVATE, fd, 0);
    REQUIRE(mapped_guest != MAP_FAILED);
    guest_shift = (uintptr_t)mapped_guest - (uintptr_t)__executable_start;
    return close(fd);
}

/* As box64 does before it exits. */
COMMAND(unmap_all)
{
    return munmap(mapped_guest, PROGRAM_BYTES) | munmap(chunk, CHUNK_BYTES);
}

/* Later blocks come from a cache, and so are published by their stubs. It is unpacked, or if
 * number[0] is 1, mapped from a file in the current folder. */
COMMAND(load_cache)
{
    int fd = number[0] ? open("guest.box64", O_RDWR | O_CREAT, 0600) : -1;

    REQUIRE(!number[0] || ftruncate(fd, CHUNK_BYTES) == 0);
    chunk = mmap(NULL, CHUNK_BYTES, PROT_READ | PROT_WRITE | PROT_EXEC,
                 MAP_PRIVATE | (number[0] ? 0 : MAP_ANONYMOUS), fd, 0);
    from_cache = 1;
    return chunk == MAP_FAILED;
}

int main(int argc, char **argv)
{
    static const struct command commands[] = {{"publish", publish},
                                              {"invalidate", invalidate},
                                              {"copy_guest", copy_guest},
                                              {"map_guest", map_guest},
                                              {"unmap_all", unmap_all},
                                              {"load_cache", load_cache},
                                              {0}};

    REQUIRE(argc == 1 + FIELDS);
    for (int i = 0; i < FIELDS; i++)
        offsets[i] = strtol(argv[1 + i], NULL, 10);
    chunk = mmap(NULL, CHUNK_BYTES, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS,
                 -1, 0);
    REQUIRE(chunk != MAP_FAILED);
    return serve(commands);
}
