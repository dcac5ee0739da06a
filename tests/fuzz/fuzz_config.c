#include "nmtbpf/analysis/config.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = mem_alloc(size + 1, 1);
    struct config config;
    struct error err;

    config_parse("fuzz.ini", memcpy(text, data, size), size, &config, &err);
    config_release(&config);
    return 0;
}
