#include "nmtbpf/target/remote.h"

/* A line never spans pages, so it is readable as a whole or not at all. */
#define LINE_BYTES 1024
#define LINES 509 /* prime, since runtimes align their arenas to powers of two */

struct line {
    uint64_t address, epoch;
    bool readable;
};

struct remote {
    const struct target *target;
    uint64_t epoch;
    struct line lines[LINES];
    uint8_t bytes[][LINE_BYTES]; /* not cleared, since most users read a few lines or none */
};

struct remote *remote_create(const struct target *target)
{
    struct remote *remote = mem_resize(NULL, 1, sizeof(*remote) + (size_t)LINES * LINE_BYTES);

    *remote = (struct remote){.target = target, .epoch = 1};
    return remote;
}

void remote_destroy(struct remote *remote)
{
    free(remote);
}

void remote_forget(struct remote *remote)
{
    remote->epoch++;
}

bool remote_read(struct remote *remote, uint64_t address, void *buffer, size_t size)
{
    for (size_t done = 0; done < size;) {
        uint64_t base = align_down(address + done, LINE_BYTES), skip = address + done - base;
        struct line *line = &remote->lines[base / LINE_BYTES % LINES];
        uint8_t *bytes = remote->bytes[line - remote->lines];
        size_t part = MIN(size - done, LINE_BYTES - skip);

        if (line->epoch != remote->epoch || line->address != base) {
            line->address = base;
            line->epoch = remote->epoch;
            line->readable = target_read(remote->target, base, bytes, LINE_BYTES);
        }
        if (!line->readable)
            return false;
        memcpy((uint8_t *)buffer + done, bytes + skip, part);
        done += part;
    }
    return true;
}

bool remote_string(struct remote *remote, uint64_t address, char *buffer, size_t capacity)
{
    for (size_t done = 0; done < capacity;) {
        size_t part = MIN(capacity - done, LINE_BYTES - (address + done) % LINE_BYTES);

        if (!remote_read(remote, address + done, buffer + done, part))
            return false;
        if (memchr(buffer + done, '\0', part))
            return true;
        done += part;
    }
    return false;
}

uint64_t remote_number(struct remote *remote, uint64_t address, size_t size)
{
    uint64_t value = 0;

    return size <= sizeof(value) && remote_read(remote, address, &value, size) ? value : 0;
}
