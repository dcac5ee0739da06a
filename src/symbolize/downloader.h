#pragma once

#include "nmtbpf/elf/elf_file.h"

/* The debug file with that build id, from the cache or a server. Waits for it until `stop_fd` is
 * readable. Returns 0 or -errno. */
int downloader_fetch(const char *build_id, int stop_fd, struct elf_file **out);
/* As strerror, for what that returns. */
const char *downloader_strerror(int rc);
