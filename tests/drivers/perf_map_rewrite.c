/* perf_map_rewrite FILE ENTRIES ROUNDS: prints the milliseconds that each rewrite of a map takes.
 */
#include "nmtbpf/runtime/perf_map.h"

static void add_entry(struct code_map *code, uint64_t slot, long round)
{
    AUTO_FREE char *name = mem_printf(
        "java.lang.Object com.example.service.Handler%lu.process%ld(java.lang.String, int)", slot,
        round);

    code_map_add(code, &(struct code){.start = 0x7f0000000000 + slot * 1024,
                                      .size = 900,
                                      .kind = CODE_C2,
                                      .name = name});
}

int main(int argc, char **argv)
{
    struct code_map code = {0};
    struct target *self;
    struct error err;

    if (argc != 4 || target_open(getpid(), &self, &err))
        return 2;

    struct perf_map *map = perf_map_create(self, argv[1]);
    uint64_t entries = strtoul(argv[2], NULL, 10);
    int rc = 0;

    /* Out of order, as a runtime's code comes. */
    for (uint64_t i = 0; i < entries; i++)
        add_entry(&code, i * 1000003 % entries, 0);
    for (long round = 1; !rc && round <= strtol(argv[3], NULL, 10); round++) {
        add_entry(&code, 0, round);

        int64_t began = now_ns();

        rc = perf_map_update(map, &code, &err);
        printf("%.3f\n", (double)(now_ns() - began) / 1e6);
    }
    if (rc)
        log_message("%s", err.text);
    perf_map_destroy(map);
    code_map_release(&code);
    target_close(self);
    return rc != 0;
}
