/* Small reads of a target's memory through a cache, for chasing pointers in a runtime's objects. */
#pragma once

#include "nmtbpf/target/target.h"

struct remote;

struct remote *remote_create(const struct target *target);
void remote_destroy(struct remote *remote);
/* Empties the cache. Call it whenever what follows must not be older than now. */
void remote_forget(struct remote *remote);

/* All of it or false. */
bool remote_read(struct remote *remote, uint64_t address, void *buffer, size_t size);
/* A C string that fits `capacity`, or false. */
bool remote_string(struct remote *remote, uint64_t address, char *buffer, size_t capacity);

/* A little-endian number of 1 to 8 bytes. Unreadable memory gives 0, so that a chain of reads
 * through a bad pointer ends in 0 and needs one check. */
uint64_t remote_number(struct remote *remote, uint64_t address, size_t size);

static inline uint64_t remote_u64(struct remote *remote, uint64_t address)
{
    return remote_number(remote, address, sizeof(uint64_t));
}

static inline uint32_t remote_u32(struct remote *remote, uint64_t address)
{
    return remote_number(remote, address, sizeof(uint32_t));
}
