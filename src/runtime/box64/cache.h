/* box64 keeps translated blocks on disk between runs. It unpacks a compressed cache into anonymous
 * memory, and maps any other from its file. */
#pragma once

#include "nmtbpf/owner/owner.h"

/* The symbol by which box64 is known. */
#define BOX64_MARKER "my___libc_start_main"

extern const struct memory_owner box64_cache_owner;
