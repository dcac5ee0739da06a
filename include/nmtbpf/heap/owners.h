/* The allocators that can tell their memory without a walk of their blocks. */
#pragma once

#include "nmtbpf/owner/owner.h"

/* Ends with NULL. */
extern const struct memory_owner *const heap_owners[];
