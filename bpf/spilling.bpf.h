/* A small hash map with a trie behind it: see table_abi.h. */
#pragma once

#include "common.bpf.h"

#define DEFINE_TABLE(name, map_type, entries, value_bytes)                                         \
    struct {                                                                                       \
        __uint(type, map_type);                                                                    \
        __uint(map_flags, BPF_F_NO_PREALLOC);                                                      \
        __uint(max_entries, entries);                                                              \
        __uint(key_size, sizeof(struct table_key));                                                \
        __uint(value_size, value_bytes);                                                           \
    } name __weak SEC(".maps")

#define DEFINE_SPILLING(name, hashed, entries, value_bytes)                                        \
    DEFINE_TABLE(name, BPF_MAP_TYPE_HASH, hashed, value_bytes);                                    \
    DEFINE_TABLE(name##_spill, BPF_MAP_TYPE_LPM_TRIE, (entries) - (hashed), value_bytes)

#define SPILLING(name) &name, &name##_spill

/* An entry takes two nodes, and a processor's first may find only one at hand.
 * Not long: before Linux 6.4, the upper half of a map call's error is not set. */
static __always_inline int add_to_trie(void *trie, const struct table_key *key, const void *value)
{
    int rc = bpf_map_update_elem(trie, key, value, BPF_NOEXIST);

    return rc == -ENOMEM ? bpf_map_update_elem(trie, key, value, BPF_NOEXIST) : rc;
}

static __always_inline void *spilling_find(void *hash, void *trie, const struct table_key *key)
{
    return bpf_map_lookup_elem(hash, key) ?: bpf_map_lookup_elem(trie, key);
}

/* -EEXIST if the key is there. Older kernels' tries would replace its value, so this looks first.
 */
static __always_inline int spilling_add(void *hash, void *trie, const struct table_key *key,
                                        const void *value)
{
    if (bpf_map_lookup_elem(trie, key))
        return -EEXIST;

    int rc = bpf_map_update_elem(hash, key, value, BPF_NOEXIST);

    return rc == -E2BIG ? add_to_trie(trie, key, value) : rc;
}

static __always_inline void spilling_delete(void *hash, void *trie, const struct table_key *key)
{
    if ((int)bpf_map_delete_elem(hash, key))
        bpf_map_delete_elem(trie, key);
}
