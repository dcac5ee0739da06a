/* What the unwinder reads: each module's rows, and which code lies at which addresses. */
#include "internal.h"

#include <endian.h>

int probes_load_rows(struct probes *probes, uint16_t module, const struct unwind_table *table)
{
    int map = bpf_map__fd(probes->bpf->maps.row_chunks);
    int trie = bpf_map__fd(probes->bpf->maps.row_chunks_spill);

    for (size_t first = 0; first < table->rows.count; first += ROWS_PER_CHUNK) {
        struct table_key key = CHUNK_KEY(module, first);
        struct row_chunk chunk = {0};

        memcpy(chunk.rows, &table->rows.items[first],
               MIN(table->rows.count - first, ROWS_PER_CHUNK) * sizeof(struct unwind_row));
        if (bpf_map_update_elem(map, &key, &chunk, BPF_ANY) &&
            (errno != E2BIG || bpf_map_update_elem(trie, &key, &chunk, BPF_ANY)))
            return -errno;
    }
    return 0;
}

int probes_set_code(struct probes *probes, const struct tracked_process *process, uint64_t start,
                    uint64_t end, const struct code_range *code)
{
    int map = bpf_map__fd(probes->bpf->maps.code_ranges), rc = 0;

    /* A trie holds prefixes, so the range goes in as aligned powers of two. */
    while (start < end && !rc) {
        int bits = 63 - __builtin_clzll(end - start);

        if (start)
            bits = MIN(bits, __builtin_ctzll(start));

        struct code_key key = {96 - bits, process->epoch, htobe64(start)};

        if (code)
            rc = bpf_map_update_elem(map, &key, code, BPF_ANY);
        else
            bpf_map_delete_elem(map, &key);
        start += 1ULL << bits;
    }
    process->state->code_salt++;
    return rc;
}

int probes_load_script_rules(struct probes *probes, const struct glob_rule *rules, size_t count)
{
    for (uint32_t i = 0; i < count; i++) {
        if (bpf_map_update_elem(bpf_map__fd(probes->bpf->maps.script_rules), &i, &rules[i],
                                BPF_ANY))
            return -errno;
    }
    return 0;
}
